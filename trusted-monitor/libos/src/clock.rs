//! Time, in nanoseconds: what the step states, plus what the time-stamp counter has counted since.

use hushfire_protocol::trustlet::{Step, StepKind};

#[derive(Default)]
pub struct Clock {
    khz: u64,
    start_ticks: u64,
    start_unix: u64,
    start_monotonic: u64,
    /// Time in this step. It never falls, whatever the host does to the counter.
    elapsed: u64,
    /// The part of the monotonic time in which no thread ran.
    idle: u64,
}

impl Clock {
    pub fn begin(&mut self, step: &Step, ticks: u64) {
        // A function's caches and rate limits must see the time between its calls go by.
        let gap = match step.kind {
            StepKind::Call | StepKind::RawCall | StepKind::ChainCall => {
                step.unix_nanos.saturating_sub(self.unix())
            }
            StepKind::Start | StepKind::Load => 0,
        };
        *self = Self {
            khz: step.tsc_khz,
            start_ticks: ticks,
            start_unix: step.unix_nanos,
            start_monotonic: self.monotonic().saturating_add(gap),
            elapsed: 0,
            idle: self.idle.saturating_add(gap),
        };
    }

    pub fn advance(&mut self, ticks: u64) {
        let counted = u128::from(ticks.saturating_sub(self.start_ticks));
        let nanos = (counted * 1_000_000).checked_div(self.khz.into()).unwrap_or(0);
        self.elapsed = self.elapsed.max(nanos.try_into().unwrap_or(u64::MAX));
    }

    /// As [`Clock::advance`], over a time in which no thread ran.
    pub fn advance_idly(&mut self, ticks: u64) {
        let before = self.elapsed;
        self.advance(ticks);
        self.idle = self.idle.saturating_add(self.elapsed - before);
    }

    pub fn unix(&self) -> u64 {
        self.start_unix.saturating_add(self.elapsed)
    }

    pub fn monotonic(&self) -> u64 {
        self.start_monotonic.saturating_add(self.elapsed)
    }

    pub fn processor(&self) -> u64 {
        self.monotonic().saturating_sub(self.idle)
    }
}
