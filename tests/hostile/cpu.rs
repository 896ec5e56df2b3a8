//! Runs one vCPU until the host has to choose, and stops it at the moments that a trick waits for.

use std::ops::Range;
use std::time::Duration;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::ghcb::VALID_BITMAP;
use hushfire_protocol::layout::{GHCB, INCOMING, MAILBOX_DATA, OUTGOING, VCPU_STRIDE, WINDOW};
use hushfire_protocol::mailbox::{DOORBELL, Outgoing};
use hushfire_sev::{Exit, HostileVcpu, Rule, RunError, Step, Vcpu};
use zerocopy::TryFromBytes;

use crate::alarm::Alarm;
use crate::events::{Event, single_step};
use crate::scene::Scene;
use crate::tally::Fault;
use crate::trick::{Moment, Trick};

const PAGE: u64 = PAGE_SIZE as u64;
/// What is searched for secrets at every exit. The rest is searched before the host overwrites it.
const WATCHED: [Range<u64>; 2] =
    [WINDOW.start..INCOMING + PAGE, MAILBOX_DATA..MAILBOX_DATA + 2 * PAGE];

/// Why the host has the vCPU back.
pub enum Pause {
    Rang(Outgoing),
    /// A trick has stopped it, perhaps with a lock held.
    Yielded,
    /// It waits to be prepared.
    Halted,
    SliceEnded,
    Stopped(RunError),
}

pub struct Cpu {
    pub vcpu: Vcpu,
    index: u64,
    pub trick: Option<Trick>,
    /// The faults that it has been given, until the host adds them to its request's.
    pub delivered: Vec<Fault>,
    /// The physical and the virtual address of a page that is away for one entry.
    pub taken: Option<(u64, u64)>,
    /// An event that trusted code has been given, and has to stop at.
    pub fatal_event: Option<Event>,
    /// It has been told that the doorbell failed.
    pub will_ring_again: bool,
    /// KVM steps with the trap flag, which the guest may save and so take for an event.
    pub was_stepped: bool,
}

impl Cpu {
    pub fn new(vcpu: Vcpu, index: u64) -> Self {
        let (trick, delivered, taken, fatal_event, will_ring_again, was_stepped) =
            Default::default();
        Self { vcpu, index, trick, delivered, taken, fatal_event, will_ring_again, was_stepped }
    }

    pub fn hostile(&mut self) -> HostileVcpu<'_> {
        self.vcpu.hostile().unwrap()
    }

    /// Where this vCPU has what the first has at `address`.
    pub fn own(&self, address: u64) -> u64 {
        address + self.index * VCPU_STRIDE
    }

    pub fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.vcpu.window().read(self.own(address), &mut bytes).unwrap();
        bytes
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        self.vcpu.window().write(self.own(address), bytes).unwrap();
    }

    pub fn run(&mut self, slice: Duration, scene: &mut Scene) -> Pause {
        loop {
            if let Some(trick) = self.trick.take_if(|it| it.moments.is_empty())
                && let Some(pause) = self.commit(trick.deed)
            {
                return pause;
            }
            let awaited = self.trick.as_ref().and_then(|it| it.moments.last().copied());
            let old_msr = *self.hostile().ghcb_msr();
            let step = self.enter(awaited, slice);
            let taken = self.taken.take().inspect(|&(page, _)| self.hostile().give_back(page));
            self.check_secrets(scene);

            let is_closed = matches!(step, Err(RunError::Rule(Rule::TouchedUnvalidated { .. })));
            match (step, awaited, taken) {
                (_, _, Some((_, address))) if is_closed => match self.miss_page(address, scene) {
                    Some(pause) => return pause,
                    None => continue,
                },
                (_, Some(Moment::Touching(_)), _) if is_closed => {}
                (Ok(Step::Exit(Exit::Interrupted)), Some(Moment::After(_)), _) => {}
                (Ok(Step::Exit(Exit::Debug)), ..) => {}
                (Ok(Step::Exit(Exit::InterruptWindow)), ..) => {
                    let valid = self.read(GHCB + VALID_BITMAP as u64, 16);
                    assert!(valid == [0; 16], "a function runs while the GHCB holds a request");
                }
                (Ok(Step::Exit(exit)), ..) => match self.pause_for(exit) {
                    Some(pause) => return pause,
                    None => continue,
                },
                (Ok(served), ..) => {
                    self.after_step(&served, old_msr, scene);
                    continue;
                }
                (Err(error), ..) => return Pause::Stopped(error),
            }
            self.trick.as_mut().unwrap().moments.pop();
        }
    }

    fn pause_for(&mut self, exit: Exit) -> Option<Pause> {
        match exit {
            Exit::Interrupted => Some(Pause::SliceEnded),
            Exit::Halt => Some(Pause::Halted),
            Exit::PortWrite { port: DOORBELL, value: 0 } => {
                if let Some(event) = self.fatal_event {
                    panic!("trusted code has gone on after an injected event: {event:?}");
                }
                self.trick = None;
                let outgoing = self.read(OUTGOING, size_of::<Outgoing>());
                let outgoing = Outgoing::try_read_from_bytes(&outgoing).unwrap();
                (!std::mem::take(&mut self.will_ring_again)).then_some(Pause::Rang(outgoing))
            }
            other => panic!("the guest has made the exit {other:?}"),
        }
    }

    fn enter(&mut self, awaited: Option<Moment>, slice: Duration) -> Result<Step, RunError> {
        let time = if let Some(Moment::After(time)) = awaited { time } else { slice };
        self.vcpu.request_interrupt_window(awaited == Some(Moment::InFunction));
        self.arm(awaited, true);
        let alarm = Alarm::set(time).unwrap();
        let step = self.hostile().step();
        drop(alarm);
        self.arm(awaited, false);
        step
    }

    fn arm(&mut self, moment: Option<Moment>, is_on: bool) {
        match moment {
            Some(Moment::Stepped) => {
                self.was_stepped = true;
                single_step(&self.vcpu, is_on);
            }
            Some(Moment::Touching(page)) => {
                let page = self.vcpu.window().slice(self.own(page), PAGE_SIZE).unwrap();
                let access =
                    if is_on { libc::PROT_NONE } else { libc::PROT_READ | libc::PROT_WRITE };
                // SAFETY: It is one page of the window, and of data, which the simulator never
                // touches. Only this thread has the VM, and it opens the page after one entry.
                let result = unsafe {
                    libc::mprotect(page.ptr_guard_mut().as_ptr().cast(), PAGE_SIZE, access)
                };
                assert_eq!(result, 0);
            }
            _ => {}
        }
    }

    fn check_secrets(&mut self, Scene { secrets, .. }: &Scene) {
        secrets.check_register(*self.hostile().ghcb_msr());
        for range in WATCHED {
            secrets.check_shared(self.vcpu.window(), self.own(range.start)..self.own(range.end));
        }
    }
}
