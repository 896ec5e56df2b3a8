//! A deployment in a monitor: how it gets there, and how it returns after a restart.

use alloc::vec::Vec;

use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};
use zeroize::Zeroize;

use super::deployment::Header;
use super::envelope::{self, Decrypt, Envelope, OneTimeKey, PrivateKey, Receiver};
use super::keys::{Secret, random};
use super::wire::{self, Format};
use super::{
    FunctionKey, MAX_DEPLOYMENT_SIZE, Monitor, ProgressKey, Realm, Result, SignedDeployment,
    Target, TrustError,
};

/// A key that the AMD-SP gives only to this release, on this chip, with this firmware or later.
pub struct ChipKey(Secret);

#[derive(Serialize, Deserialize)]
pub(super) struct Kept {
    pub deployment: Vec<u8>,
    nonce: [u8; 32],
}

impl Format for Kept {
    const LABEL: &'static str = "kept deployment";
}

impl ChipKey {
    /// Takes what the AMD-SP derived.
    pub fn new(key: [u8; 32]) -> Self {
        Self(key.into())
    }

    fn derive(&self, header: &Kept) -> OneTimeKey {
        OneTimeKey::derive(&self.0, &wire::labelled("kept deployment's key", &header.nonce))
    }
}

/// A deployment and its keys, as a monitor holds them.
pub struct Held {
    /// The deployment.
    pub signed: SignedDeployment,
    key: FunctionKey,
    private: PrivateKey,
    progress: Secret,
}

/// A deployment and its key, within something that is sealed.
#[derive(Serialize, Deserialize)]
pub struct Parcel {
    deployment: Vec<u8>,
    key: FunctionKey,
}

impl Parcel {
    /// The other end of [`Held::parcel`].
    pub(super) fn unpack(self, realm: Realm) -> Result<Held> {
        Held::new(SignedDeployment::parse(&self.deployment)?, self.key, realm)
    }
}

impl Held {
    /// The most bytes in a message with a deployment and its sealed key.
    pub const MAX_SEALED_SIZE: usize = MAX_DEPLOYMENT_SIZE + 256;

    /// The other end of [`SignedDeployment::seal`].
    pub(super) fn open(message: &mut [u8], key: &PrivateKey, realm: Realm) -> Result<Self> {
        wire::within(Self::MAX_SEALED_SIZE, Header::LABEL, message.len())?;
        let (header, envelope) = Envelope::split::<Header>(message)?;
        let signed = SignedDeployment::parse(&header.deployment)?;
        let receiver = envelope::receiver::<Header>(key, signed.hash(), &header.enc)?;
        Self::unseal(signed, envelope, receiver, realm)
    }

    /// What a host keeps of a persistent deployment.
    pub fn keep(&self, chip: &ChipKey, rng: &mut impl CryptoRng) -> Result<Vec<u8>> {
        let header = Kept { deployment: self.signed.as_bytes().into(), nonce: random(rng) };
        let key = wire::encode_secret(&self.key);
        envelope::seal(&header, &[&key], &mut chip.derive(&header))
    }

    /// The other end of [`Held::keep`].
    pub(super) fn restore(message: &mut [u8], chip: &ChipKey, realm: Realm) -> Result<Self> {
        wire::within(Self::MAX_SEALED_SIZE, Kept::LABEL, message.len())?;
        let (header, envelope) = Envelope::split::<Kept>(message)?;
        let signed = SignedDeployment::parse(&header.deployment)?;
        Self::unseal(signed, envelope, chip.derive(&header), realm)
    }

    fn unseal(
        signed: SignedDeployment,
        envelope: Envelope,
        mut opener: impl Decrypt,
        realm: Realm,
    ) -> Result<Self> {
        let plaintext = envelope.open(&mut opener)?;
        let key = wire::decode::<FunctionKey>(plaintext);
        plaintext.zeroize();
        Self::new(signed, key?, realm)
    }

    fn new(signed: SignedDeployment, key: FunctionKey, realm: Realm) -> Result<Self> {
        let policy = signed.policy();
        policy.check_realm("monitor", realm)?;
        policy.check_realm(FunctionKey::LABEL, key.realm)?;
        let (private, public) = key.pair();
        if public != policy.function_key {
            return Err(TrustError::WrongKey(FunctionKey::LABEL));
        }
        Ok(Self { signed, private, progress: key.derive("progress secret"), key })
    }

    /// All of it, for a monitor that may have it.
    pub fn parcel(&self) -> Parcel {
        Parcel { deployment: self.signed.as_bytes().into(), key: self.key.clone() }
    }

    /// The message that gives it to a `monitor` that was attested against it.
    pub fn seal_for(&self, monitor: &Monitor, rng: &mut impl CryptoRng) -> Result<Vec<u8>> {
        self.signed.seal(&self.key, monitor, rng)
    }

    /// As [`FunctionKey::confirmation`].
    pub fn confirmation(&self, message: &[u8]) -> [u8; 32] {
        self.key.confirmation(message)
    }

    /// What opens a message with header `H` that is sealed to the function key.
    pub(super) fn receiver<H: Format>(&self, enc: &[u8; 32]) -> Result<Receiver> {
        envelope::receiver::<H>(&self.private, self.signed.hash(), enc)
    }

    /// What carries `chain` to another monitor that holds this deployment.
    pub fn progress_key(&self, chain: Target) -> ProgressKey<'_> {
        ProgressKey { secret: &self.progress, chain }
    }
}
