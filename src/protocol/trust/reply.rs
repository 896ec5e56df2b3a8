//! Step 5: the monitor seals its reply, and the caller checks the receipt inside.
//!
//! The plaintext is the output, the log, a [`Trailer`] and the trailer's length. The trailer comes
//! last so that the output can be written in place before its receipt exists.

use alloc::vec::Vec;
use core::ops::Range;

use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, IntoBytes};
use zeroize::Zeroizing;

use super::envelope::{self, Envelope, OneTimeKey, TAG_SIZE};
use super::keys::{Secret, random};
use super::signed::Signable;
use super::wire::{self, Format};
use super::{
    Encoding, Evidence, Monitor, Origin, Payload, Profile, Receipt, Result, Salts, Status, Subject,
    TrustError,
};
use crate::trustlet::{MAX_DATA_SIZE, MAX_LOG_SIZE};

/// More than a trailer adds to its receipt.
const TRAILER_OVERHEAD: usize = 64 + size_of::<Profile>();

#[derive(Default, Serialize, Deserialize)]
struct Header {
    /// Fresh, since the host can replay a request and the two replies may differ.
    nonce: [u8; 32],
}

impl Format for Header {
    const LABEL: &'static str = "sealed reply";
}

#[derive(Serialize, Deserialize)]
struct Trailer<'a> {
    output_len: usize,
    receipt: &'a [u8],
    profile: &'a [u8],
}

impl Format for Trailer<'_> {
    const LABEL: &'static str = "reply";
}

/// What a reply's key is derived from, along with the monitor's nonce.
#[derive(Serialize, Deserialize)]
pub struct ReplyKey {
    pub secret: Secret,
    /// The request's encapsulated key, or its session's history.
    pub context: [u8; 32],
}

impl ReplyKey {
    fn derive(&self, header: &Header) -> OneTimeKey {
        OneTimeKey::derive(&self.secret, [self.context, header.nonce].as_flattened())
    }
}

/// The one buffer in which the monitor writes a reply and encrypts it.
pub struct Draft {
    message: Vec<u8>,
    output: Range<usize>,
    encoding: Encoding,
    /// Where the monitor's time went.
    pub profile: Profile,
    /// For the receipt.
    pub origin: Option<Origin>,
}

impl Draft {
    /// Room for an output and a log of these lengths.
    pub fn new(encoding: Encoding, output_len: usize, log_len: usize) -> Result<Self> {
        wire::within(MAX_DATA_SIZE, "output", output_len)?;
        wire::within(MAX_LOG_SIZE, "log", log_len)?;
        let header_len = wire::encode(&Header::default()).len();
        let len = header_len + output_len + log_len;
        let mut message = wire::reserve(len + Receipt::MAX_SIZE + TRAILER_OVERHEAD + TAG_SIZE)?;
        message.resize(len, 0);
        let output = header_len..header_len + output_len;
        Ok(Self { message, output, encoding, profile: Profile::default(), origin: None })
    }

    /// The output and the log, to be filled.
    pub fn parts_mut(&mut self) -> (&mut [u8], &mut [u8]) {
        self.message[self.output.start..].split_at_mut(self.output.len())
    }

    pub(super) fn output(&self) -> Payload<'_> {
        Payload { encoding: self.encoding, bytes: &self.message[self.output.clone()] }
    }

    pub(super) fn seal(self, receipt: &[u8], key: &ReplyKey, rng: &mut impl CryptoRng) -> Vec<u8> {
        let Self { mut message, output, profile, .. } = self;
        let header = Header { nonce: random(rng) };
        message[..output.start].copy_from_slice(&wire::encode(&header));
        let trailer = wire::encode(&Trailer {
            output_len: output.len(),
            receipt,
            profile: profile.as_bytes(),
        });
        message.extend_from_slice(&trailer);
        message.extend_from_slice(&(trailer.len() as u16).to_le_bytes());
        envelope::seal_in_place(&mut message, output.start, &mut key.derive(&header));
        message
    }
}

/// A call that waits for its reply: the key to open it, and what its receipt has to say.
#[derive(Serialize, Deserialize)]
pub struct Pending {
    pub(super) subject: Subject,
    pub(super) salts: Salts,
    pub(super) reply_key: ReplyKey,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    pending: Pending,
    evidence: Evidence,
}

impl Format for Stored {
    const LABEL: &'static str = "call's state";
}

impl Pending {
    /// Decrypts a reply, and checks that `monitor` signed for this call and this output.
    pub fn open(&self, mut message: Vec<u8>, monitor: &Monitor) -> Result<Reply> {
        let end = message.len().saturating_sub(TAG_SIZE);
        let (header, envelope) = Envelope::split::<Header>(&mut message)?;
        let plaintext = &*envelope.open(&mut self.reply_key.derive(&header))?;
        let start = end - plaintext.len();

        let malformed = TrustError::Malformed(Trailer::LABEL);
        let (rest, trailer_len) = plaintext.split_last_chunk().ok_or(malformed)?;
        let data_len = rest.len().checked_sub(u16::from_le_bytes(*trailer_len).into());
        let (data, trailer) = rest.split_at(data_len.ok_or(malformed)?);
        let Trailer { output_len, receipt: signed, profile } = wire::decode(trailer)?;
        let output = data.get(..output_len).ok_or(malformed)?;
        Ok(Reply {
            receipt: Receipt::verify(signed, monitor, (&self.subject, &self.salts), output)?,
            signed_receipt: signed.to_vec(),
            salts: self.salts,
            profile: Profile::read_from_bytes(profile).or(Err(malformed))?,
            output: start..start + output_len,
            log: start + output_len..start + data.len(),
            message,
        })
    }

    /// Secret bytes that let another process open the reply of the monitor with this `evidence`.
    pub fn store(self, evidence: Evidence) -> Zeroizing<Vec<u8>> {
        wire::encode_secret(&Stored { pending: self, evidence })
    }

    /// The other end of [`Pending::store`].
    pub fn load(bytes: &[u8]) -> Result<(Self, Evidence)> {
        wire::decode(bytes).map(|Stored { pending, evidence }| (pending, evidence))
    }
}

/// A reply whose receipt has been checked.
#[derive(Debug)]
pub struct Reply {
    message: Vec<u8>,
    output: Range<usize>,
    log: Range<usize>,
    receipt: Receipt,
    signed_receipt: Vec<u8>,
    salts: Salts,
    /// Where the call's time went.
    pub profile: Profile,
}

impl Reply {
    /// How the call ended.
    pub fn status(&self) -> Status {
        self.receipt.status
    }

    /// The function's result, or a message that says why there is none.
    pub fn output(&self) -> &[u8] {
        &self.message[self.output.clone()]
    }

    /// The output, and how it is meant.
    pub fn payload(&self) -> Payload<'_> {
        Payload { encoding: self.receipt.encoding, bytes: self.output() }
    }

    /// What the function printed. It is sealed, but the receipt does not cover it.
    pub fn log(&self) -> &[u8] {
        &self.message[self.log.clone()]
    }

    /// What the monitor signed.
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    /// The receipt as a COSE_Sign1, which a third party can check.
    pub fn signed_receipt(&self) -> &[u8] {
        &self.signed_receipt
    }

    /// What lets that party check the input and output too.
    pub fn salts(&self) -> &Salts {
        &self.salts
    }
}
