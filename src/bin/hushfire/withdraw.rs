//! `hushfire withdraw`: takes a deployment off nodes.

use std::path::PathBuf;

use clap::Args;
use hushfire_client::remote::{self, Broker};
use hushfire_protocol::Digest;

use crate::failure::Failure;
use crate::key;
use crate::nodes::ManagedNodeArgs;
use crate::trust::{self, hex_bytes};

/// Have nodes forget a deployment, with its key, functions and sessions
#[derive(Args)]
pub struct Withdraw {
    /// Its hash
    #[arg(value_parser = hex_bytes::<32>)]
    deployment: Digest,
    /// Withdraw it from a fleet, at this broker
    #[arg(long, value_name = "URL", requires = "key")]
    broker: Option<String>,
    /// With --broker, the provider's key
    #[arg(long, value_name = "FILE", env = "HUSHFIRE_KEY")]
    key: Option<PathBuf>,
    #[command(flatten)]
    nodes: ManagedNodeArgs,
}

impl Withdraw {
    pub fn execute(self) -> Result<(), Failure> {
        let Some((url, key)) = self.broker.zip(self.key) else {
            return Ok(remote::withdraw(&self.nodes.nodes()?, &self.deployment)?);
        };
        trust::use_builtin_resolvers();
        Ok(Broker::new(&url)?.withdraw(&key::read(&key)?, &self.deployment)?)
    }
}
