//! The tenants' threads that wait for a vCPU. The tenant that has held one least goes first.
//!
//! The host may keep any of them from running, for as long as it likes. So none is handed a vCPU: it
//! is called, and takes one when it comes. If it does not come soon, the next is called too.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread::Thread;
use std::time::{Duration, Instant};

use super::exchange::SLICE;

/// How long a vCPU is kept for a thread that has been called.
pub const PATIENCE: Duration = Duration::from_millis(2);

/// One tenant's use of the vCPUs.
#[derive(Default)]
pub struct Usage {
    /// For how many nanoseconds it has held them, whether or not it could run.
    held: AtomicU64,
    /// How many of its threads have a vCPU, or are taking or leaving one.
    pub active: AtomicUsize,
}

impl Usage {
    pub fn add(&self, time: Duration) {
        self.held.fetch_add(time.as_nanos() as u64, Relaxed);
    }
}

/// A place in the line: by usage, and then by arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(u64, u64);

#[derive(Default)]
pub struct Line {
    waiting: BTreeMap<Place, Thread>,
    called: Vec<(Place, Thread, Instant)>,
    arrivals: u64,
    /// The highest usage that has come to the front.
    front: u64,
}

impl Line {
    /// Time that a tenant has not used is not saved up, beyond what puts it ahead of the busy ones.
    pub fn place_for(&mut self, usage: &Usage) -> Place {
        let least = self.front.saturating_sub(SLICE.as_nanos() as u64);
        self.arrivals += 1;
        Place(usage.held.fetch_max(least, Relaxed).max(least), self.arrivals)
    }

    pub fn join(&mut self, place: Place, thread: Thread) {
        self.waiting.insert(place, thread);
    }

    /// Takes the thread at `place` out of the line, and says whether one of `vacancies` is for it.
    pub fn admit(&mut self, place: Place, vacancies: usize) -> bool {
        self.waiting.remove(&place);
        let was_called = self.called.extract_if(.., |it| it.0 == place).count() > 0;
        let kept =
            if was_called { 0 } else { self.called.len() + self.waiting.range(..place).count() };
        if vacancies > kept {
            self.front = self.front.max(place.0);
        }
        vacancies > kept
    }

    /// The threads to wake: one for each vacancy that nobody has been called to, and those whose
    /// call has lapsed, in case their caller was stopped before it could wake them.
    pub fn call(&mut self, vacancies: usize, now: Instant) -> Vec<Thread> {
        let lapsed = self.called.extract_if(.., |it| now - it.2 >= PATIENCE);
        let mut threads: Vec<_> = lapsed.map(|it| it.1).collect();
        while self.called.len() < vacancies
            && let Some((place, thread)) = self.waiting.pop_first()
        {
            threads.push(thread.clone());
            self.called.push((place, thread, now));
        }
        threads
    }

    /// How many have not been called.
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.called.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn join(line: &mut Line, usage: &Usage) -> Place {
        let place = line.place_for(usage);
        line.join(place, thread::current());
        place
    }

    #[test]
    fn the_least_served_goes_first_and_idleness_is_not_saved_up() {
        let (mut line, [busy, idle]) = (Line::default(), [(); 2].map(|()| Usage::default()));
        busy.add(1000 * SLICE);
        let first = line.place_for(&busy);
        assert!(line.admit(first, 1));

        let (of_busy, of_idle) = (join(&mut line, &busy), join(&mut line, &idle));
        assert_eq!(line.call(1, Instant::now()).len(), 1);
        assert!(!line.admit(of_busy, 1) && line.admit(of_idle, 1));
        idle.add(2 * SLICE);
        assert!(line.place_for(&busy) < line.place_for(&idle));
    }

    #[test]
    fn a_thread_that_does_not_come_loses_its_vcpu_to_the_next() {
        let (mut line, usage, now) = (Line::default(), Usage::default(), Instant::now());
        let (frozen, next) = (join(&mut line, &usage), join(&mut line, &usage));
        assert_eq!((line.call(1, now).len(), line.waiting()), (1, 1));
        assert!(line.call(1, now + PATIENCE / 2).is_empty());
        assert_eq!((line.call(1, now + PATIENCE).len(), line.waiting()), (2, 0));
        assert!(!line.admit(frozen, 1) && line.admit(next, 1));
        assert!(line.is_empty());
    }
}
