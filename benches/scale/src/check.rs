//! Predicts the calls that `replay.py` has made on a real cluster, and prints both.

use std::time::Duration;

use anyhow::{Result, ensure};
use hushfire_figures::{Basis, Figure};
use serde::Deserialize;

use crate::costs::{CallCosts, Samples};
use crate::fleet::{self, Cluster};
use crate::study::delay;
use crate::trace::{Call, Trace};
use crate::{Random, print};

/// Calls to the functions of one provider, on nodes that have had none.
#[derive(Deserialize)]
pub struct Replay {
    name: String,
    nodes: usize,
    vcpus: usize,
    /// Each has an item for each call.
    functions: Vec<u8>,
    arrivals_ms: Samples,
    run_times_ms: Samples,
    delays_ms: Samples,
}

pub fn run(replays: Vec<Replay>, costs: &CallCosts, random: &mut Random) -> Result<()> {
    let columns = ["Measured", "Predicted", "Error, %"];
    let mut figure =
        Figure::new(Basis::Simulated, "A call's delay on the cluster", "Load", &columns);
    for mut replay in replays {
        let mut predicted = replay.predict(costs, random);
        ensure!(predicted.len() == replay.delays_ms.0.len(), "a replay's lists differ in length");
        for rank in [50, 90, 99] {
            let [real, ours] = [&mut replay.delays_ms.0, &mut predicted].map(|it| delay(it, rank));
            figure.add(
                format!("{}, p{rank}", replay.name),
                [real, ours, 100.0 * (ours / real - 1.0)],
            );
        }
    }
    print(&figure.table())
}

impl Replay {
    fn predict(&self, costs: &CallCosts, random: &mut Random) -> Vec<Duration> {
        let times = self.arrivals_ms.0.iter().zip(&self.run_times_ms.0);
        let calls = self.functions.iter().zip(times).map(|(&function, (&arrival, &run_time))| {
            Call { function: function.into(), arrival, run_time }
        });
        let trace = Trace::new(vec![0; 1 << u8::BITS], calls.collect());
        // The functions sleep, so they do not compete for cores.
        let cluster = Cluster { nodes: self.nodes, cores: u32::MAX, vcpus: self.vcpus, costs };
        fleet::simulate(&trace, cluster, random).delays
    }
}
