//! The CPU time of the thread that runs a vCPU, the guest's included.

use std::mem;
use std::time::Duration;

use crate::metrics::Counter;

/// Counts this thread's CPU time in the metrics, until it is dropped.
pub struct Meter {
    counter: Counter,
    last: Duration,
}

impl Meter {
    pub fn start(counter: Counter) -> Self {
        Self { counter, last: now() }
    }

    /// The time since the last lap.
    pub fn lap(&mut self) -> Duration {
        let before = mem::replace(&mut self.last, now());
        self.counter.add((self.last.as_micros() - before.as_micros()) as u64);
        self.last - before
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.lap();
    }
}

pub fn now() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: The call writes only `time`. Every thread has this clock, so it does not fail.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
