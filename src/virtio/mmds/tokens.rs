//! Session tokens. Each is its own expiry and a MAC of that, so no number of them takes memory.

use std::time::{Duration, Instant};

use hmac::digest::Key;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

const EXPIRY_SIZE: usize = size_of::<u64>();
const TAG_SIZE: usize = 16;

pub struct Tokens {
    keyed: Hmac<Sha256>,
    /// An expiry counts nanoseconds from this, and so tells nothing of the host's clock.
    epoch: Instant,
}

impl Tokens {
    pub fn new() -> std::io::Result<Self> {
        let key = Key::<Hmac<Sha256>>::from(crate::random::bytes::<64>()?);
        Ok(Self { keyed: Hmac::new(&key), epoch: Instant::now() })
    }

    pub fn issue(&self, now: Instant, lifetime: Duration) -> String {
        let expiry = self.time(now + lifetime).to_be_bytes();
        let tag = self.keyed.clone().chain_update(expiry).finalize().into_bytes();
        hex::encode([&expiry, &tag[..TAG_SIZE]].concat())
    }

    pub fn honours(&self, now: Instant, token: &[u8]) -> bool {
        let mut bytes = [0; EXPIRY_SIZE + TAG_SIZE];
        hex::decode_to_slice(token, &mut bytes).is_ok()
            && bytes.split_first_chunk().is_some_and(|(expiry, tag)| {
                self.keyed.clone().chain_update(expiry).verify_truncated_left(tag).is_ok()
                    && self.time(now) < u64::from_be_bytes(*expiry)
            })
    }

    fn time(&self, instant: Instant) -> u64 {
        instant.saturating_duration_since(self.epoch).as_nanos() as u64
    }
}
