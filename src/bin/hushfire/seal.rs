//! `hushfire seal`: the first half of `run`, for those who carry the messages themselves.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::Args;
use hushfire_client::{Evidence, zygote_request};
use hushfire_vmm::input::Input;
use tempfile::NamedTempFile;

use crate::failure::Failure;
use crate::job::JobArgs;
use crate::terminal;

/// Check a monitor's evidence, and write the requests that call a function in it
#[derive(Args)]
pub struct Seal {
    /// The answer to GET /monitor/attestation
    #[arg(long, value_name = "FILE")]
    evidence: PathBuf,
    /// How many vCPUs the VM has
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    vcpus: u8,
    /// Where to write zygote.json, deployment.bin, function.bin and call.bin, which the host may see
    #[arg(long, value_name = "DIRECTORY")]
    requests: PathBuf,
    /// Where to write the secret that `hushfire open` needs
    #[arg(long, value_name = "FILE")]
    state: PathBuf,
    #[command(flatten)]
    job: JobArgs,
}

impl Seal {
    pub fn execute(self) -> Result<(), Failure> {
        let job = self.job.read(self.vcpus)?;
        let evidence = Evidence::parse(&Input::new("evidence", &self.evidence).read_small()?)?;
        let zygote = self.job.image.zygote()?;
        let sealed = job.seal(&evidence, zygote.digest)?;

        let state = sealed.pending.store(evidence);
        let zygote = zygote_request(&zygote.path).map_err(Failure::usage)?;
        fs::create_dir_all(&self.requests).map_err(Failure::writing(&self.requests))?;
        write_private(&self.state, &state).map_err(Failure::writing(&self.state))?;
        for (name, body) in [
            ("zygote.json", zygote.as_bytes()),
            ("deployment.bin", &sealed.deployment),
            ("function.bin", &sealed.function),
            ("call.bin", &sealed.call),
        ] {
            let path = self.requests.join(name);
            fs::write(&path, body).map_err(Failure::writing(&path))?;
        }
        if self.job.trust.simulate {
            terminal::warn_of_simulation();
        }
        Ok(())
    }
}

/// Writes a new file that only its owner can read. An old file may be open to others already.
fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|old| !old.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
