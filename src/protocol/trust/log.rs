//! The secure log: batches that the monitor signs, the host stores and only the provider can read.
//!
//! Batches are numbered, and so are the calls in them. Both counts start at 0 for each deployment in
//! each boot, so whatever is missing shows.

use alloc::string::String;
use alloc::vec::Vec;

use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};

use super::envelope::{self, Envelope};
use super::signed::{self, Signable};
use super::wire::{self, Format};
use super::{
    Claim, Evidence, Gate, MAX_DEPLOYMENT_SIZE, ProviderKey, Result, SignedDeployment, Status,
    TrustError,
};
use crate::Digest;

/// The most bytes in a challenge.
pub const MAX_CHALLENGE_SIZE: usize = 256;

/// One call.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The function or chain.
    pub function: String,
    /// The caller's nonce, which its receipt has too.
    pub nonce: [u8; 32],
    /// The time that the caller stated.
    pub unix_nanos: u64,
    /// How it ended.
    pub status: Status,
    /// Why, unless it succeeded.
    pub error: Vec<u8>,
    /// What it printed.
    pub log: Vec<u8>,
    /// How many bytes were cut off those two.
    pub bytes_cut: u64,
}

impl Format for Entry {
    const LABEL: &'static str = "log entry";
}

impl Entry {
    /// The bytes that [`Gate::seal_log`] takes.
    pub fn to_bytes(&self) -> Vec<u8> {
        wire::encode(self)
    }
}

/// How a deployment stands. It precedes the entries, which are those of the last calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// How many batches came before this one.
    pub earlier_batches: u64,
    /// How many calls have been opened. The host can keep one from ending.
    pub begun: u64,
    /// How many have ended.
    pub calls: u64,
    /// How many of them did not succeed.
    pub failures: u64,
    /// How many sessions wait for a call.
    pub sessions: u64,
}

#[derive(Serialize, Deserialize)]
struct Preamble<'a> {
    standing: Standing,
    challenge: &'a [u8],
}

impl Format for Preamble<'_> {
    const LABEL: &'static str = "log";
}

#[derive(Serialize, Deserialize)]
struct Header {
    enc: [u8; 32],
}

impl Format for Header {
    const LABEL: &'static str = "sealed log";
}

/// What the monitor signs. Anyone can seal to the log key.
#[derive(Serialize, Deserialize)]
struct Cover {
    monitor: Claim,
    deployment: Vec<u8>,
    sealed: Digest,
}

impl Format for Cover {
    const LABEL: &'static str = "log's cover";
}

impl Signable for Cover {
    const MAX_SIZE: usize = MAX_DEPLOYMENT_SIZE + Evidence::MAX_SIZE + 256;
}

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    cover: &'a [u8],
    sealed_len: usize,
}

impl Format for Stored<'_> {
    const LABEL: &'static str = "batch of a log";
}

/// A batch that the keys in `monitor` have signed. That claim is still to be checked.
pub struct Batch<'a> {
    /// Who wrote it.
    pub monitor: Claim,
    /// Whose it is.
    pub deployment: SignedDeployment,
    sealed: &'a [u8],
}

/// What a batch says.
pub struct Contents {
    /// The deployment's status.
    pub standing: Standing,
    /// What the host passed to the procedure. If the provider chose it, the batch is that recent.
    pub challenge: Vec<u8>,
    /// The calls since the batch before, or the last of them.
    pub entries: Vec<Entry>,
}

fn hash_sealed(sealed: &[u8]) -> Digest {
    wire::hash("sealed log's hash", &(), sealed)
}

impl<State> Gate<State> {
    /// One batch, in two parts. `monitor` is this gate's own claim.
    pub fn seal_log(
        &self,
        (monitor, deployment): (Claim, &SignedDeployment),
        (standing, challenge): (Standing, &[u8]),
        entries: &[u8],
        rng: &mut impl CryptoRng,
    ) -> Result<[Vec<u8>; 2]> {
        let key = &deployment.policy().upkeep.log_key;
        let (enc, mut sender) = envelope::sender::<Header>(key, deployment.hash(), rng)?;
        // So that no other monitor can sign for these bytes.
        let report = self.evidence.report_hash();
        let preamble = wire::encode(&Preamble { standing, challenge });
        let sealed = envelope::seal(&Header { enc }, &[&report, &preamble, entries], &mut sender)?;
        let deployment = deployment.as_bytes().into();
        let cover = Cover { monitor, deployment, sealed: hash_sealed(&sealed) };
        let cover = &signed::sign(&cover, &self.keys.signing);
        Ok([wire::encode(&Stored { cover, sealed_len: sealed.len() }), sealed])
    }
}

impl<'a> Batch<'a> {
    /// Reads the batch that `log` starts with, and leaves what follows it there.
    pub fn take(log: &mut &'a [u8]) -> Result<Self> {
        let (Stored { cover, sealed_len }, mut rest) = wire::decode_prefix(log)?;
        let sealed = rest.split_off(..sealed_len).ok_or(TrustError::CutShort(Stored::LABEL))?;
        let signer = |it: &Cover| signed::verifying_key(&it.monitor.evidence.keys.signing);
        let Cover { monitor, deployment, sealed: hash } = signed::verify(cover, signer)?;
        if hash != hash_sealed(sealed) {
            return Err(TrustError::Signature(Stored::LABEL));
        }
        *log = rest;
        Ok(Self { monitor, deployment: SignedDeployment::parse(&deployment)?, sealed })
    }

    /// Decrypts it.
    pub fn open(&self, key: &ProviderKey) -> Result<Contents> {
        let mut sealed = self.sealed.to_vec();
        let (Header { enc }, envelope) = Envelope::split(&mut sealed)?;
        let hash = self.deployment.hash();
        let mut receiver = envelope::receiver::<Header>(&key.log_pair().0, hash, &enc)?;
        let plaintext = envelope.open(&mut receiver)?;
        let plaintext = plaintext.strip_prefix(&self.monitor.evidence.report_hash());
        let (Preamble { standing, challenge }, mut rest) =
            wire::decode_prefix(plaintext.ok_or(TrustError::Mismatch("report"))?)?;
        let mut entries = Vec::new();
        while !rest.is_empty() {
            let entry;
            (entry, rest) = wire::decode_prefix(rest)?;
            entries.push(entry);
        }
        Ok(Contents { standing, challenge: challenge.into(), entries })
    }
}
