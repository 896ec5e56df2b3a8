//! The frames of a snapshot or a migration. Each has a key of its own, from its place in the stream,
//! so one that is changed, moved or taken from another stream does not open.

use alloc::vec::Vec;

use super::envelope::{self, Decrypt, OneTimeKey, TAG_SIZE};
use super::keys::Secret;
use super::{Result, TrustError, wire};
use crate::mailbox::CHUNK_SIZE;

/// The most plaintext in a frame, which then fills the mailbox.
pub const MAX_FRAME_DATA: usize = CHUNK_SIZE - TAG_SIZE;

/// One end of one stream.
pub struct FrameKey {
    /// What errors call the stream.
    label: &'static str,
    secret: Secret,
    next: u64,
}

impl FrameKey {
    pub(super) fn new(label: &'static str, secret: Secret) -> Self {
        Self { label, secret, next: 0 }
    }

    /// Encrypts the next frame in place, and appends its tag.
    pub fn seal(&mut self, frame: &mut Vec<u8>) {
        envelope::seal_in_place(frame, 0, &mut self.advance());
    }

    /// The other end of [`FrameKey::seal`].
    pub fn open(&mut self, frame: &mut Vec<u8>) -> Result<()> {
        let (body, tag) = frame.split_last_chunk_mut().ok_or(TrustError::CutShort(self.label))?;
        if !self.advance().decrypt(&[], body, tag) {
            return Err(TrustError::Unsealing(self.label));
        }
        frame.truncate(frame.len() - TAG_SIZE);
        Ok(())
    }

    fn advance(&mut self) -> OneTimeKey {
        self.next += 1;
        OneTimeKey::derive(&self.secret, &wire::labelled("frame's key", &self.next))
    }
}
