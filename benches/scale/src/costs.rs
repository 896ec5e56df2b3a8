//! What `measure.py` has measured on a real cluster, with SEV-SNP simulated.

use std::time::Duration;

use rand::seq::IndexedRandom;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::Random;

#[derive(Deserialize)]
pub struct Costs {
    pub call_ms: CallCosts,
    pub cpu_ms: CpuCosts,
    pub bytes: Sizes,
}

/// The whole time of a call that does nothing, as its caller sees it.
#[derive(Deserialize)]
pub struct CallCosts {
    /// The first call that a VM gets. Its caller attests the monitor too.
    pub first_in_vm: Samples,
    /// Any other that has to load its function.
    pub first_of_function: Samples,
    /// One that finds no spare trustlet.
    pub forked: Samples,
    /// One that finds one.
    pub reset: Samples,
}

#[derive(Deserialize)]
pub struct CpuCosts {
    pub balancer_call: f64,
    pub broker_poll: f64,
    pub broker_key: f64,
    pub registry_zygote: f64,
    pub registry_deployment: f64,
}

#[derive(Deserialize)]
pub struct Sizes {
    pub zygote: f64,
    /// The resident memory of a VM that has had no call, and what each loaded function adds.
    pub vm: f64,
    pub function: f64,
}

/// Times that are equally likely. There is at least one.
pub struct Samples(pub Vec<Duration>);

impl Samples {
    pub fn pick(&self, random: &mut Random) -> Duration {
        *self.0.choose(random).expect("there is a sample")
    }
}

impl<'de> Deserialize<'de> for Samples {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = |ms: f64| Duration::try_from_secs_f64(ms / 1e3).map_err(D::Error::custom);
        let times = Vec::deserialize(deserializer)?.into_iter().map(time);
        let times = times.collect::<Result<Vec<_>, _>>()?;
        if times.is_empty() {
            Err(D::Error::custom("a cost has no samples"))
        } else {
            Ok(Self(times))
        }
    }
}
