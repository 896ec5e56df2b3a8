//! `hushfire log`: a provider reads what hosts have collected.

use std::path::PathBuf;

use clap::Args;
use hushfire_client::log::LogReader;
use hushfire_client::rng;
use hushfire_protocol::Digest;
use hushfire_vmm::input::Input;
use rand_core::Rng;

use crate::failure::Failure;
use crate::maintenance::ReleaseArgs;
use crate::nodes::ManagedNodeArgs;
use crate::trust::{TrustArgs, hex_bytes};
use crate::{key, terminal};

const MAX_FILE_SIZE: u64 = 1 << 30;

/// Check and decrypt a provider's secure log, and print each call and status as a line of JSON
#[derive(Args)]
pub struct Log {
    /// The answers to POST /monitor/maintenance/log, in order [default: ask the nodes]
    files: Vec<PathBuf>,
    /// The provider's key
    #[arg(long, value_name = "FILE", env = "HUSHFIRE_KEY")]
    key: PathBuf,
    /// Read only this deployment's
    #[arg(long, value_name = "HASH", value_parser = hex_bytes::<32>)]
    deployment: Option<Digest>,
    /// Demand that the last batches repeat this, which shows that the end is not cut off
    #[arg(long, value_name = "TEXT", requires = "files")]
    challenge: Option<String>,
    /// Accept that a monitor's earliest batches are missing
    #[arg(long)]
    allow_late_start: bool,
    #[command(flatten)]
    nodes: ManagedNodeArgs,
    #[command(flatten)]
    trust: TrustArgs,
    #[command(flatten)]
    releases: ReleaseArgs,
}

impl Log {
    pub fn execute(self) -> Result<(), Failure> {
        let (key, trust) = (key::read(&self.key)?, self.releases.trust(&self.trust)?);
        let mut reader = LogReader::new(&key, &trust);
        (reader.deployment, reader.allows_late_start) = (self.deployment, self.allow_late_start);
        if self.files.is_empty() {
            for node in self.nodes.nodes()? {
                let challenge = format!("{:016x}{:016x}", rng().next_u64(), rng().next_u64());
                print(&mut reader, &node.log(&key.public(), &challenge)?)?;
                check_end(&mut reader, Some(&challenge));
            }
        } else {
            for path in &self.files {
                print(&mut reader, &Input::new("log", path).read_stream(MAX_FILE_SIZE)?)?;
            }
            check_end(&mut reader, self.challenge.as_deref());
        }
        if self.trust.simulate {
            terminal::warn_of_simulation();
        }
        match &reader.gaps[..] {
            [] => Ok(()),
            gaps => Err(Failure::Trust(format!("the log is not whole:\n{}", gaps.join("\n")))),
        }
    }
}

fn print(reader: &mut LogReader, mut log: &[u8]) -> Result<(), Failure> {
    while !log.is_empty() {
        let lines = reader.read_batch(&mut log)?;
        lines.iter().try_for_each(|line| terminal::result(line.to_string().as_bytes()))?;
    }
    Ok(())
}

fn check_end(reader: &mut LogReader, challenge: Option<&str>) {
    for name in reader.finish(challenge.map(str::as_bytes)) {
        terminal::note(format_args!("the log of {name} may lack its end: that VM did not answer"));
    }
}
