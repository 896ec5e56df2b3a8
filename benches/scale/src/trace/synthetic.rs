//! Makes up a trace of the size that HACHER's paper states.
//!
//! The sizes of applications and the spread of run times are fitted to the half hours of Azure's
//! trace of 2021. Arrivals are Poisson, so it has none of that trace's bursts.

use std::time::Duration;

use rand::RngExt;
use rand_distr::{Exp1, StandardNormal};

use super::{Call, FUNCTIONS, SPAN, Trace};
use crate::Random;

const CALLS: f64 = 4.1e6;
const FUNCTIONS_PER_APPLICATION: f64 = 2.3;
/// The standard deviation of the logarithm of a function's count of calls. It gives 99.6% of
/// calls to the top 18.6%, as was reported of Azure's applications in 2019.
const POPULARITY_SPREAD: f64 = 3.5;
/// The mean and the standard deviation of the logarithm of a function's mean run time, in seconds.
const RUN_TIME: (f64, f64) = (-0.27, 2.75);
const MAX_MEAN_RUN_TIME: f64 = 60.0;
/// A popular function is shortened to need no more, or the paper's 100 nodes would be too few.
const MAX_CORES: f64 = 10.0;

pub fn generate(random: &mut Random) -> Trace {
    let popularity: Vec<_> =
        (0..FUNCTIONS).map(|_| log_normal((0.0, POPULARITY_SPREAD), random)).collect();
    let (total, span) = (popularity.iter().sum::<f64>(), SPAN.as_secs_f64());
    let (mut provider, mut provider_of, mut calls) = (0, Vec::new(), Vec::new());
    for (function, share) in popularity.into_iter().enumerate() {
        provider_of.push(provider);
        provider += usize::from(random.random_bool(FUNCTIONS_PER_APPLICATION.recip()));
        let count = (CALLS * share / total).round().max(1.0);
        let mean =
            log_normal(RUN_TIME, random).min(MAX_MEAN_RUN_TIME).min(MAX_CORES * span / count);
        calls.extend((0..count as usize).map(|_| Call {
            function,
            arrival: SPAN.mul_f64(random.random()),
            run_time: exponential(mean, random),
        }));
    }
    Trace::new(provider_of, calls)
}

pub fn exponential(mean_seconds: f64, random: &mut Random) -> Duration {
    Duration::from_secs_f64(mean_seconds * random.sample::<f64, _>(Exp1))
}

fn log_normal((mean, deviation): (f64, f64), random: &mut Random) -> f64 {
    (mean + deviation * random.sample::<f64, _>(StandardNormal)).exp()
}
