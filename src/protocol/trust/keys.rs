//! A provider's private keys. Each belongs to one realm.

use alloc::vec::Vec;
use core::fmt;

use ed25519_dalek::SigningKey;
use hkdf::Hkdf;
use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::envelope::{self, PrivateKey};
use super::wire::{self, Format};
use super::{Deployment, Result};
use crate::guest_message::REPORT_SIZE;

/// Key material, which is erased when dropped.
pub type Secret = Zeroizing<[u8; 32]>;

pub fn random<const N: usize>(rng: &mut impl CryptoRng) -> [u8; N] {
    let mut bytes = [0; N];
    rng.fill_bytes(&mut bytes);
    bytes
}

/// Whether something is meant for hardware or for the simulator.
///
/// The simulator's root key is public, so whatever reaches a simulated monitor is public too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Realm {
    /// Nothing is protected.
    Simulated,
    /// An SEV-SNP processor protects the monitor.
    Real,
}

/// What marks a report as simulated. AMD certifies no chip with this ID.
pub const SIMULATED_CHIP_ID: [u8; 64] =
    *b"Hushfire's SEV-SNP simulator signed this. Nothing was protected.";

impl Realm {
    /// Where a guest runs, by a report that it has itself just got from the AMD-SP.
    pub fn of_own_report(report: &[u8; REPORT_SIZE]) -> Self {
        const CHIP_ID_OFFSET: usize = 0x1a0;
        if report[CHIP_ID_OFFSET..].starts_with(&SIMULATED_CHIP_ID) {
            Self::Simulated
        } else {
            Self::Real
        }
    }
}

impl fmt::Display for Realm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Simulated => "simulated",
            Self::Real => "real",
        })
    }
}

/// A provider's secrets: the key that signs its deployments, and the root of their function keys.
#[derive(Serialize, Deserialize)]
pub struct ProviderKey {
    pub(super) realm: Realm,
    signing: Secret,
    root: Secret,
}

impl Format for ProviderKey {
    const LABEL: &'static str = "provider's key";
}

impl ProviderKey {
    /// A new key.
    pub fn generate(realm: Realm, rng: &mut impl CryptoRng) -> Self {
        Self { realm, signing: random(rng).into(), root: random(rng).into() }
    }

    /// Replaces the root, and so every function key. The provider's identity stays.
    pub fn rotate(&mut self, rng: &mut impl CryptoRng) {
        self.root = random(rng).into();
    }

    /// Reads what [`ProviderKey::to_bytes`] wrote.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        wire::decode(bytes)
    }

    /// The secret bytes to store.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        wire::encode_secret(self)
    }

    /// The monitors that it is for.
    pub fn realm(&self) -> Realm {
        self.realm
    }

    /// Its Ed25519 public key.
    pub fn public(&self) -> [u8; 32] {
        self.signing().verifying_key().to_bytes()
    }

    /// The function key for `policy`, whichever that names now. Any other policy has another, so
    /// a key that leaks from a lax deployment opens nothing of a strict one.
    pub fn function_key(&self, policy: &Deployment) -> FunctionKey {
        let policy = Deployment { function_key: [0; 32], ..policy.clone() };
        FunctionKey { realm: self.realm, seed: self.derive("function key seed", &policy) }
    }

    /// The X25519 key that its deployments' logs are sealed to.
    pub fn log_key(&self) -> [u8; 32] {
        self.log_pair().1
    }

    pub(super) fn log_pair(&self) -> (PrivateKey, [u8; 32]) {
        envelope::key_pair(&self.derive_lasting("log key pair", &self.realm))
    }

    /// It does not come from the root, so that what it seals stays readable after a rotation.
    pub(super) fn derive_lasting(&self, purpose: &str, context: &impl Serialize) -> Secret {
        envelope::expand(&Hkdf::new(None, &*self.signing), &wire::labelled(purpose, context))
    }

    pub(super) fn signing(&self) -> SigningKey {
        SigningKey::from_bytes(&self.signing)
    }

    pub(super) fn derive(&self, purpose: &str, context: &impl Serialize) -> Secret {
        envelope::expand(&Hkdf::new(None, &*self.root), &wire::labelled(purpose, context))
    }
}

/// The key that opens a deployment's functions and sessionless calls. Attested monitors get a copy.
#[derive(Clone, Serialize, Deserialize)]
pub struct FunctionKey {
    pub(super) realm: Realm,
    seed: Secret,
}

impl Format for FunctionKey {
    const LABEL: &'static str = "function key";
}

impl FunctionKey {
    /// A new key.
    pub fn generate(realm: Realm, rng: &mut impl CryptoRng) -> Self {
        Self { realm, seed: random(rng).into() }
    }

    /// Its X25519 public key.
    pub fn public(&self) -> [u8; 32] {
        self.pair().1
    }

    /// What a broker answers once it has taken the key from `message`. Nobody on the way could.
    pub fn confirmation(&self, message: &[u8]) -> [u8; 32] {
        *envelope::expand(&Hkdf::new(None, &*self.seed), &wire::labelled("confirmation", &message))
    }

    /// The realm goes into the pair, so a key that is relabelled matches no deployment.
    pub(super) fn pair(&self) -> (PrivateKey, [u8; 32]) {
        envelope::key_pair(&self.derive("function key pair"))
    }

    pub(super) fn derive(&self, purpose: &str) -> Secret {
        envelope::expand(&Hkdf::new(None, &*self.seed), &wire::labelled(purpose, &self.realm))
    }
}
