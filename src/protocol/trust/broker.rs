//! A guest gets a secret from a broker, through a host that may pose as either.
//!
//! 1. The broker hands out a [`Challenge`].
//! 2. The guest makes a key, and binds it, the challenge, the secret's name and the broker that it
//!    has pinned into a report ([`Petition`]).
//! 3. The broker checks the report, and seals the secret to that key ([`BrokerKey::release`]).
//!
//! The seal is in HPKE's authenticated mode. In base mode anyone who saw the request could answer
//! it, and the host would have the guest encrypt its disk under a key of the host's choice.

use alloc::string::String;
use alloc::vec::Vec;

use hkdf::Hkdf;
use hpke::{Deserializable, OpModeR, OpModeS, Serializable};
use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha512};
use zeroize::Zeroizing;

use super::envelope::{self, Envelope, PrivateKey, Receiver, Sender};
use super::keys::{Secret, random};
use super::wire::{self, Format};
use super::{BrokerId, Realm, Result, TrustError};
use crate::guest_message::REPORT_SIZE;

/// Where a guest posts an empty body to get a [`Challenge`].
pub const CHALLENGES_PATH: &str = "/v1/challenges";
/// Where it posts a [`SecretRequest`].
pub const RELEASES_PATH: &str = "/v1/releases";
/// The most bytes in a secret.
pub const MAX_SECRET_SIZE: usize = 64 << 10;
/// The most bytes in a secret's name.
pub const MAX_NAME_SIZE: usize = 128;

/// A broker's private key.
#[derive(Serialize, Deserialize)]
pub struct BrokerKey {
    realm: Realm,
    seed: Secret,
}

impl Format for BrokerKey {
    const LABEL: &'static str = "broker's key";
}

/// A nonce, which only the broker that made it can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Challenge(pub [u8; 32]);

impl Format for Challenge {
    const LABEL: &'static str = "broker's challenge";
}

/// All that a request's report binds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The broker that the guest will believe.
    pub broker: BrokerId,
    /// That broker's challenge.
    pub challenge: Challenge,
    /// The secret that the guest wants.
    pub name: String,
    /// The X25519 key to seal it to.
    pub key: [u8; 32],
}

/// What a guest sends. Nothing in it is to be believed before its report is checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretRequest {
    /// What it asks.
    pub claim: Claim,
    /// The report that binds that.
    pub report: Vec<u8>,
}

impl Format for SecretRequest {
    const LABEL: &'static str = "request for a secret";
}

#[derive(Serialize, Deserialize)]
struct Header {
    enc: [u8; 32],
}

impl Format for Header {
    const LABEL: &'static str = "sealed secret";
}

/// The guest's side of one exchange.
pub struct Petition {
    claim: Claim,
    key: PrivateKey,
}

impl BrokerKey {
    /// A new key.
    pub fn generate(realm: Realm, rng: &mut impl CryptoRng) -> Self {
        Self { realm, seed: random(rng).into() }
    }

    /// Reads a stored key.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        wire::decode(bytes)
    }

    /// The bytes that [`BrokerKey::parse`] reads.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        wire::encode_secret(self)
    }

    /// Its public half.
    pub fn id(&self) -> BrokerId {
        BrokerId { realm: self.realm, key: self.pair().1 }
    }

    /// Seals `secret` for the guest of `claim`. The caller has checked the report that binds it.
    pub fn release(
        &self,
        claim: &Claim,
        secret: &[u8],
        rng: &mut impl CryptoRng,
    ) -> Result<Vec<u8>> {
        self.seal_for(&claim.key, &claim.info(), secret, rng)
    }

    pub(super) fn seal_for(
        &self,
        recipient: &[u8; 32],
        info: &[u8],
        secret: &[u8],
        rng: &mut impl CryptoRng,
    ) -> Result<Vec<u8>> {
        let public = |key: &[u8; 32]| Deserializable::from_bytes(key).or(Err(TrustError::BadKey));
        let (private, own) = self.pair();
        let mode = OpModeS::Auth((private, public(&own)?));
        let (enc, mut sender): (_, Sender) =
            hpke::setup_sender_with_rng(&mode, &public(recipient)?, info, rng)
                .or(Err(TrustError::BadKey))?;
        envelope::seal(&Header { enc: enc.to_bytes().into() }, &[secret], &mut sender)
    }

    pub(super) fn derive(&self, purpose: &str, context: &impl Serialize) -> Secret {
        envelope::expand(&Hkdf::new(None, &*self.seed), &wire::labelled(purpose, context))
    }

    /// The realm goes into the pair, so a key that is relabelled is one that no guest has pinned.
    pub(super) fn pair(&self) -> (PrivateKey, [u8; 32]) {
        envelope::key_pair(&self.derive("broker's key pair", &self.realm))
    }
}

impl BrokerId {
    /// The other end of [`BrokerKey::seal_for`].
    pub(super) fn open(
        &self,
        answer: Vec<u8>,
        key: &PrivateKey,
        info: &[u8],
    ) -> Result<Zeroizing<Vec<u8>>> {
        let mut answer = Zeroizing::new(answer);
        let (header, envelope) = Envelope::split::<Header>(&mut answer)?;
        let receiver = || -> core::result::Result<Receiver, hpke::HpkeError> {
            let mode = OpModeR::Auth(Deserializable::from_bytes(&self.key)?);
            hpke::setup_receiver(&mode, key, &Deserializable::from_bytes(&header.enc)?, info)
        };
        let secret = receiver().ok().and_then(|mut receiver| envelope.open(&mut receiver).ok());
        Ok(secret.ok_or(TrustError::OtherBroker)?.to_vec().into())
    }
}

impl Challenge {
    /// Reads a challenge.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        wire::decode(bytes)
    }

    /// The bytes that [`Challenge::parse`] reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        wire::encode(self)
    }
}

impl Claim {
    /// The `report_data` of a report that binds it.
    pub fn report_data(&self) -> [u8; 64] {
        Sha512::digest(wire::labelled("claim to a secret", self)).into()
    }

    fn info(&self) -> Vec<u8> {
        wire::labelled("HPKE info", &(Header::LABEL, self))
    }
}

impl SecretRequest {
    /// The most bytes that a request can have.
    pub const MAX_SIZE: usize = 2048;

    /// Reads a request, and believes none of it.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        wire::within(Self::MAX_SIZE, Self::LABEL, bytes.len())?;
        wire::decode(bytes)
    }

    /// The bytes that [`SecretRequest::parse`] reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        wire::encode(self)
    }
}

impl Petition {
    /// Starts to ask for the secret `name`. `broker` has to come from measured bytes.
    pub fn new(
        broker: BrokerId,
        challenge: Challenge,
        name: &str,
        rng: &mut impl CryptoRng,
    ) -> Result<Self> {
        wire::within(MAX_NAME_SIZE, "secret's name", name.len())?;
        let (private, key) = envelope::key_pair(&random(rng).into());
        Ok(Self { claim: Claim { broker, challenge, name: name.into(), key }, key: private })
    }

    /// What to ask the AMD-SP to put in the report.
    pub fn report_data(&self) -> [u8; 64] {
        self.claim.report_data()
    }

    /// The request, given that report.
    ///
    /// Anyone can get a simulated broker's secrets, so a real guest must not take one as its own.
    pub fn request(&self, report: &[u8; REPORT_SIZE]) -> Result<SecretRequest> {
        let (guest, broker) = (Realm::of_own_report(report), self.claim.broker.realm);
        if guest != broker {
            return Err(TrustError::BrokerRealm { guest, broker });
        }
        Ok(SecretRequest { claim: self.claim.clone(), report: report.to_vec() })
    }

    /// The secret, if `answer` is the pinned broker's answer to this request.
    pub fn open(self, answer: Vec<u8>) -> Result<Zeroizing<Vec<u8>>> {
        self.claim.broker.open(answer, &self.key, &self.claim.info())
    }
}
