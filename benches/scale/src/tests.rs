//! Both simulators, against queueing formulas and against cases that can be worked out on paper.

use std::time::Duration;

use rand::SeedableRng;

use crate::costs::{CallCosts, Samples};
use crate::fleet::{self, REFUSED, plan};
use crate::trace::synthetic::exponential;
use crate::trace::{Call, Trace};
use crate::{Random, vm_per_function};

fn random() -> Random {
    Random::seed_from_u64(1)
}

fn exactly(milliseconds: u64) -> Samples {
    Samples(vec![Duration::from_millis(milliseconds)])
}

/// Of one provider. Each call is a function, and its arrival and run time in seconds.
fn trace(calls: &[(usize, u64, u64)]) -> Trace {
    let calls = calls.iter().map(|&(function, arrival, run_time)| Call {
        function,
        arrival: Duration::from_secs(arrival),
        run_time: Duration::from_secs(run_time),
    });
    Trace::new(vec![0; 3], calls.collect())
}

fn poisson(rate: f64, run_time: fn(&mut Random) -> Duration) -> Trace {
    let (mut random, mut arrival) = (random(), Duration::ZERO);
    let calls = (0..1_000_000).map(|_| {
        arrival += exponential(rate.recip(), &mut random);
        Call { function: 0, arrival, run_time: run_time(&mut random) }
    });
    Trace::new(vec![0], calls.collect())
}

fn ours(trace: &Trace, (nodes, cores, vcpus): (usize, u32, usize), ms: [u64; 4]) -> Vec<Duration> {
    let [first_in_vm, first_of_function, forked, reset] = ms.map(exactly);
    let costs = &CallCosts { first_in_vm, first_of_function, forked, reset };
    fleet::simulate(trace, fleet::Cluster { nodes, cores, vcpus, costs }, &mut random()).delays
}

fn baseline(
    trace: &Trace,
    (nodes, slots, cache): (usize, usize, usize),
    boot: u64,
) -> Vec<Duration> {
    let (boot, call) = (Duration::from_secs(boot), &exactly(0));
    let cluster = vm_per_function::Cluster { nodes, slots, cache, boot, call };
    vm_per_function::simulate(trace, cluster, &mut random())
}

fn assert_mean(delays: &[Duration], seconds: f64) {
    let mean = delays.iter().sum::<Duration>().as_secs_f64() / delays.len() as f64;
    assert!((mean / seconds - 1.0).abs() < 0.03, "{mean} is not near {seconds}");
}

#[test]
fn calls_wait_as_erlangs_formula_says() {
    // With four servers and a load of two, a call waits with probability 4/23, for half a second.
    let trace = poisson(2.0, |random| exponential(1.0, random));
    assert_mean(&ours(&trace, (1, 4, 4), [0; 4]), 2.0 / 23.0);
    assert_mean(&baseline(&trace, (2, 2, 1), 0), 2.0 / 23.0);
}

#[test]
fn a_queue_and_a_shared_core_each_have_their_own_formula() {
    // At a load of a half, the delay is half a run time in order, and a whole one with sharing.
    let trace = poisson(0.5, |_| Duration::from_secs(1));
    assert_mean(&ours(&trace, (1, 1, 1), [0; 4]), 0.5);
    assert_mean(&ours(&trace, (1, 1, 1000), [0; 4]), 1.0);
}

#[test]
fn a_call_pays_for_what_its_vm_lacks() {
    // The third waits for the second's template. The last comes after a reclaim.
    let calls = trace(&[(0, 0, 1), (1, 5, 1), (1, 5, 1), (0, 10, 1), (0, 100, 1)]);
    let expected = [50, 20, 25, 1, 5].map(Duration::from_millis);
    assert_eq!(ours(&calls, (1, 8, 8), [50, 20, 5, 1]), expected);
}

#[test]
fn the_balancer_takes_nodes_in_turn_even_if_one_is_busy() {
    let calls = trace(&[(0, 0, 50), (0, 1, 1), (0, 3, 1), (0, 5, 1), (0, 7, 1)]);
    let expected = [50, 50, 50, 45_051, 1].map(Duration::from_millis);
    assert_eq!(ours(&calls, (3, 1, 1), [50, 20, 5, 1]), expected);
}

#[test]
fn a_queue_is_bounded_in_length_and_in_time() {
    let served = |calls: &[_]| {
        ours(&trace(calls), (1, 1, 1), [1; 4]).iter().filter(|it| **it != REFUSED).count()
    };
    assert_eq!(served(&[(0, 0, 0); 300]), 1 + 256);
    assert_eq!(served(&[(0, 0, 25); 10]), 3);
}

#[test]
fn the_baseline_boots_again_what_was_used_longest_ago() {
    let calls = trace(&[(0, 0, 1), (1, 10, 1), (0, 20, 1), (2, 30, 1), (0, 40, 1), (1, 50, 1)]);
    assert_eq!(baseline(&calls, (1, 1, 2), 8), [8, 8, 0, 8, 0, 8].map(Duration::from_secs));
}

#[test]
fn fleets_keep_to_the_limit_and_get_nodes_by_their_work() {
    let mut calls = trace(&[(0, 0, 90), (1, 0, 10)]);
    calls.provider_of = (0..300).collect();
    let fleets = plan::divide(&calls, 100);
    let shapes: Vec<_> = fleets.iter().map(|it| (it.providers.len(), it.nodes)).collect();
    assert_eq!(shapes, [(44, 90), (256, 10)]);
}
