//! What is going to happen, in order.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::trace::Call;

/// Merges the arrivals of calls with the events that they cause.
pub struct Agenda<'a, Event> {
    calls: &'a [Call],
    arrived: usize,
    events: BTreeSet<(Duration, Event)>,
}

impl<'a, Event: Ord> Agenda<'a, Event> {
    pub fn new(calls: &'a [Call]) -> Self {
        Self { calls, arrived: 0, events: BTreeSet::new() }
    }

    pub fn add(&mut self, time: Duration, event: Event) {
        self.events.insert((time, event));
    }

    pub fn cancel(&mut self, time: Duration, event: Event) {
        self.events.remove(&(time, event));
    }

    /// The next event and its time. `arrival` makes one of a call's index.
    pub fn next(&mut self, arrival: fn(usize) -> Event) -> Option<(Duration, Event)> {
        match self.calls.get(self.arrived) {
            Some(call) if self.events.first().is_none_or(|(time, _)| call.arrival < *time) => {
                self.arrived += 1;
                Some((call.arrival, arrival(self.arrived - 1)))
            }
            _ => self.events.pop_first(),
        }
    }
}
