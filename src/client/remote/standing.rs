//! What a node says of one provider's monitor.

use hushfire_protocol::Digest;
use hushfire_protocol::trust::{Claim, Evidence, SignedDeployment};
use serde::{Deserialize, Serialize};

use crate::{Error, TransportError};

/// The header in which a node names the monitor that has answered a call: its claim, in hex.
pub const MONITOR_HEADER: &str = "hushfire-monitor";

/// A monitor, and deployments that it holds.
#[derive(Serialize, Deserialize)]
pub struct Standing {
    memory_mib: u32,
    vcpu_count: u8,
    evidence: Hex,
    deployments: Vec<Hex>,
    /// Whether the next request to the same URL may reach another node.
    #[serde(default)]
    pub fleet: bool,
}

#[derive(Serialize, Deserialize)]
struct Hex(#[serde(with = "hex")] Vec<u8>);

impl Standing {
    /// That of the monitor in `claim`, which holds `deployments`.
    pub fn new<'a>(claim: &Claim, deployments: impl Iterator<Item = &'a SignedDeployment>) -> Self {
        let Claim { memory_mib, vcpu_count, ref evidence } = *claim;
        let deployments = deployments.map(|it| Hex(it.as_bytes().into())).collect();
        let evidence = Hex(evidence.to_bytes());
        Self { memory_mib, vcpu_count, evidence, deployments, fleet: false }
    }

    pub(super) fn claim(&self) -> Result<Claim, Error> {
        let Self { memory_mib, vcpu_count, ref evidence, .. } = *self;
        Ok(Claim { memory_mib, vcpu_count, evidence: Evidence::parse(&evidence.0)? })
    }

    pub(super) fn deployments(&self) -> Result<Vec<SignedDeployment>, Error> {
        let deployments = self.deployments.iter().map(|it| SignedDeployment::parse(&it.0));
        Ok(deployments.collect::<Result<_, _>>()?)
    }

    pub(super) fn deployment(&self, hash: &Digest) -> Result<SignedDeployment, Error> {
        let found = self.deployments()?.into_iter().find(|it| it.hash() == hash);
        Ok(found.ok_or(TransportError::garbled("it is another deployment"))?)
    }
}

/// What a node writes in [`MONITOR_HEADER`].
pub fn name_of(claim: &Claim) -> String {
    hex::encode(claim.to_bytes())
}

pub(super) fn claim_in(name: &[u8]) -> Result<Claim, TransportError> {
    let claim = hex::decode(name).ok().and_then(|bytes| Claim::parse(&bytes).ok());
    claim.ok_or_else(|| TransportError::garbled("it names no monitor"))
}
