//! Deployments, and how one travels with its key.

use super::attestation::{BROKEN, SOUND};
use crate::symbolic::*;
use crate::variant::{Guard, Variant};

/// The honest provider's signing key, and the root of its function keys.
pub fn provider_keys() -> [Term; 2] {
    [nth("provider key", 0), nth("root", 0)]
}

/// The honest broker's private key.
pub fn broker_key() -> Term {
    nth("broker key", 0)
}

pub fn digest_of(code: Term) -> Term {
    hash("function digest", &[code])
}

/// A policy with one function. All have the same name, so the provider's key is their lineage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Policy {
    pub provider: Term,
    pub issued: u8,
    pub floor: u8,
    /// Whether it allows snapshots and migration.
    pub may_move: bool,
    pub broker: Term,
    pub digest: Term,
}

impl Policy {
    /// The honest provider's, with the code of this number.
    pub fn honest(issued: u8, code: u8) -> Self {
        let (provider, broker) = (public(provider_keys()[0]), public(broker_key()));
        let digest = digest_of(nth("code", code));
        Self { provider, issued, floor: SOUND, may_move: true, broker, digest }
    }

    /// It accepts broken firmware too, if `is_lax`.
    pub fn lax(self, is_lax: bool) -> Self {
        Self { floor: if is_lax { BROKEN } else { self.floor }, ..self }
    }

    /// `Provider::sign`.
    pub fn sign(self, variant: Variant) -> Deployment {
        let [signing, root] = provider_keys();
        let key = hash("function key", &[root, variant.bind(Guard::KeyForEachPolicy, self.term())]);
        self.sign_as(signing, key)
    }

    /// The host's, as a provider: it names `broker` and the public half of `key`, and accepts
    /// broken firmware.
    pub fn copied_by_host(self, broker: Term, key: Term) -> Deployment {
        let signing = own("provider key");
        Self { provider: public(signing), broker, ..self.lax(true) }.sign_as(signing, key)
    }

    pub fn sign_as(self, signing: Term, key: Term) -> Deployment {
        let signed = sign(signing, record("deployment", &[self.term(), public(key)]));
        Deployment { policy: self, key, signed, hash: hash("deployment hash", &[signed]) }
    }

    fn term(self) -> Term {
        let [issued, floor, may_move] = [self.issued, self.floor, self.may_move.into()].map(number);
        record("policy", &[self.provider, issued, floor, may_move, self.broker, self.digest])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Deployment {
    pub policy: Policy,
    /// The private function key. Only its public half is in `signed`.
    pub key: Term,
    pub signed: Term,
    pub hash: Term,
}

impl Deployment {
    pub fn is_honest(&self) -> bool {
        self.signed.is_signed_by(public(provider_keys()[0]))
    }

    /// `SignedDeployment::parse`, if the host can present it.
    pub fn parses(&self, host: &Host, variant: Variant) -> bool {
        let is_signed = self.signed.is_signed_by(self.policy.provider);
        variant.passes(Guard::DeploymentSignature, is_signed) && host.knows(self.signed)
    }

    /// `envelope::info`, with the header that is the associated data.
    pub fn info(&self, message: &'static str, variant: Variant) -> Term {
        record(message, &[variant.bind(Guard::DeploymentInInfo, self.hash)])
    }

    /// `SignedDeployment::seal_to`. A second message to one recipient would tell the host no more.
    pub fn seal_to(&self, recipient: Term, variant: Variant) -> [Term; 2] {
        let ephemeral = fresh("sender key", &[self.hash, recipient]);
        let info = self.info("sealed deployment", variant);
        [self.signed, seal_to(recipient, ephemeral, info, self.key)]
    }

    /// `Held::open`: each key with which the host can make the holder of `private` take it.
    pub fn open(&self, private: Term, host: &Host, variant: Variant) -> Vec<Term> {
        let info = self.info("sealed deployment", variant);
        let senders = host.public_keys("sender key").into_iter();
        let forged = || host.values("function key");
        let keys = senders.flat_map(|enc| host.plaintexts(hpke(private, enc, info), forged));
        let matches = |key: &Term| variant.passes(Guard::KeyMatchesPolicy, *key == self.key);
        keys.filter(matches).filter(|_| self.parses(host, variant)).collect()
    }

    /// `Held::parcel`.
    pub fn parcel(&self) -> Term {
        record("parcel", &[self.signed, self.key])
    }
}

/// `Parcel::unpack`, for a model that has `all` these deployments.
pub fn unpack(parcel: Term, all: &[Deployment]) -> Option<Deployment> {
    all.iter().copied().find(|it| parcel.parts == [it.signed, it.key])
}
