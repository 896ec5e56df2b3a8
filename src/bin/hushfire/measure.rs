//! `hushfire measure`: the launch digest that a configuration gives, without KVM.

use std::path::PathBuf;

use clap::Args;
use hushfire_sev::{LaunchDigest, StagedPart};
use hushfire_vmm::confidential::LaunchInputs;
use hushfire_vmm::config::VmConfig;
use sha2::{Digest, Sha256};

use crate::failure::Failure;
use crate::terminal;

/// Print the launch digest that a VM's attestation report has to show, in hex
#[derive(Args)]
pub struct Measure {
    /// A configuration file, as for firecracker --config-file
    config: PathBuf,
}

impl Measure {
    pub fn execute(self) -> Result<(), Failure> {
        let config = VmConfig::from_file(&self.config).map_err(Failure::usage)?;
        let digest = digest(&config)?;
        if config.snp().is_some_and(|sev| sev.simulate) {
            terminal::note("this is the digest of a simulated launch, which no real one has");
        }
        terminal::result(hex::encode(digest).as_bytes())
    }
}

pub fn digest(config: &VmConfig) -> Result<LaunchDigest, Failure> {
    let inputs = LaunchInputs::read(config).map_err(Failure::usage)?;
    let plan = inputs.plan().map_err(Failure::usage)?;
    // A launch believes a hash file. Here, a stale one would have the user trust the old kernel.
    let mut parts = plan.manifest().parts().zip(plan.parts());
    match parts.find(|(listed, part)| Sha256::digest(&part.bytes) != listed.sha256) {
        Some((_, StagedPart { name, .. })) => Err(Failure::Usage(format!(
            "the {name} does not match its hash file: write that again with `hushfire hash`"
        ))),
        None => Ok(plan.digest()),
    }
}
