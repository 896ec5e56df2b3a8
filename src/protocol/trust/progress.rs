//! A chain that crosses nodes.
//!
//! A monitor that lacks the next stage's function replies with the values that are still needed,
//! sealed under a key that only the deployment's monitors and its provider can derive. The caller
//! carries that to another monitor. It can neither read those values nor skip a stage.

use alloc::vec::Vec;

use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};

use super::envelope::{self, Envelope, OneTimeKey};
use super::keys::{Secret, random};
use super::wire::{self, Format};
use super::{Encoding, Payload, Result, Target, TrustError};
use crate::trustlet::{MAX_DATA_SIZE, MAX_OBJECTS};

#[derive(Serialize, Deserialize)]
struct Header {
    nonce: [u8; 32],
}

impl Format for Header {
    const LABEL: &'static str = "sealed progress of a chain";
}

/// A provider can seal any outline, whose lists must not exhaust a monitor that others share.
const MAX_OUTLINE_SIZE: usize = 96 << 10;

const _: () = assert!((super::MAX_STAGES + 2) * (MAX_OBJECTS + 4) * 5 <= MAX_OUTLINE_SIZE);

/// Precedes the bytes of each value and of its objects, in this order.
#[derive(Serialize, Deserialize)]
struct Outline {
    next: usize,
    values: Vec<(usize, Encoding, usize, Vec<usize>)>,
}

impl Format for Outline {
    const LABEL: &'static str = "progress of a chain";
}

/// How far a chain has come.
#[derive(Debug, PartialEq, Eq)]
pub struct Progress<'a> {
    /// The index of the stage that is due.
    pub next: usize,
    /// What that stage and later ones need.
    pub values: Vec<Carried<'a>>,
}

/// One value of a chain.
#[derive(Debug, PartialEq, Eq)]
pub struct Carried<'a> {
    /// Its number.
    pub number: usize,
    /// The caller's input, or a stage's result.
    pub payload: Payload<'a>,
    /// The data objects that the stage made.
    pub objects: Vec<&'a [u8]>,
}

/// Seals and opens the progress of one chain of one deployment.
pub struct ProgressKey<'a> {
    pub(super) secret: &'a Secret,
    pub(super) chain: Target,
}

impl ProgressKey<'_> {
    /// The output of a call that is handed over.
    pub fn seal(&self, progress: &Progress, rng: &mut impl CryptoRng) -> Result<Vec<u8>> {
        let outline = |Carried { number, payload, objects }: &Carried| {
            let lens = objects.iter().map(|object| object.len()).collect();
            (*number, payload.encoding, payload.bytes.len(), lens)
        };
        let values = progress.values.iter().map(outline).collect();
        let outline = wire::encode(&Outline { next: progress.next, values });
        let mut parts = Vec::from([&outline[..]]);
        for value in &progress.values {
            parts.push(value.payload.bytes);
            parts.extend(&value.objects);
        }
        let header = Header { nonce: random(rng) };
        let overhead = wire::encode(&header).len() + envelope::TAG_SIZE;
        let len = overhead + parts.iter().map(|part| part.len()).sum::<usize>();
        wire::within(MAX_DATA_SIZE, Outline::LABEL, len)?;
        envelope::seal(&header, &parts, &mut self.derive(&header))
    }

    /// The other end of [`ProgressKey::seal`]. It decrypts in place.
    pub fn open<'a>(&self, message: &'a mut [u8]) -> Result<Progress<'a>> {
        let (header, envelope) = Envelope::split::<Header>(message)?;
        let plaintext = envelope.open(&mut self.derive(&header))?;
        let head = &plaintext[..plaintext.len().min(MAX_OUTLINE_SIZE)];
        let (Outline { next, values }, after) = wire::decode_prefix(head)?;
        let mut rest = &plaintext[head.len() - after.len()..];
        let mut take = |len| rest.split_off(..len).ok_or(TrustError::Malformed(Outline::LABEL));
        let carried = |(number, encoding, len, objects): (_, _, _, Vec<_>)| {
            let payload = Payload { encoding, bytes: take(len)? };
            let objects = objects.into_iter().map(&mut take).collect::<Result<_>>()?;
            Ok(Carried { number, payload, objects })
        };
        Ok(Progress { next, values: values.into_iter().map(carried).collect::<Result<_>>()? })
    }

    fn derive(&self, header: &Header) -> OneTimeKey {
        OneTimeKey::derive(self.secret, &wire::labelled("progress key", &(self.chain, header)))
    }
}
