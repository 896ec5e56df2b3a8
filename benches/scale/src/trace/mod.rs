//! The calls that are simulated.

pub mod azure;
pub mod synthetic;

use std::time::Duration;

/// How long HACHER's trace is.
pub const SPAN: Duration = Duration::from_secs(30 * 60);
/// How many functions it has.
pub const FUNCTIONS: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub function: usize,
    pub arrival: Duration,
    /// What the function itself takes, on a core of its own.
    pub run_time: Duration,
}

#[derive(Debug, PartialEq)]
pub struct Trace {
    /// For each function, its application. Each application is taken to be a provider.
    pub provider_of: Vec<usize>,
    /// In order of arrival.
    pub calls: Vec<Call>,
}

impl Trace {
    pub fn new(provider_of: Vec<usize>, mut calls: Vec<Call>) -> Self {
        calls.sort_by_key(|call| call.arrival);
        Self { provider_of, calls }
    }

    pub fn providers(&self) -> usize {
        self.provider_of.iter().max().map_or(0, |last| last + 1)
    }

    /// How many cores its functions keep busy, on average.
    pub fn cores(&self) -> f64 {
        self.calls.iter().map(|call| call.run_time).sum::<Duration>().div_duration_f64(SPAN)
    }
}
