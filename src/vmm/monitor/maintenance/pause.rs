//! A migration's pause: new requests wait, and no session is in a call.

use std::time::{Duration, Instant};
use std::{io, thread};

use crate::monitor::workers::Workers;

/// The first attempt holds requests back for this long. Each doubles it, up to the second.
const SHORTEST: Duration = Duration::from_millis(5);
const LONGEST: Duration = Duration::from_secs(1);
/// Longer than a call may take by default, and less than the other VMM waits for a frame.
const PATIENCE: Duration = Duration::from_secs(90);

/// Requests go on when this is dropped.
pub struct Pause<'a> {
    workers: &'a Workers,
    pub since: Instant,
}

impl<'a> Pause<'a> {
    /// A slow call in a session cannot be moved, so other callers are let through while it runs.
    /// `held` is told how long each attempt that failed has kept them waiting.
    pub fn begin(workers: &'a Workers, mut held: impl FnMut(Duration)) -> io::Result<Self> {
        let (started, mut attempt) = (Instant::now(), SHORTEST);
        while started.elapsed() < PATIENCE {
            let pause = Self { workers, since: Instant::now() };
            if workers.hold(attempt) {
                return Ok(pause);
            }
            held(pause.since.elapsed());
            drop(pause);
            thread::sleep(attempt);
            attempt = LONGEST.min(2 * attempt);
        }
        Err(io::Error::other(format!("calls in sessions have not ended within {PATIENCE:?}")))
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.workers.release();
    }
}
