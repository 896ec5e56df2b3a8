//! What an operator does with more providers than a node can hold: run several fleets, and have
//! the balancer tell them apart by the deployment's hash in the path.

use std::cmp::Reverse;
use std::time::Duration;

use crate::trace::Trace;

/// The most that a node holds.
pub const MAX_PROVIDERS: usize = 256;

#[derive(Clone, Default)]
pub struct Share {
    pub providers: Vec<usize>,
    pub nodes: usize,
    /// The run time of all its calls.
    work: Duration,
}

/// Makes as few fleets as can be, evens out their work, and gives each nodes in proportion to it.
pub fn divide(trace: &Trace, nodes: usize) -> Vec<Share> {
    let mut providers: Vec<_> = (0..trace.providers()).map(|it| (it, Duration::ZERO)).collect();
    for call in &trace.calls {
        providers[trace.provider_of[call.function]].1 += call.run_time;
    }
    providers.sort_by_key(|(_, work)| Reverse(*work));

    let first = Share { nodes: 1, ..Share::default() };
    let mut fleets = vec![first; providers.len().div_ceil(MAX_PROVIDERS)];
    for (provider, work) in providers {
        let open = fleets.iter_mut().filter(|it| it.providers.len() < MAX_PROVIDERS);
        let fleet = open.min_by_key(|it| it.work).expect("there are enough fleets");
        fleet.providers.push(provider);
        fleet.work += work;
    }
    for _ in fleets.len()..nodes {
        let busiest = fleets.iter_mut().max_by_key(|it| it.work / it.nodes as u32);
        busiest.expect("a trace has a provider").nodes += 1;
    }
    fleets
}
