//! The baseline of HACHER's study: a VM for each function, placed by a central scheduler.
//!
//! A call takes a slot of a node that has its function cached. Failing that it takes any slot and
//! boots a VM, and failing that it waits in the one queue.

use std::collections::VecDeque;
use std::time::Duration;

use rand::RngExt;

use crate::Random;
use crate::agenda::Agenda;
use crate::costs::Samples;
use crate::slots::Slots;
use crate::trace::Trace;

#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    pub nodes: usize,
    pub slots: usize,
    /// How many functions a node keeps warm.
    pub cache: usize,
    pub boot: Duration,
    /// What every call costs.
    pub call: &'a Samples,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival(usize),
    Booted { call: usize, node: usize },
    End { node: usize, call: usize },
}

/// Each call's delay: the time until its answer, less its run time.
pub fn simulate(trace: &Trace, cluster: Cluster, random: &mut Random) -> Vec<Duration> {
    let (mut agenda, mut slots) = (Agenda::new(&trace.calls), Slots::new(cluster.nodes));
    let mut caches = Caches {
        size: cluster.cache,
        functions: vec![VecDeque::new(); cluster.nodes],
        holders: vec![Vec::new(); trace.provider_of.len()],
    };
    let (mut queue, mut delays) = (VecDeque::new(), vec![Duration::ZERO; trace.calls.len()]);
    while let Some((now, event)) = agenda.next(Event::Arrival) {
        match event {
            Event::Arrival(call) => queue.push_back(call),
            Event::Booted { call, node } => caches.touch(node, trace.calls[call].function),
            Event::End { node, .. } => slots.free(node),
        }
        let has_room = |node: &usize| slots.calls(*node) < cluster.slots;
        let Some(call) = queue.pop_front_if(|_| has_room(&slots.least_busy())) else { continue };
        let made = trace.calls[call];
        // From a random one on, so that the first holder is not filled before the others.
        let holders = &caches.holders[made.function];
        let (before, after) = holders.split_at(random.random_range(0..holders.len().max(1)));
        let (node, start) = if let Some(node) = after.iter().chain(before).copied().find(has_room) {
            caches.touch(node, made.function);
            (node, now + cluster.call.pick(random))
        } else {
            let node = slots.least_busy();
            agenda.add(now + cluster.boot, Event::Booted { call, node });
            (node, now + cluster.boot + cluster.call.pick(random))
        };
        slots.fill(node);
        agenda.add(start + made.run_time, Event::End { call, node });
        delays[call] = start - made.arrival;
    }
    delays
}

struct Caches {
    size: usize,
    /// For each node, with the one that was used last at the back.
    functions: Vec<VecDeque<usize>>,
    /// For each function, the nodes that have it.
    holders: Vec<Vec<usize>>,
}

impl Caches {
    fn touch(&mut self, node: usize, function: usize) {
        let cache = &mut self.functions[node];
        match cache.iter().rposition(|it| *it == function) {
            Some(place) => drop(cache.remove(place)),
            None => self.holders[function].push(node),
        }
        cache.push_back(function);
        if cache.len() > self.size
            && let Some(evicted) = cache.pop_front()
        {
            self.holders[evicted].retain(|holder| *holder != node);
        }
    }
}
