//! What the monitor will sign and seal for a call.

use alloc::string::ToString;
use alloc::vec::Vec;

use hushfire_protocol::trust::{Draft, Encoding, Status, TrustError};
use hushfire_protocol::trustlet::Outcome;

use crate::ending::{Abort, Ending};
use crate::trustlet::Finished;

pub struct Verdict {
    pub status: Status,
    pub encoding: Encoding,
    pub output: Vec<u8>,
    pub log: Vec<u8>,
}

impl Verdict {
    pub fn new(result: Result<Finished, Ending>, log: Vec<u8>) -> Self {
        let (status, encoding, output) = match result {
            Ok(Finished { outcome, output }) => match outcome {
                Outcome::Success => (Status::Succeeded, Encoding::Json, output),
                Outcome::RawSuccess => (Status::Succeeded, Encoding::Raw, output),
                Outcome::Failure | Outcome::Exit => (Status::Failed, Encoding::Json, output),
            },
            Err(ending) => {
                let is_confirmed = matches!(ending, Ending::Segfault(_));
                let status = if is_confirmed { Status::Crashed } else { Status::Aborted };
                (status, Encoding::Json, ending.to_string().into())
            }
        };
        Self { status, encoding, output, log }
    }

    pub fn aborted(why: Abort) -> Self {
        Self::new(Err(why.into()), Vec::new())
    }

    /// The reply's plaintext; or that of an abort, if there is no room for it.
    pub fn to_draft(&self) -> Result<(Status, Draft), TrustError> {
        self.draft().or_else(|_| Self::aborted(Abort::Memory).draft())
    }

    fn draft(&self) -> Result<(Status, Draft), TrustError> {
        let mut draft = Draft::new(self.encoding, self.output.len(), self.log.len())?;
        let (output, log) = draft.parts_mut();
        output.copy_from_slice(&self.output);
        log.copy_from_slice(&self.log);
        Ok((self.status, draft))
    }
}
