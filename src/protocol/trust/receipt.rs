//! Receipts: the monitor's signed word on what ran on what.

use serde::{Deserialize, Serialize};

use super::signed::{self, Signable};
use super::wire::{self, Format};
use super::{Monitor, Result, Target, TrustError};
use crate::Digest;

/// How a call ended. With any status but the first, the output is a message in UTF-8.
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
    pub fn input(&self, input: &[u8]) -> Digest {
        wire::hash("input commitment", &self.input, input)
    }

    /// The commitment to an output.
    pub fn output(&self, output: &[u8]) -> Digest {
        wire::hash("output commitment", &self.output, output)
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
    /// The commitment to the input.
    pub input: Digest,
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
    /// The commitment to the output.
    pub output: Digest,
}

impl Format for Receipt {
    const LABEL: &'static str = "receipt";
}

impl Signable for Receipt {
    const MAX_SIZE: usize = 512;
}

impl Receipt {
    /// Reads a receipt that `monitor` signed for `subject` and for the `output` commitment.
    pub(super) fn verify(
        bytes: &[u8],
        monitor: &Monitor,
        subject: &Subject,
        output: &Digest,
    ) -> Result<Self> {
        let receipt: Self = signed::verify(bytes, |_| Ok(monitor.verifying))?;
        let Subject { target, nonce, unix_nanos, history, input } = receipt.subject;
        let checks = [
            ("report", receipt.report == monitor.report),
            ("function", target == subject.target),
            ("request", (nonce, unix_nanos) == (subject.nonce, subject.unix_nanos)),
            ("history of calls", history == subject.history),
            ("input", input == subject.input),
            ("output", receipt.output == *output),
        ];
        match checks.into_iter().find(|(_, holds)| !holds) {
            Some((what, _)) => Err(TrustError::Mismatch(what)),
            None => Ok(receipt),
        }
    }
}
