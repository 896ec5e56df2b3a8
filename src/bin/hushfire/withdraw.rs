//! `hushfire withdraw`: takes a deployment off nodes.

use clap::Args;
use hushfire_client::remote;
use hushfire_protocol::Digest;

use crate::failure::Failure;
use crate::nodes::ManagedNodeArgs;
use crate::trust::hex_bytes;

/// Have nodes forget a deployment, with its key, functions and sessions
#[derive(Args)]
pub struct Withdraw {
    /// Its hash
    #[arg(value_parser = hex_bytes::<32>)]
    deployment: Digest,
    #[command(flatten)]
    nodes: ManagedNodeArgs,
}

impl Withdraw {
    pub fn execute(self) -> Result<(), Failure> {
        Ok(remote::withdraw(&self.nodes.nodes()?, &self.deployment)?)
    }
}
