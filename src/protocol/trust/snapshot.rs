//! A sealed snapshot of one deployment: a heading in the clear, then [frames](super::FrameKey) that
//! hold [records](super::Record).

use alloc::vec::Vec;

use hkdf::Hkdf;
use serde::{Deserialize, Serialize};

use super::grant::Grant;
use super::keys::Secret;
use super::wire::{self, Format};
use super::{FrameKey, Gate, Held, Result, SignedDeployment, TrustError, envelope};
use crate::Digest;
use crate::maintenance::SNAPSHOT;

/// What a monitor needs to ask for a snapshot's key.
pub struct Snapshot {
    /// What receipts call it. The broker draws it at random.
    pub id: Digest,
    /// The deployment that it was made of.
    pub deployment: SignedDeployment,
}

#[derive(Serialize, Deserialize)]
struct Heading<'a> {
    id: Digest,
    deployment: &'a [u8],
}

impl Format for Heading<'_> {
    const LABEL: &'static str = "sealed snapshot";
}

impl Snapshot {
    /// The heading and the key of a new one, given the answer to [`Purpose::Seal`](super::grant::Purpose).
    pub fn begin(deployment: &SignedDeployment, grant: Grant) -> Result<(Vec<u8>, FrameKey)> {
        let Grant::Seal(id, secret) = grant else {
            return Err(TrustError::Malformed(Grant::LABEL));
        };
        let heading = wire::encode(&Heading { id, deployment: deployment.as_bytes() });
        let key = frame_key(&secret, &heading);
        Ok((heading, key))
    }

    /// Reads a heading, which only the first frame after it shows to be authentic.
    pub fn parse(heading: &[u8]) -> Result<Self> {
        let Heading { id, deployment } = wire::decode(heading)?;
        Ok(Self { id, deployment: SignedDeployment::parse(deployment)? })
    }

    /// The provider's current deployment, and the key of the snapshot with this `heading`.
    pub fn open<State>(
        &self,
        heading: &[u8],
        grant: Grant,
        gate: &Gate<State>,
    ) -> Result<(Held, FrameKey)> {
        let Grant::Open(secret, current) = grant else {
            return Err(TrustError::Malformed(Grant::LABEL));
        };
        // Anyone can write a heading and run a broker. Neither gives a say in another's deployment.
        let (old, current) = (&self.deployment, gate.unpack(current)?);
        if current.signed.lineage() != old.lineage()
            || current.signed.policy().broker_for(SNAPSHOT)? != old.policy().broker_for(SNAPSHOT)?
        {
            return Err(TrustError::WrongKey("broker"));
        }
        Ok((current, frame_key(&secret, heading)))
    }
}

fn frame_key(secret: &Secret, heading: &[u8]) -> FrameKey {
    FrameKey::new(Heading::LABEL, envelope::expand(&Hkdf::new(None, &**secret), heading))
}
