//! Times a request's phases for its [`Profile`]. Nothing else depends on it.

use core::mem;
use core::time::Duration;

use hushfire_protocol::trust::{Phase, Profile};

/// One vCPU's count since its last request began.
#[derive(Clone, Copy, Default)]
pub struct Stopwatch {
    pub(crate) profile: Profile,
    tsc_khz: u64,
    last: u64,
}

impl Stopwatch {
    pub(crate) fn start(ticks: u64, tsc_khz: u64) -> Self {
        Self { profile: Profile::default(), tsc_khz, last: ticks }
    }

    /// Counts the time since the last lap for `phase`. The host chooses both numbers at will.
    pub(crate) fn lap(&mut self, phase: Phase, ticks: u64) -> &mut Profile {
        let passed = ticks.saturating_sub(mem::replace(&mut self.last, ticks));
        let nanos = passed.saturating_mul(1_000_000) / self.tsc_khz.max(1);
        self.profile.add(phase, Duration::from_nanos(nanos));
        &mut self.profile
    }
}
