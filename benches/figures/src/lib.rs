//! The benchmarks' percentiles, tables and plots.

mod figure;
mod plot;

use std::time::Duration;

pub use figure::{Basis, Figure, Row};
pub use plot::{Curve, Mark, draw, draw_curves, draw_logarithmic};

/// In milliseconds, by nearest rank. There has to be a sample.
pub fn percentile(samples: &mut [Duration], percent: usize) -> f64 {
    let rank = (samples.len() * percent).div_ceil(100) - 1;
    samples.select_nth_unstable(rank).1.as_nanos() as f64 / 1e6
}
