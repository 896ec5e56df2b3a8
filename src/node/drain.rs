//! Knows when a node that has been told to stop has nothing left to finish.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use crate::Error;

/// A session that makes no call for this long is not waited for.
const QUIET: Duration = Duration::from_secs(1);
const STEP: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Drain {
    has_begun: AtomicBool,
    /// Each request has a clone until its response is written.
    under_way: Arc<()>,
    relayed: AtomicU64,
}

impl Drain {
    /// The node is busy for as long as this is kept.
    pub fn hold(&self) -> Arc<()> {
        self.under_way.clone()
    }

    /// Tells it that a monitor has answered a caller, who may have more to ask.
    pub fn note_answer(&self) {
        self.relayed.fetch_add(1, SeqCst);
    }

    /// Refuses what would be new work.
    pub fn admit(&self) -> Result<(), Error> {
        let why = "the node is shutting down, and has not run the request";
        if self.has_begun.load(SeqCst) { Err(Error::Unavailable(why.into())) } else { Ok(()) }
    }

    /// Says whether the node has fallen quiet within `limit`.
    pub fn run(&self, limit: Duration) -> bool {
        self.has_begun.store(true, SeqCst);
        let (start, mut last) = (Instant::now(), (self.relayed.load(SeqCst), Instant::now()));
        loop {
            let (is_idle, relayed) =
                (Arc::strong_count(&self.under_way) == 1, self.relayed.load(SeqCst));
            if relayed != last.0 {
                last = (relayed, Instant::now());
            } else if is_idle && last.1.elapsed() >= QUIET {
                return true;
            }
            if start.elapsed() >= limit {
                return is_idle;
            }
            thread::sleep(STEP);
        }
    }
}
