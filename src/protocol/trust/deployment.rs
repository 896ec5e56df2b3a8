//! Step 2: a provider signs a policy, and gives it to an attested monitor with the function key.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use zeroize::{Zeroize, Zeroizing};

use super::envelope::{self, Envelope, PrivateKey};
use super::signed::{self, Signable};
use super::wire::{self, Format};
use super::{FunctionKey, Monitor, MonitorKeys, ProviderKey, Realm, Result, TrustError};
use crate::Digest;

/// The most bytes in a signed deployment.
pub const MAX_DEPLOYMENT_SIZE: usize = 32 << 10;
/// More than the header and the sealed key add to it.
const SEALING_OVERHEAD: usize = 256;

/// A provider's policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployment {
    /// What people call it. Anyone can choose any name, so nothing is looked up by it.
    pub name: String,
    /// The provider's own count of its revisions.
    pub version: u64,
    /// The monitors that it is meant for.
    pub realm: Realm,
    /// When it was made, in nanoseconds since 1970. A function sees this time while it loads.
    pub issued_unix_nanos: u64,
    /// The public half of the [`ProviderKey`] that signs it.
    pub provider_key: [u8; 32],
    /// The public half of its [`FunctionKey`].
    pub function_key: [u8; 32],
    /// The zygote images that its functions may run on.
    pub zygotes: Vec<Digest>,
    /// Its functions.
    pub functions: Vec<Listing>,
    /// The [`release_digest`]s of the monitors that providers and callers accept.
    pub releases: Vec<Digest>,
    /// The oldest firmware that they accept.
    pub tcb_floor: TcbFloor,
}

impl Format for Deployment {
    const LABEL: &'static str = "deployment";
}

impl Signable for Deployment {
    const MAX_SIZE: usize = MAX_DEPLOYMENT_SIZE;
}

/// A function, as a deployment lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// What callers ask for.
    pub name: String,
    /// The salted hash of its code.
    pub digest: Digest,
    /// The zygote image that it runs on.
    pub zygote: Digest,
}

/// The lowest accepted security version of each part of the platform's firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TcbFloor {
    /// The AMD-SP's first mutable code, which Turin and later processors have.
    pub fmc: u8,
    /// The AMD-SP's boot loader.
    pub boot_loader: u8,
    /// The AMD-SP's operating system.
    pub tee: u8,
    /// The SNP firmware.
    pub snp: u8,
    /// The processor's microcode.
    pub microcode: u8,
}

/// The full name of a function. No deployment can name another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Target {
    /// The hash of its deployment.
    pub deployment: Digest,
    /// The digest of its zygote image.
    pub zygote: Digest,
    /// The salted hash of its code.
    pub function: Digest,
}

/// The name of a release: of its boot verifier and its monitor's bzImage.
pub fn release_digest(verifier: &[u8], monitor: &[u8]) -> Digest {
    wire::hash("release", &verifier, monitor)
}

impl Deployment {
    /// Signs it.
    pub fn sign(self, key: &ProviderKey) -> Result<SignedDeployment> {
        self.check_listings()?;
        self.check_realm("provider's key", key.realm)?;
        if self.provider_key != key.public() {
            return Err(TrustError::WrongKey("provider's key"));
        }
        let bytes = signed::sign(&self, &key.signing);
        wire::within(MAX_DEPLOYMENT_SIZE, Self::LABEL, bytes.len())?;
        Ok(SignedDeployment::new(self, bytes))
    }

    /// Refuses to use it with an `other` of a different realm.
    pub fn check_realm(&self, other: &'static str, found: Realm) -> Result<()> {
        if found != self.realm {
            return Err(TrustError::Realm { deployment: self.realm, other, found });
        }
        Ok(())
    }

    fn check_listings(&self) -> Result<()> {
        let mut names = BTreeSet::new();
        for function in &self.functions {
            if !names.insert(&function.name) {
                return Err(TrustError::Inconsistent("two functions of one name"));
            }
            if !self.zygotes.contains(&function.zygote) {
                return Err(TrustError::Inconsistent("a function on a zygote that it forbids"));
            }
        }
        Ok(())
    }
}

/// A deployment with a good signature by the provider that it names.
#[derive(Clone, Debug)]
pub struct SignedDeployment {
    policy: Deployment,
    bytes: Vec<u8>,
    hash: Digest,
}

#[derive(Serialize, Deserialize)]
struct Header {
    deployment: Vec<u8>,
    enc: [u8; 32],
}

impl Format for Header {
    const LABEL: &'static str = "sealed deployment";
}

impl SignedDeployment {
    fn new(policy: Deployment, bytes: Vec<u8>) -> Self {
        Self { policy, hash: Sha256::digest(&bytes).into(), bytes }
    }

    /// Reads one. Anyone can be a provider: it is the [hash](Self::hash) that says whose this is.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let policy =
            signed::verify(bytes, |it: &Deployment| signed::verifying_key(&it.provider_key))?;
        policy.check_listings()?;
        Ok(Self::new(policy, bytes.to_vec()))
    }

    /// The bytes that [`SignedDeployment::parse`] reads.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The SHA-256 of those bytes: its true name, which callers pin.
    pub fn hash(&self) -> &Digest {
        &self.hash
    }

    /// What it says.
    pub fn policy(&self) -> &Deployment {
        &self.policy
    }

    /// The function that it lists under `name`.
    pub fn target(&self, name: &str) -> Result<Target> {
        let listing = self.policy.functions.iter().find(|listing| listing.name == name);
        let listing = listing.ok_or(TrustError::UnlistedFunction)?;
        Ok(Target { deployment: self.hash, zygote: listing.zygote, function: listing.digest })
    }

    /// The message that gives `monitor` this deployment and its `key`.
    pub fn seal(
        &self,
        key: &FunctionKey,
        monitor: &Monitor,
        rng: &mut impl CryptoRng,
    ) -> Result<Vec<u8>> {
        self.policy.check_realm("monitor", monitor.keys.realm)?;
        self.policy.check_realm(FunctionKey::LABEL, key.realm)?;
        let (enc, mut sender) = envelope::sender::<Header>(&monitor.keys.sealing, &self.hash, rng)?;
        let header = Header { deployment: self.bytes.clone(), enc };
        envelope::seal(&header, &[&Zeroizing::new(wire::encode(key))], &mut sender)
    }

    /// The other end of [`SignedDeployment::seal`].
    pub(super) fn open(message: &mut [u8], keys: &MonitorKeys) -> Result<(Self, PrivateKey)> {
        wire::within(MAX_DEPLOYMENT_SIZE + SEALING_OVERHEAD, Header::LABEL, message.len())?;
        let (header, envelope) = Envelope::split::<Header>(message)?;
        let this = Self::parse(&header.deployment)?;
        this.policy.check_realm("monitor", keys.public.realm)?;

        let mut receiver = envelope::receiver::<Header>(&keys.sealing, &this.hash, &header.enc)?;
        let plaintext = envelope.open(&mut receiver)?;
        let key = wire::decode::<FunctionKey>(plaintext);
        plaintext.zeroize();
        let key = key?;
        this.policy.check_realm(FunctionKey::LABEL, key.realm)?;
        let (private, public) = key.pair();
        if public != this.policy.function_key {
            return Err(TrustError::WrongKey(FunctionKey::LABEL));
        }
        Ok((this, private))
    }
}
