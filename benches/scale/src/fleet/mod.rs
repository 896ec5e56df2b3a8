//! Hushfire's nodes behind a round-robin balancer. Each runs a VM for every provider of its fleet.

mod host;
pub mod plan;
mod vm;

use std::time::Duration;

use self::host::Host;
use self::vm::Vm;
use crate::Random;
use crate::agenda::Agenda;
use crate::costs::CallCosts;
use crate::trace::{Call, Trace};

/// The delay of a call that a node refuses. Its caller's further tries are not simulated.
pub const REFUSED: Duration = Duration::MAX;
/// The default of `--queue`.
const QUEUE: usize = 256;
/// How long a call may wait in it.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    pub nodes: usize,
    /// Each node's.
    pub cores: u32,
    /// Each VM's.
    pub vcpus: usize,
    pub costs: &'a CallCosts,
}

#[derive(Default)]
pub struct Outcome {
    /// For each call of the trace, the time until its answer, less its run time.
    pub delays: Vec<Duration>,
    pub vms: usize,
    /// How many times a node has loaded a function.
    pub templates: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival(usize),
    End { node: usize },
    Impatience { call: usize, node: usize },
}

pub fn simulate(trace: &Trace, cluster: Cluster, random: &mut Random) -> Outcome {
    let mut outcome = Outcome { delays: vec![REFUSED; trace.calls.len()], ..Outcome::default() };
    for share in plan::divide(trace, cluster.nodes) {
        let mut vms = vec![Vec::new(); trace.providers()];
        share.providers.iter().for_each(|it| vms[*it] = vec![Vm::default(); share.nodes]);
        let is_ours = |(_, call): &(_, Call)| !vms[trace.provider_of[call.function]].is_empty();
        let (places, calls): (Vec<_>, Vec<_>) =
            trace.calls.iter().copied().enumerate().filter(is_ours).unzip();
        let mut fleet = Fleet {
            cluster,
            calls: &calls,
            provider_of: &trace.provider_of,
            agenda: Agenda::new(&calls),
            hosts: vec![Host::new(cluster.cores); share.nodes],
            vms,
            random,
        };
        fleet.run(|call, delay| outcome.delays[places[call]] = delay);
        outcome.vms += share.providers.len() * share.nodes;
        outcome.templates += fleet.vms.iter().flatten().map(Vm::templates).sum::<usize>();
    }
    outcome
}

struct Fleet<'a> {
    cluster: Cluster<'a>,
    calls: &'a [Call],
    provider_of: &'a [usize],
    agenda: Agenda<'a, Event>,
    hosts: Vec<Host>,
    /// By provider, and then by node.
    vms: Vec<Vec<Vm>>,
    random: &'a mut Random,
}

impl Fleet<'_> {
    fn run(&mut self, mut answer: impl FnMut(usize, Duration)) {
        while let Some((now, event)) = self.agenda.next(Event::Arrival) {
            match event {
                Event::Arrival(call) => self.arrive(now, call),
                Event::End { node } => {
                    let call = self.on_host(node, |host| host.end(now));
                    let Call { function, arrival, run_time } = self.calls[call];
                    answer(call, (now - arrival).saturating_sub(run_time));
                    self.vm(call, node).end(now, function);
                    if let Some(next) = self.vm(call, node).queue.pop_front() {
                        self.start(now, next, node);
                    }
                }
                Event::Impatience { call, node } => {
                    self.vm(call, node).queue.pop_front_if(|first| *first == call);
                }
            }
        }
    }

    fn arrive(&mut self, now: Duration, call: usize) {
        let (node, vcpus) = (call % self.hosts.len(), self.cluster.vcpus);
        let vm = self.vm(call, node);
        if vm.running < vcpus {
            self.start(now, call, node);
        } else if vm.queue.len() < QUEUE {
            vm.queue.push_back(call);
            self.agenda.add(now + PATIENCE, Event::Impatience { call, node });
        }
    }

    fn start(&mut self, now: Duration, call: usize, node: usize) {
        let Call { function, run_time, .. } = self.calls[call];
        let vm = &mut self.vms[self.provider_of[function]][node];
        let cost = vm.start(now, function, self.cluster.costs, self.random);
        self.on_host(node, |host| host.start(now, call, cost + run_time));
    }

    /// Changes what a host runs, which moves its next end.
    fn on_host<T>(&mut self, node: usize, change: impl FnOnce(&mut Host) -> T) -> T {
        let host = &mut self.hosts[node];
        host.next_end().inspect(|time| self.agenda.cancel(*time, Event::End { node }));
        let result = change(host);
        host.next_end().inspect(|time| self.agenda.add(*time, Event::End { node }));
        result
    }

    fn vm(&mut self, call: usize, node: usize) -> &mut Vm {
        &mut self.vms[self.provider_of[self.calls[call].function]][node]
    }
}
