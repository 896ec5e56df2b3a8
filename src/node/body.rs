//! Reads request bodies, within a limit for each and a budget for all requests and replies in memory.

use std::io::Read;
use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hushfire_protocol::mailbox::MAX_MESSAGE_SIZE;
use oxhttp::model::Body;

use crate::Error;

const BUDGET: usize = 2 << 30;
/// Only what has arrived is counted, so a client cannot take the budget by announcing a length.
const STEP: u64 = 1 << 20;

static HELD: AtomicUsize = AtomicUsize::new(0);

/// A body, which counts against the budget until it is dropped.
pub struct Message(Vec<u8>, Charge);

/// Bytes that count against the budget until this is dropped.
pub struct Charge(usize);

impl Message {
    pub fn read(body: &mut Body) -> Result<Self, Error> {
        const LIMIT: u64 = MAX_MESSAGE_SIZE as u64;
        let announced = check_length(body, LIMIT)?;
        let mut message = Self(Vec::with_capacity(announced.min(STEP) as usize), Charge(0));
        loop {
            let read = body.by_ref().take(STEP).read_to_end(&mut message.0);
            message.1 = Charge::of(message.len());
            match read.map_err(|error| Error::invalid(format!("cannot read the body: {error}")))? {
                _ if message.len() > MAX_MESSAGE_SIZE => return Err(Error::TooLarge(LIMIT)),
                _ if HELD.load(Relaxed) > BUDGET => return Err(Error::Busy),
                len if (len as u64) < STEP => return Ok(message),
                _ => {}
            }
        }
    }
}

/// The length that `body` announces, if any, unless that is past `limit`.
pub fn check_length(body: &Body, limit: u64) -> Result<u64, Error> {
    Some(body.len().unwrap_or(0)).filter(|len| *len <= limit).ok_or(Error::TooLarge(limit))
}

impl Deref for Message {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Charge {
    pub fn of(bytes: usize) -> Self {
        HELD.fetch_add(bytes, Relaxed);
        Self(bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        HELD.fetch_sub(self.0, Relaxed);
    }
}
