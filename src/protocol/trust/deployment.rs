//! Step 2: a provider signs a policy, and gives it to an attested monitor with the function key.

use alloc::vec::Vec;

use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::signed::{self, Signable};
use super::wire::{self, Format};
use super::{
    Chain, Deployment, FunctionKey, Listing, Monitor, ProviderKey, Reach, Result, TrustError,
    envelope,
};
use crate::Digest;

/// The most bytes in a signed deployment.
pub const MAX_DEPLOYMENT_SIZE: usize = 32 << 10;

impl Format for Deployment {
    const LABEL: &'static str = "deployment";
}

impl Signable for Deployment {
    const MAX_SIZE: usize = MAX_DEPLOYMENT_SIZE;
}

/// The full name of a function or a chain. No deployment can name another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Target {
    /// The hash of its deployment.
    pub deployment: Digest,
    /// The digest of its zygote image, or a hash of those of a chain's stages.
    pub zygote: Digest,
    /// The salted hash of its code, or a hash of a chain and of its stages' code.
    pub function: Digest,
}

impl Deployment {
    /// Signs it.
    pub fn sign(self, key: &ProviderKey) -> Result<SignedDeployment> {
        self.check_consistency()?;
        self.check_realm("provider's key", key.realm)?;
        if self.provider_key != key.public() {
            return Err(TrustError::WrongKey("provider's key"));
        }
        let bytes = signed::sign(&self, &key.signing());
        wire::within(MAX_DEPLOYMENT_SIZE, Self::LABEL, bytes.len())?;
        Ok(SignedDeployment::new(self, bytes))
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
pub(super) struct Header {
    pub deployment: Vec<u8>,
    pub enc: [u8; 32],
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
        policy.check_consistency()?;
        Ok(Self::new(policy, bytes.to_vec()))
    }

    /// Reads the one in a message from [`SignedDeployment::seal`], which needs no key.
    pub fn within(message: &[u8]) -> Result<Self> {
        Self::parse(&wire::decode_prefix::<Header>(message)?.0.deployment)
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

    #[cfg(test)]
    pub(super) fn policy_mut(&mut self) -> &mut Deployment {
        &mut self.policy
    }

    /// What it has in common with its provider's other deployments of that name.
    pub fn lineage(&self) -> Digest {
        wire::hash("lineage", &(self.policy.provider_key, &self.policy.name), &[])
    }

    /// The function that it lists under `name`, whether or not a caller may call it.
    pub fn target(&self, name: &str) -> Result<Target> {
        let listing = self.policy.function(name)?;
        Ok(Target { deployment: self.hash, zygote: listing.zygote, function: listing.digest })
    }

    /// How it lists the function `target`.
    pub fn listing(&self, target: &Target) -> Option<&Listing> {
        // A function's digest covers its name.
        let wanted = (target.function, target.zygote);
        self.policy.functions.iter().find(|it| (it.digest, it.zygote) == wanted)
    }

    /// What the function `target` may reach.
    pub fn reach(&self, target: &Target) -> &Reach {
        self.listing(target).map_or(Reach::NOTHING, |it| &it.reach)
    }

    /// The chain that it lists under `name`.
    pub fn chain(&self, name: &str) -> Option<&Chain> {
        self.policy.chains.iter().find(|chain| chain.name == name)
    }

    /// The function or chain that a caller gets by asking for `name`.
    pub fn entry(&self, name: &str) -> Result<Target> {
        let Some(chain) = self.chain(name) else {
            let callable = self.policy.function(name)?.callable;
            return if callable { self.target(name) } else { Err(TrustError::NotCallable) };
        };
        let listed = chain.stages.iter().map(|stage| self.policy.function(&stage.function));
        let digests = listed.map(|listing| listing.map(|it| (it.zygote, it.digest)));
        let (zygotes, functions): (Vec<_>, Vec<_>) = digests.collect::<Result<_>>()?;
        Ok(Target {
            deployment: self.hash,
            zygote: wire::hash("zygotes of a chain", &zygotes, &[]),
            function: wire::hash("functions of a chain", &(chain, functions), &[]),
        })
    }

    /// The message that gives `monitor` this deployment and its `key`.
    pub fn seal(
        &self,
        key: &FunctionKey,
        monitor: &Monitor,
        rng: &mut impl CryptoRng,
    ) -> Result<Vec<u8>> {
        self.policy.check_realm("monitor", monitor.keys.realm)?;
        self.seal_to(key, &monitor.keys.sealing, rng)
    }

    /// The same, for the broker that it names, if any.
    pub fn seal_for_broker(
        &self,
        key: &FunctionKey,
        rng: &mut impl CryptoRng,
    ) -> Result<Option<Vec<u8>>> {
        self.policy.upkeep.broker.map(|broker| self.seal_to(key, &broker.key, rng)).transpose()
    }

    fn seal_to(
        &self,
        key: &FunctionKey,
        recipient: &[u8; 32],
        rng: &mut impl CryptoRng,
    ) -> Result<Vec<u8>> {
        self.policy.check_realm(FunctionKey::LABEL, key.realm)?;
        let (enc, mut sender) = envelope::sender::<Header>(recipient, &self.hash, rng)?;
        let header = Header { deployment: self.bytes.clone(), enc };
        envelope::seal(&header, &[&wire::encode_secret(key)], &mut sender)
    }
}
