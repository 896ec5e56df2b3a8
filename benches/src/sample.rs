//! Taking samples of two things in turn, so that both meet the same noise.

use std::time::{Duration, Instant};

use anyhow::Result;
use hushfire_figures::percentile;

/// The median and the 99th percentile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub median: f64,
    pub p99: f64,
}

impl Summary {
    /// Of something that does not vary.
    pub fn exactly(value: usize) -> Self {
        Self { median: value as f64, p99: value as f64 }
    }

    pub fn geometric_mean(all: impl Iterator<Item = Self> + Clone) -> Self {
        let count = all.clone().count() as f64;
        let mean = |of: fn(Self) -> f64| all.clone().map(of).product::<f64>().powf(count.recip());
        Self { median: mean(|it| it.median), p99: mean(|it| it.p99) }
    }

    pub fn of(mut samples: Vec<Duration>) -> Self {
        Self { median: percentile(&mut samples, 50), p99: percentile(&mut samples, 99) }
    }
}

/// How many turns each side has, after one to warm up, and how many samples it takes in each.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub turns: usize,
    pub samples: usize,
}

impl Schedule {
    /// Summarises ours, and the peer if there is one.
    pub fn run(
        self,
        mut ours: impl FnMut() -> Result<Duration>,
        mut peer: Option<impl FnMut() -> Result<Duration>>,
    ) -> Result<(Summary, Option<Summary>)> {
        let (mut our_samples, mut peer_samples) = (Vec::new(), Vec::new());
        for _ in 0..=self.turns {
            for _ in 0..self.samples {
                our_samples.push(ours()?);
            }
            if let Some(peer) = &mut peer {
                for _ in 0..self.samples {
                    peer_samples.push(peer()?);
                }
            }
        }
        let summarise = |mut all: Vec<Duration>| Summary::of(all.split_off(self.samples));
        Ok((summarise(our_samples), peer.map(|_| summarise(peer_samples))))
    }
}

/// What `work` gives, and how long it took.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let summary = Summary::of((1..=200).rev().map(Duration::from_millis).collect());
        assert_eq!(summary, Summary { median: 100.0, p99: 198.0 });
    }

    #[test]
    fn sides_take_turns_and_the_first_is_dropped() {
        let count = Cell::new(0);
        let next = || Ok(Duration::from_millis(count.replace(count.get() + 1)));
        let (ours, peer) = Schedule { turns: 2, samples: 2 }.run(next, Some(next)).unwrap();
        assert_eq!(ours, Summary { median: 5.0, p99: 9.0 });
        assert_eq!(peer, Some(Summary { median: 7.0, p99: 11.0 }));
    }
}
