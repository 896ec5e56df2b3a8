//! `hushfire hash`: hashes a kernel and an initrd ahead of time, so that no launch has to.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use hushfire_vmm::config::{self, VmConfig};
use hushfire_vmm::input::Input;
use sha2::{Digest, Sha256};

use crate::failure::Failure;
use crate::terminal;

/// Write the hash files for kernel_hash_path and initrd_hash_path, and print their names
#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true))]
pub struct Hash {
    /// Kernels and initrds. Each one's hash goes to FILE.sha256
    #[arg(value_name = "FILE", group = "what")]
    files: Vec<PathBuf>,
    /// Write the hash files that this VM configuration names
    #[arg(long, value_name = "FILE", group = "what")]
    config: Option<PathBuf>,
}

struct Job {
    source: PathBuf,
    hash_file: PathBuf,
}

impl Hash {
    pub fn execute(self) -> Result<(), Failure> {
        let beside =
            |source: PathBuf| Job { hash_file: source.with_added_extension("sha256"), source };
        let jobs = match &self.config {
            Some(path) => named_in(path)?,
            None => self.files.into_iter().map(beside).collect(),
        };
        // All is read first, so that a mistake leaves every file as it was.
        let lines: Vec<_> = jobs.iter().map(Job::prepare).collect::<Result<_, _>>()?;
        for (Job { hash_file, .. }, line) in jobs.iter().zip(lines) {
            replace(hash_file, &line).map_err(Failure::writing(hash_file))?;
            terminal::result(hash_file.as_os_str().as_encoded_bytes())?;
        }
        Ok(())
    }
}

fn named_in(path: &Path) -> Result<Vec<Job>, Failure> {
    let VmConfig { boot_source, sev_config, .. } =
        VmConfig::from_file(path).map_err(Failure::usage)?;
    let (boot, sev) = (boot_source.unwrap_or_default(), sev_config.unwrap_or_default());
    if sev.kernel_hash_path.is_some() && sev.kernel_hash_path == sev.initrd_hash_path {
        return Err(Failure::usage("`kernel_hash_path` and `initrd_hash_path` are the same file"));
    }
    let mut jobs = Vec::new();
    if let Some(hash_file) = sev.kernel_hash_path {
        jobs.push(Job { source: boot.kernel_image_path, hash_file });
    }
    if let Some(hash_file) = sev.initrd_hash_path {
        let missing = || Failure::usage("there is an `initrd_hash_path`, but no `initrd_path`");
        jobs.push(Job { source: boot.initrd_path.ok_or_else(missing)?, hash_file });
    }
    if jobs.is_empty() {
        return Err(Failure::Usage(format!(
            "{path:?} has neither `kernel_hash_path` nor `initrd_hash_path` in a `sev-config`"
        )));
    }
    Ok(jobs)
}

impl Job {
    /// The hash file's new contents, if it holds nothing that would be lost.
    fn prepare(&self) -> Result<String, Failure> {
        if self.hash_file.metadata().is_ok_and(|old| !old.is_file() || old.len() != 0) {
            config::read_hash("old hash file", &self.hash_file)
                .map_err(|error| Failure::Usage(format!("{error}, so it is not replaced")))?;
        }
        let bytes =
            Input::new("kernel or initrd", &self.source).read(config::MAX_BOOT_FILE_SIZE)?;
        Ok(hex::encode(Sha256::digest(bytes)) + "\n")
    }
}

/// A launch at the same moment reads the old hash or the new, and never a part of one.
fn replace(path: &Path, contents: &str) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    let mut builder = tempfile::Builder::new();
    let mut file = builder.permissions(Permissions::from_mode(0o666)).tempfile_in(directory)?;
    file.write_all(contents.as_bytes())?;
    file.persist(path)?;
    Ok(())
}
