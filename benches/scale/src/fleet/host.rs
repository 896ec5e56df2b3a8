//! A node's cores, which all calls that have a vCPU share evenly.
//!
//! All of them advance at one speed, so one count of progress serves for all, and a call ends when
//! that count reaches the mark that it was given at its start.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

#[derive(Clone)]
pub struct Host {
    cores: u32,
    /// Each call's mark and index.
    running: BinaryHeap<Reverse<(Duration, usize)>>,
    progress: Duration,
    updated: Duration,
}

impl Host {
    pub fn new(cores: u32) -> Self {
        let (progress, updated) = Default::default();
        Self { cores, running: BinaryHeap::new(), progress, updated }
    }

    pub fn start(&mut self, now: Duration, call: usize, work: Duration) {
        self.advance(now);
        self.running.push(Reverse((self.progress + work, call)));
    }

    /// When the next call ends, unless another starts first.
    pub fn next_end(&self) -> Option<Duration> {
        let Reverse((mark, _)) = self.running.peek()?;
        let left = mark.saturating_sub(self.progress);
        Some(self.updated + self.crowd().map_or(left, |crowd| left * crowd / self.cores))
    }

    /// Ends that call, and gives its index.
    pub fn end(&mut self, now: Duration) -> usize {
        self.advance(now);
        self.running.pop().expect("an end is scheduled only while a call runs").0.1
    }

    fn advance(&mut self, now: Duration) {
        let time = now - self.updated;
        self.progress += self.crowd().map_or(time, |crowd| time * self.cores / crowd);
        self.updated = now;
    }

    /// How many calls run, if they are more than the cores.
    fn crowd(&self) -> Option<u32> {
        Some(self.running.len() as u32).filter(|count| *count > self.cores)
    }
}
