//! The life of one VM. One thread runs all its vCPUs, so the host chooses every interleaving.

use std::time::{Duration, Instant};

use hushfire_protocol::layout::GHCB;
use hushfire_sev::{Rule, RunError};

use crate::callers::Callers;
use crate::cpu::{Cpu, Pause};
use crate::launch::{Images, Launched, lie_in_cpuid};
use crate::mailbox::Job;
use crate::network::Network;
use crate::scene::Scene;
use crate::tally::{Fault, Outcome, Tally};
use crate::trick::{Entry, Trick};
use crate::workload::Workload;

/// How long a vCPU runs while another may hold the lock that it spins for.
const SLICE: Duration = Duration::from_millis(2);
/// After so many slices in a row, that other is taken to be one that has stopped.
const PATIENCE: u32 = 10;
const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Seat {
    pub cpu: Cpu,
    pub job: Option<Job>,
    is_stopped: bool,
}

pub struct Episode<'a> {
    pub workload: &'a Workload,
    pub launched: Launched<'a>,
    pub scene: Scene,
    pub seats: Vec<Seat>,
    pub callers: Callers<'a>,
    pub network: Network,
    pub suspended: Vec<(u32, Job)>,
    pub used_tickets: Vec<u32>,
    pub tally: &'a mut Tally,
}

impl<'a> Episode<'a> {
    pub fn launch(
        images: &'a Images,
        workload: &'a Workload,
        mut scene: Scene,
        tally: &'a mut Tally,
    ) -> Self {
        let (launched, mut cpus) = Launched::new(images, &mut scene);
        let callers = Callers::new(workload, launched.identity, &mut scene);
        if scene.strikes(4) {
            lie_in_cpuid(&mut cpus[0], &mut scene);
            cpus[0].delivered.push(Fault::Cpuid);
        }
        let data = launched.any_staged(&mut scene);
        let entry = Entry { data, is_booting: true, may_run_function: false };
        if let Some(trick) = Trick::draw(&entry, &mut scene).filter(|_| scene.rules.is_hostile) {
            cpus[0].plan(trick);
        }
        let seat = |cpu| Seat { cpu, job: Some(Job::boot()), is_stopped: false };
        let seats = cpus.into_iter().map(seat).collect();
        let (network, suspended, used_tickets) = Default::default();
        Self { workload, launched, scene, seats, callers, network, suspended, used_tickets, tally }
    }

    /// Gives vCPUs this many turns, unless the VM stops.
    pub fn play(mut self, turns: usize) {
        let (started, mut yielded, mut slices) = (Instant::now(), None, 0);
        let mut turn = 0;
        while turn < turns
            && let Some(index) = self.choose(yielded)
        {
            let other = yielded.take().filter(|&it| it != index);
            if self.seats[index].job.is_none() {
                self.begin_request(index, other);
            }
            if let Some(other) = other {
                self.seats[other].job.as_mut().unwrap().faults.push(Fault::OutOfTurn);
            }
            match self.run(index) {
                Pause::SliceEnded => {
                    assert!(started.elapsed() < TIMEOUT, "the guest hangs");
                    slices += 1;
                    if slices > PATIENCE && self.seats.iter().any(|it| it.is_stopped) {
                        break;
                    }
                    continue;
                }
                Pause::Yielded => yielded = Some(index),
                Pause::Halted => {
                    self.seats[index].job.as_mut().unwrap().faults.push(Fault::OutOfTurn)
                }
                Pause::Stopped(error) => self.note_stop(index, &error),
                Pause::Rang(_) => {}
            }
            (turn, slices) = (turn + 1, 0);
        }
        self.end();
    }

    /// On hardware, nothing makes a host stop the other vCPUs when one asks for the VM's end.
    fn choose(&mut self, yielded: Option<usize>) -> Option<usize> {
        let is_prepared = self.callers.has_prepared_vcpus();
        if self.seats.iter().any(|it| it.is_stopped) && !(self.scene.is_timed && is_prepared) {
            return None;
        }
        if !is_prepared && yielded != Some(0) && !self.scene.strikes(8) {
            return Some(0);
        }
        let running = (0..self.seats.len()).filter(|&index| !self.seats[index].is_stopped);
        let others = Vec::from_iter(running.filter(|&index| Some(index) != yielded));
        self.scene.dice.choice(others).or(yielded)
    }

    /// Runs a vCPU until it is done with its request, or is paused for another reason.
    fn run(&mut self, index: usize) -> Pause {
        let is_busy =
            |(other, it): (usize, &Seat)| other != index && (it.is_stopped || it.job.is_some());
        let may_spin = self.scene.is_timed && self.seats.iter().enumerate().any(is_busy);
        let slice = if may_spin { SLICE * self.scene.rules.slowness } else { TIMEOUT };
        loop {
            let Seat { cpu, job, .. } = &mut self.seats[index];
            let pause = cpu.run(slice, &mut self.scene);
            job.as_mut().unwrap().faults.append(&mut cpu.delivered);
            let Pause::Rang(outgoing) = pause else { return pause };
            self.serve(index, outgoing);
            if self.seats[index].job.is_none() {
                return pause;
            }
        }
    }

    fn note_stop(&mut self, index: usize, error: &RunError) {
        let Seat { cpu, job, is_stopped } = &mut self.seats[index];
        let mut faults = job.take().unwrap().faults;
        let reason = match error {
            RunError::Terminated(_) if !faults.is_empty() || cpu.was_stepped => {
                // Or its next exit would only repeat that request.
                let ghcb = cpu.own(GHCB);
                *cpu.hostile().ghcb_msr() = ghcb;
                cpu.trick = None;
                let again = cpu.run(TIMEOUT, &mut self.scene);
                let has_stopped = matches!(again, Pause::Stopped(_) | Pause::Halted);
                assert!(has_stopped, "the guest has gone on after it asked for the VM's end");
                faults.push(Fault::OutOfTurn);
                error.to_string()
            }
            // Ring 0 has no stack yet, or runs off it.
            RunError::Shutdown | RunError::Rule(Rule::TouchedUnvalidated { .. })
                if cpu.fatal_event.is_some() =>
            {
                "ring 0 could not take an event".into()
            }
            RunError::Rule(Rule::SequenceNumber { .. }) if self.scene.has_lied_for_amd_sp => {
                "the AMD-SP refused a message that the host had the guest repeat".into()
            }
            _ => panic!("after {faults:?}, {error}"),
        };
        *is_stopped = true;
        *self.tally.stops.entry(reason).or_default() += 1;
        self.tally.add(&faults, Outcome::Stopped);
    }

    fn end(self) {
        let vm = &self.launched.vm;
        self.scene.secrets.check_shared(vm.window(), vm.window().range());
        assert_eq!(vm.counters().page_state_changes, 0, "the guest has shared some of its RAM");
        let running = self.seats.into_iter().filter_map(|it| it.job);
        for job in running.chain(self.suspended.into_iter().map(|it| it.1)) {
            self.tally.add(&job.faults, Outcome::Unanswered);
        }
        self.tally.episodes += 1;
    }
}
