//! The entropy device (section 5.4), which hands on the host kernel's random bytes.

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_ids::VIRTIO_ID_RNG;

use crate::counts::Count;
use crate::device::{Device, Fault, Identity, Turn};
use crate::queue::{Chain, Queue};
use crate::rate_limiter::{RateLimiter, RateLimiterConfig};

/// A device may fill less than it is given.
const MAX_BYTES_A_REQUEST: usize = 64 << 10;

/// The body of `PUT /entropy`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct EntropyConfig {
    /// Limits the guest's requests.
    #[serde(serialize_with = "RateLimiterConfig::serialize_in_force")]
    pub rate_limiter: Option<RateLimiterConfig>,
}

/// A source of random bytes.
pub struct Entropy {
    limiter: RateLimiter,
    chain: Chain,
}

impl Entropy {
    /// The device that `config` describes.
    pub fn new(config: &EntropyConfig) -> Self {
        Self { limiter: RateLimiter::new(config.rate_limiter), chain: Chain::default() }
    }
}

impl Device for Entropy {
    fn identity(&self) -> Identity {
        let name = "entropy device".to_owned();
        Identity { name, kind: VIRTIO_ID_RNG, features: 0, queue_count: 1, source: None }
    }

    fn serve(&mut self, queues: &mut [Queue], turn: &mut Turn) -> Result<(), Fault> {
        while self.limiter.admits(turn, Count::Throttles) && queues[0].pop(&mut self.chain)? {
            let first = self.chain.writable.parts().first().ok_or(Fault::ShortBuffer)?;
            let len = first.iov_len.min(MAX_BYTES_A_REQUEST);
            // SAFETY: The kernel writes only within the part, which is guest memory.
            let filled = unsafe { libc::getrandom(first.iov_base, len, 0) };
            let filled = usize::try_from(filled).map_err(|_| std::io::Error::last_os_error())?;
            self.limiter.charge(filled);
            turn.counts.transfer(Count::ToGuest, Count::BytesToGuest, filled);
            queues[0].complete(self.chain.head, filled)?;
        }
        Ok(())
    }

    fn limiters(&mut self) -> Vec<&mut RateLimiter> {
        vec![&mut self.limiter]
    }
}
