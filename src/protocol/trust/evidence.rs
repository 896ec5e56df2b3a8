//! Step 1: the monitor makes its keys and binds them into an SNP report.

use alloc::vec::Vec;

use ed25519_dalek::{SigningKey, VerifyingKey};
use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256, Sha512};

use super::envelope::{self, PrivateKey};
use super::keys::{Realm, Secret, random};
use super::wire::{self, Format};
use super::{Result, TrustError, signed};
use crate::Digest;
use crate::guest_message::REPORT_SIZE;

/// A monitor's private keys. They last for one boot and never leave the VM.
pub struct MonitorKeys {
    pub(super) signing: SigningKey,
    pub(super) sealing: PrivateKey,
    pub(super) public: PublicKeys,
}

impl MonitorKeys {
    /// New keys, for a monitor that found itself in `realm`.
    pub fn generate(realm: Realm, rng: &mut impl CryptoRng) -> Self {
        let signing = SigningKey::from_bytes(&Secret::new(random(rng)));
        let (private, sealing) = envelope::key_pair(&random(rng).into());
        let public = PublicKeys { realm, signing: signing.verifying_key().to_bytes(), sealing };
        Self { signing, sealing: private, public }
    }

    /// What to ask the AMD-SP to put in the report.
    pub fn report_data(&self) -> [u8; 64] {
        self.public.report_data()
    }
}

/// A monitor's public keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKeys {
    /// Where the monitor runs.
    pub realm: Realm,
    /// The Ed25519 key that checks its receipts and handshakes.
    pub signing: [u8; 32],
    /// The X25519 key that function keys are sealed to.
    pub sealing: [u8; 32],
}

impl PublicKeys {
    /// The `report_data` of a report that binds these keys.
    pub fn report_data(&self) -> [u8; 64] {
        Sha512::digest(wire::labelled("report data", self)).into()
    }
}

/// What a monitor claims about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    /// Its keys.
    pub keys: PublicKeys,
    /// The report, as the AMD-SP wrote it.
    pub report: Vec<u8>,
}

impl Format for Evidence {
    const LABEL: &'static str = "monitor's evidence";
}

impl Evidence {
    /// The most bytes that evidence can have.
    pub const MAX_SIZE: usize = 2048;

    /// Reads evidence, and believes none of it.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        wire::within(Self::MAX_SIZE, Self::LABEL, bytes.len())?;
        let evidence: Self = wire::decode(bytes)?;
        if evidence.report.len() != REPORT_SIZE {
            return Err(TrustError::Malformed(Self::LABEL));
        }
        Ok(evidence)
    }

    /// The bytes that [`Evidence::parse`] reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        wire::encode(self)
    }

    /// What receipts and handshakes name the monitor by.
    pub fn report_hash(&self) -> Digest {
        Sha256::digest(&self.report).into()
    }
}

/// One attested monitor, as providers and callers know it.
#[derive(Clone, Debug)]
pub struct Monitor {
    pub(super) keys: PublicKeys,
    /// Kept as a point, since decompressing it costs a tenth of a signature check.
    pub(super) verifying: VerifyingKey,
    pub(super) report: Digest,
}

impl Monitor {
    /// Believes `evidence`. The caller has checked the report, and that it binds the keys.
    pub fn assume_attested(evidence: &Evidence) -> Result<Self> {
        let verifying = signed::verifying_key(&evidence.keys.signing)?;
        Ok(Self { keys: evidence.keys, verifying, report: evidence.report_hash() })
    }
}
