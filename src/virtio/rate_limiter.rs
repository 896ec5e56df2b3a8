//! Token buckets that limit a device's bytes and requests.
//!
//! A request is admitted while each bucket holds a token, and may leave it in debt. So a request
//! that is larger than its bucket passes, and so does one whose size is known only afterwards.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize, Serializer};

use crate::counts::Count;
use crate::device::Turn;

/// Keeps every product below within 128 bits. It is 49 days.
const MAX_REFILL_MS: u64 = u32::MAX as u64;

/// A device's limits. An absent bucket limits nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct RateLimiterConfig {
    /// A token is a byte.
    pub bandwidth: Option<TokenBucketConfig>,
    /// A token is a request or a frame.
    pub ops: Option<TokenBucketConfig>,
}

/// One limit. If `size` or `refill_time` is zero, it limits nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct TokenBucketConfig {
    /// The tokens that it holds when full, as it is at first.
    pub size: u64,
    /// Further tokens, which are spent first and never come back.
    pub one_time_burst: Option<u64>,
    /// The milliseconds in which it gains `size` tokens.
    pub refill_time: u64,
}

impl TokenBucketConfig {
    fn limits(&self) -> bool {
        self.size > 0 && self.refill_time > 0
    }
}

impl RateLimiterConfig {
    /// Replaces the buckets of `config` that `update` has.
    pub(crate) fn merge(config: &mut Option<Self>, update: Option<Self>) {
        if let Some(Self { bandwidth, ops }) = update {
            let old = config.unwrap_or_default();
            *config = Some(Self { bandwidth: bandwidth.or(old.bandwidth), ops: ops.or(old.ops) });
        }
    }

    /// Writes a bucket or a limiter that limits nothing as null.
    pub(crate) fn serialize_in_force<S: Serializer>(
        config: &Option<Self>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let Self { bandwidth, ops } = config.unwrap_or_default();
        let [bandwidth, ops] = [bandwidth, ops].map(|it| it.filter(TokenBucketConfig::limits));
        bandwidth.or(ops).map(|_| Self { bandwidth, ops }).serialize(serializer)
    }
}

/// The level and the burst that are left in each of a limiter's buckets.
pub(crate) type SavedLimiter = [Option<(i128, u64)>; 2];

/// A device's buckets.
#[derive(Default)]
pub struct RateLimiter {
    bytes: Option<TokenBucket>,
    requests: Option<TokenBucket>,
}

impl RateLimiter {
    pub(crate) fn new(config: Option<RateLimiterConfig>) -> Self {
        let mut limiter = Self::default();
        limiter.update(config);
        limiter
    }

    /// Replaces the buckets that `update` has with full ones.
    pub(crate) fn update(&mut self, update: Option<RateLimiterConfig>) {
        let RateLimiterConfig { bandwidth, ops } = update.unwrap_or_default();
        for (bucket, config) in [(&mut self.bytes, bandwidth), (&mut self.requests, ops)] {
            if let Some(config @ TokenBucketConfig { size, one_time_burst, refill_time }) = config {
                *bucket = config
                    .limits()
                    .then(|| TokenBucket::new(size, refill_time, one_time_burst.unwrap_or(0)));
            }
        }
    }

    /// Whether a request may start. If not, the device gets a turn when one may.
    pub(crate) fn admits(&mut self, turn: &mut Turn, refusals: Count) -> bool {
        let buckets = self.bytes.iter_mut().chain(&mut self.requests);
        let until = buckets.filter_map(|bucket| bucket.empty_until(turn.now)).max();
        until.inspect(|&time| turn.wake_at(time)).inspect(|_| turn.counts.count(refusals)).is_none()
    }

    /// Pays for a request that was admitted.
    pub(crate) fn charge(&mut self, bytes: usize) {
        self.bytes.iter_mut().for_each(|bucket| bucket.take(bytes as u64));
        self.requests.iter_mut().for_each(|bucket| bucket.take(1));
    }

    pub(crate) fn save(&mut self) -> SavedLimiter {
        [&mut self.bytes, &mut self.requests].map(|bucket| {
            let bucket = bucket.as_mut()?;
            bucket.empty_until(Instant::now());
            Some((bucket.level, bucket.burst))
        })
    }

    pub(crate) fn restore(&mut self, saved: SavedLimiter) {
        for (bucket, saved) in [&mut self.bytes, &mut self.requests].into_iter().zip(saved) {
            if let (Some(bucket), Some((level, burst))) = (bucket, saved) {
                // No request can cause a deeper debt.
                let floor = -bucket.parts_a_token * i128::from(u64::MAX);
                (bucket.level, bucket.burst) = (level.max(floor), burst);
            }
        }
    }
}

/// Counts in parts of a token, chosen so that a nanosecond adds a whole number and none is lost.
pub(crate) struct TokenBucket {
    parts_a_token: i128,
    parts_a_nanosecond: i128,
    level: i128,
    burst: u64,
    filled_at: Instant,
}

impl TokenBucket {
    /// Neither `size` nor `refill_ms` may be zero.
    pub fn new(size: u64, refill_ms: u64, burst: u64) -> Self {
        let parts_a_token = i128::from(refill_ms.min(MAX_REFILL_MS)) * 1_000_000;
        let parts_a_nanosecond = i128::from(size);
        let level = parts_a_token * parts_a_nanosecond;
        Self { parts_a_token, parts_a_nanosecond, level, burst, filled_at: Instant::now() }
    }

    /// When there will be a token, unless there is one now.
    pub fn empty_until(&mut self, now: Instant) -> Option<Instant> {
        let elapsed = now.saturating_duration_since(self.filled_at).as_nanos() as i128;
        let level = self.level.saturating_add(elapsed.saturating_mul(self.parts_a_nanosecond));
        self.level = level.min(self.parts_a_token * self.parts_a_nanosecond);
        self.filled_at = self.filled_at.max(now);
        let lacking = self.parts_a_token - self.level;
        (self.burst == 0 && lacking > 0).then(|| {
            let wait = (lacking - 1) / self.parts_a_nanosecond + 1;
            now + Duration::from_nanos(wait.try_into().unwrap_or(u64::MAX))
        })
    }

    pub fn take(&mut self, tokens: u64) {
        let from_burst = tokens.min(self.burst);
        self.burst -= from_burst;
        self.level -= i128::from(tokens - from_burst) * self.parts_a_token;
    }
}
