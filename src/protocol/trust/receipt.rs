//! Receipts: the monitor's signed word on what ran on what.

use serde::{Deserialize, Serialize};

use super::signed::{self, Signable};
use super::wire::{self, Format};
use super::{Encoding, Monitor, Payload, Result, Target, TrustError};
use crate::Digest;

/// How a call ended. If it failed, crashed or was aborted, the output is a message in UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// The output is the function's result.
    Succeeded,
    /// The function reported an error of its own.
    Failed,
    /// The function made an access that its page tables forbid.
    Crashed,
    /// The call was cut short. The host can always cause this, so it says nothing of the function.
    Aborted,
    /// The monitor lacks a chain's next function. The output is the input for one that has it.
    HandedOver,
}

impl Status {
    pub(super) fn ran_to_its_end(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

/// What opens a receipt's commitments. Without them, a receipt reveals neither input nor output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Salts {
    /// The input's salt.
    pub input: [u8; 32],
    /// The output's salt.
    pub output: [u8; 32],
}

impl Salts {
    /// The commitment to an input.
    pub fn input<'a>(&self, input: impl Into<Payload<'a>>) -> Digest {
        commit("input commitment", &self.input, input.into())
    }

    /// The commitment to an output.
    pub fn output<'a>(&self, output: impl Into<Payload<'a>>) -> Digest {
        commit("output commitment", &self.output, output.into())
    }
}

fn commit(label: &str, salt: &[u8; 32], payload: Payload) -> Digest {
    match payload.encoding {
        // It is ciphertext, so it needs no salt, and two receipts can be seen to be linked by it.
        Encoding::Progress => wire::hash("progress commitment", &(), payload.bytes),
        Encoding::Json | Encoding::Raw => wire::hash(label, salt, payload.bytes),
    }
}

/// The call that a receipt is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    /// The deployment, zygote and function.
    pub target: Target,
    /// The caller's nonce.
    pub nonce: [u8; 32],
    /// The time that the caller stated.
    pub unix_nanos: u64,
    /// In a session, the hash of the last receipt or else of the handshake, which chains back over
    /// every call whose state this one saw. Without one, the call started from a clean state.
    pub history: Option<Digest>,
    /// How many calls that is.
    pub earlier_calls: u64,
    /// How the input was meant.
    pub encoding: Encoding,
    /// The commitment to the input.
    pub input: Digest,
}

/// Where state came from that the monitor did not make itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The public key of the broker on whose word it was taken in.
    pub broker: [u8; 32],
    /// The last snapshot that it was in.
    pub snapshot: Option<Digest>,
    /// The SHA-256 of the report of the monitor that it migrated from.
    pub migrated_from: Option<Digest>,
}

/// What the monitor signs for each call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The SHA-256 of the monitor's attestation report.
    pub report: Digest,
    /// The call.
    pub subject: Subject,
    /// How it ended.
    pub status: Status,
    /// How the output is meant.
    pub encoding: Encoding,
    /// The commitment to the output.
    pub output: Digest,
    /// Where the state that the call started from was made, if not in this monitor.
    pub origin: Option<Origin>,
}

impl Format for Receipt {
    const LABEL: &'static str = "receipt";
}

impl Signable for Receipt {
    const MAX_SIZE: usize = 512;
}

impl Receipt {
    /// Reads a receipt that `monitor` signed.
    pub fn parse(bytes: &[u8], monitor: &Monitor) -> Result<Self> {
        let receipt: Self = signed::verify(bytes, |_| Ok(monitor.verifying))?;
        (receipt.report == monitor.report).then_some(receipt).ok_or(TrustError::Mismatch("report"))
    }

    /// Whether this call went on with the chain that `earlier` handed over.
    pub fn continues(&self, earlier: &Self) -> bool {
        (earlier.status, self.subject.encoding) == (Status::HandedOver, Encoding::Progress)
            && (earlier.subject.target, earlier.output) == (self.subject.target, self.subject.input)
    }

    /// Reads a receipt that `monitor` signed for `subject` and for `output`.
    pub(super) fn verify(
        bytes: &[u8],
        monitor: &Monitor,
        (subject, salts): (&Subject, &Salts),
        output: &[u8],
    ) -> Result<Self> {
        let receipt = Self::parse(bytes, monitor)?;
        let Subject { target, nonce, unix_nanos, history, earlier_calls, encoding, input } =
            receipt.subject;
        let output = Payload { encoding: receipt.encoding, bytes: output };
        let checks = [
            ("function", target == subject.target),
            ("request", (nonce, unix_nanos) == (subject.nonce, subject.unix_nanos)),
            (
                "history of calls",
                (history, earlier_calls) == (subject.history, subject.earlier_calls),
            ),
            ("input", (encoding, input) == (subject.encoding, subject.input)),
            ("output", receipt.output == salts.output(output)),
        ];
        match checks.into_iter().find(|(_, holds)| !holds) {
            Some((what, _)) => Err(TrustError::Mismatch(what)),
            None => Ok(receipt),
        }
    }
}
