//! A provider tells its broker what a fleet is to run, and a node asks that broker for the keys.
//!
//! The [`Lineup`] is public, and nodes follow it on the strength of its signature alone. A key goes
//! only to a monitor that its deployment accepts, and that a known operator has signed for: anyone
//! can launch the right code, and some could then attack their own chip.

use alloc::vec::Vec;

use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};

use super::broker::BrokerKey;
use super::keys::random;
use super::signed::{self, Signable};
use super::wire::{self, Format};
use super::{
    BrokerId, Claim, Evidence, Held, MAX_DEPLOYMENTS, ProviderKey, Result, SignedDeployment,
    TrustError, envelope,
};
use crate::Digest;

/// Where a provider posts an [`Amendment`]. Its lineup is below this, by its public key in hex.
pub const LINEUPS_PATH: &str = "/v1/lineups";
/// Where a node posts a signed [`KeyRequest`].
pub const KEYS_PATH: &str = "/v1/keys";

/// What it takes to sign a deployment again, or to number the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// The deployment's hash.
    pub hash: Digest,
    /// Its [lineage](SignedDeployment::lineage).
    pub lineage: Digest,
    /// Its version.
    pub version: u64,
    /// When it was made.
    pub issued_unix_nanos: u64,
}

impl SignedDeployment {
    /// Its place among the deployments of its name.
    pub fn revision(&self) -> Revision {
        let (version, issued_unix_nanos) = (self.policy().version, self.policy().issued_unix_nanos);
        Revision { hash: *self.hash(), lineage: self.lineage(), version, issued_unix_nanos }
    }
}

/// One deployment of a lineup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Which.
    pub revision: Revision,
    /// Whether it would share a VM, which a node has to know before it can ask for the key.
    pub shared: bool,
    /// The digest of the OCI manifest that lists its functions and zygotes.
    pub artifact: Digest,
}

/// All of one provider's deployments that a fleet is to run. Any other is withdrawn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineup {
    /// Who signs it.
    pub provider: Digest,
    /// The only broker that takes it.
    pub broker: BrokerId,
    /// Greater than that of each earlier one. It follows the clock, and so grows even after a
    /// broker has lost its files.
    pub serial: u64,
    /// The [digest](Self::digest) of the one that it amends, so that none undoes another unseen.
    pub replaces: Option<Digest>,
    /// The deployments.
    pub entries: Vec<Entry>,
}

impl Format for Lineup {
    const LABEL: &'static str = "lineup";
}

impl Signable for Lineup {
    const MAX_SIZE: usize = 512 + MAX_DEPLOYMENTS * size_of::<Entry>();
}

impl Lineup {
    /// The bytes that [`Lineup::parse`] reads.
    pub fn sign(&self, key: &ProviderKey) -> Result<Vec<u8>> {
        if self.entries.len() > MAX_DEPLOYMENTS {
            return Err(TrustError::Full("deployments", MAX_DEPLOYMENTS));
        }
        Ok(signed::sign(self, &key.signing()))
    }

    /// Reads one that `provider` has signed.
    pub fn parse(bytes: &[u8], provider: &Digest) -> Result<Self> {
        let lineup: Self = signed::verify(bytes, |_| signed::verifying_key(provider))?;
        (lineup.provider == *provider).then_some(lineup).ok_or(TrustError::Malformed(Self::LABEL))
    }

    /// What the next one names it by.
    pub fn digest(&self) -> Digest {
        wire::hash(Self::LABEL, self, &[])
    }

    /// The entry of the deployment with this hash.
    pub fn entry(&self, hash: &Digest) -> Option<&Entry> {
        self.entries.iter().find(|it| it.revision.hash == *hash)
    }
}

/// What a provider sends its broker.
#[derive(Serialize, Deserialize)]
pub struct Amendment<'a> {
    /// Who.
    pub provider: Digest,
    /// Its new lineup, signed.
    pub lineup: &'a [u8],
    /// The deployment that this adds, with its key sealed to the broker.
    pub addition: Option<&'a [u8]>,
    /// The X25519 key to seal the broker's confirmation to.
    pub reply_key: [u8; 32],
}

impl Format for Amendment<'_> {
    const LABEL: &'static str = "amendment of a lineup";
}

impl<'a> Amendment<'a> {
    /// The most bytes that one can have.
    pub const MAX_SIZE: usize = Lineup::MAX_SIZE + Held::MAX_SEALED_SIZE + 256;

    /// Also gives the check of the answer. Without it, whoever dropped a withdrawal on its way
    /// could say that `broker` had taken it.
    pub fn new<R: CryptoRng>(
        (provider, broker): (Digest, BrokerId),
        lineup: &'a [u8],
        addition: Option<&'a [u8]>,
        rng: &mut R,
    ) -> (Self, impl FnOnce(Vec<u8>) -> Result<()> + use<R>) {
        let (private, reply_key) = envelope::key_pair(&random(rng).into());
        let amendment = Self { provider, lineup, addition, reply_key };
        let info = amendment.to_bytes();
        (amendment, move |answer| broker.open(answer, &private, &info).map(drop))
    }

    /// The answer of a broker that has taken it.
    pub fn confirm(&self, key: &BrokerKey, rng: &mut impl CryptoRng) -> Result<Vec<u8>> {
        key.seal_for(&self.reply_key, &self.to_bytes(), &[], rng)
    }

    /// Reads one, and believes none of it.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        wire::decode(bytes)
    }

    /// The bytes that [`Amendment::parse`] reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        wire::encode(self)
    }
}

/// An operator's word that a monitor runs on one of its hosts. A replay gains nothing, since the
/// answer is sealed to that monitor.
#[derive(Serialize, Deserialize)]
pub struct KeyRequest {
    /// Who signs it.
    pub operator: Digest,
    /// Whose deployment it asks for.
    pub provider: Digest,
    /// That deployment's hash.
    pub deployment: Digest,
    /// For which monitor.
    pub monitor: Claim,
}

impl Format for KeyRequest {
    const LABEL: &'static str = "request for a deployment's key";
}

impl Signable for KeyRequest {
    const MAX_SIZE: usize = Self::MAX_SIZE;
}

impl KeyRequest {
    /// The most bytes in a signed one.
    pub const MAX_SIZE: usize = Evidence::MAX_SIZE + 512;

    /// The bytes that [`KeyRequest::parse`] reads.
    pub fn sign(&self, operator: &ProviderKey) -> Vec<u8> {
        signed::sign(self, &operator.signing())
    }

    /// Reads one that the operator in it has signed. Anyone can be an operator.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        signed::verify(bytes, |it: &Self| signed::verifying_key(&it.operator))
    }
}
