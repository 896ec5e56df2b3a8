//! The limits on open connections: one for the monitor's callers, and one for everyone else.
//!
//! Nothing tells the two apart before the first request. So a new connection takes whichever seat
//! is free, and moves when it asks for something. One that has used a `/monitor` route stays there.
//! A tenant's connections need no seat, since each tenant has a limit of its own.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

static OPERATORS: Row = Row::new(10);
static CALLERS: Row = Row::new(64);

/// How long to wait for threads that are about to leave their seats, before turning a client away.
const SETTLE: Duration = Duration::from_millis(50);
const ATTEMPTS: u32 = 50;

struct Row {
    size: usize,
    taken: AtomicUsize,
}

/// A place in a [`Row`], until it is dropped.
struct Place(&'static Row);

impl Row {
    const fn new(size: usize) -> Self {
        Self { size, taken: AtomicUsize::new(0) }
    }

    fn take(&'static self) -> Option<Place> {
        let one_more = |taken| (taken < self.size).then_some(taken + 1);
        self.taken.fetch_update(Relaxed, Relaxed, one_more).ok().map(|_| Place(self))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
    }
}

/// A connection's right to stay open.
pub struct Seat {
    place: Option<Place>,
    is_caller: bool,
}

impl Seat {
    pub fn find() -> Option<Self> {
        let place = patiently(|| OPERATORS.take().or_else(|| CALLERS.take()))?;
        Some(Self { place: Some(place), is_caller: false })
    }

    /// Moves to where a request belongs, and says whether there was room.
    pub fn suit(&mut self, is_for_monitor: bool) -> bool {
        self.is_caller |= is_for_monitor;
        let row = if self.is_caller { &CALLERS } else { &OPERATORS };
        if self.place.as_ref().is_none_or(|place| std::ptr::eq(place.0, row)) {
            return true;
        }
        // A caller that waited would do so in an operator's seat.
        let place = if self.is_caller { row.take() } else { patiently(|| row.take()) };
        place.map(|place| self.place = Some(place)).is_some()
    }

    /// Frees it for good, while the connection stays.
    pub fn leave(&mut self) {
        self.place = None;
    }
}

fn patiently(attempt: impl Fn() -> Option<Place>) -> Option<Place> {
    (0..ATTEMPTS).find_map(|_| {
        attempt().or_else(|| {
            thread::sleep(SETTLE / ATTEMPTS);
            None
        })
    })
}
