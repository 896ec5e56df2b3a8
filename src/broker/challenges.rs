//! Nonces that expire and are good once.
//!
//! A challenge carries its own expiry under a MAC, so handing one out takes no memory, and a flood
//! of requests cannot push out a guest's. Only one that has won a secret is remembered.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use hushfire_client::rng;
use hushfire_host::sync::lock;
use hushfire_protocol::trust::broker::Challenge;
use rand_core::Rng;
use sha2::Sha256;

/// The most secrets that are released within one lifetime.
const MAX_SPENT: usize = 1 << 16;

/// The first half of a challenge: its expiry in milliseconds, then 64 random bits.
type Serial = u128;

/// Why a challenge is not honoured.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ChallengeError {
    #[error("the challenge is not one that this broker has handed out since it started")]
    Unknown,
    #[error("the challenge has expired")]
    Expired,
    #[error("the challenge has been used")]
    Used,
    #[error("the broker has released its limit of secrets for the moment")]
    Busy,
}

pub struct Challenges {
    mac: Hmac<Sha256>,
    started: Instant,
    lifetime: Duration,
    spent: Mutex<BTreeSet<Serial>>,
}

impl Challenges {
    pub fn new(lifetime: Duration) -> Self {
        let mut key = [0; 64];
        rng().fill_bytes(&mut key);
        Self {
            mac: Hmac::new(&key.into()),
            started: Instant::now(),
            lifetime,
            spent: <_>::default(),
        }
    }

    pub fn issue(&self, now: Instant) -> Challenge {
        let serial = self.first_to_expire_at(now + self.lifetime) | Serial::from(rng().next_u64());
        let serial = serial.to_be_bytes();
        let tag = self.mac.clone().chain_update(serial).finalize().into_bytes();
        let mut challenge = [0; 32];
        challenge[..16].copy_from_slice(&serial);
        challenge[16..].copy_from_slice(&tag[..16]);
        Challenge(challenge)
    }

    /// Checks that a challenge is ours and has not expired.
    pub fn check(&self, challenge: &Challenge, now: Instant) -> Result<Serial, ChallengeError> {
        let (serial, tag) = challenge.0.split_first_chunk().expect("a serial is half of it");
        let mac = self.mac.clone().chain_update(serial);
        mac.verify_truncated_left(tag).or(Err(ChallengeError::Unknown))?;
        let serial = Serial::from_be_bytes(*serial);
        (serial >= self.first_to_expire_at(now)).then_some(serial).ok_or(ChallengeError::Expired)
    }

    /// Succeeds at most once for a challenge.
    pub fn spend(
        &self,
        challenge: &Challenge,
        clock: impl FnOnce() -> Instant,
    ) -> Result<(), ChallengeError> {
        let mut spent = lock(&self.spent);
        // Read under the lock: what another thread has forgotten as expired is expired here too.
        let now = clock();
        let serial = self.check(challenge, now)?;
        *spent = spent.split_off(&self.first_to_expire_at(now));
        if spent.len() >= MAX_SPENT {
            return Err(ChallengeError::Busy);
        }
        spent.insert(serial).then_some(()).ok_or(ChallengeError::Used)
    }

    fn first_to_expire_at(&self, time: Instant) -> Serial {
        time.duration_since(self.started).as_millis() << 64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFETIME: Duration = Duration::from_secs(60);

    #[test]
    fn a_challenge_is_good_once_unchanged_and_in_time() {
        let (challenges, now) = (Challenges::new(LIFETIME), Instant::now());
        let challenge = challenges.issue(now);
        for byte in 0..32 {
            let mut changed = challenge;
            changed.0[byte] ^= 1;
            assert_eq!(challenges.spend(&changed, || now), Err(ChallengeError::Unknown));
        }
        let restarted = Challenges::new(LIFETIME);
        assert_eq!(restarted.spend(&challenge, || now), Err(ChallengeError::Unknown));

        let (last, late) = (now + LIFETIME, now + LIFETIME + Duration::from_millis(1));
        assert_eq!(challenges.spend(&challenge, || now), Ok(()));
        assert_eq!(challenges.spend(&challenge, || last), Err(ChallengeError::Used));
        assert_eq!(challenges.spend(&challenges.issue(now), || last), Ok(()));
        assert_eq!(challenges.spend(&challenges.issue(now), || late), Err(ChallengeError::Expired));
    }

    #[test]
    fn memory_is_bounded_and_comes_back() {
        let (challenges, now) = (Challenges::new(LIFETIME), Instant::now());
        let spend = |time| challenges.spend(&challenges.issue(time), || time);
        (0..MAX_SPENT).for_each(|_| spend(now).unwrap());
        assert_eq!(spend(now), Err(ChallengeError::Busy));
        assert_eq!(spend(now + 2 * LIFETIME), Ok(()));
        assert_eq!(challenges.spent.lock().unwrap().len(), 1);
    }
}
