//! Trustlets, and the steps that they take.

mod cpuid;
mod load;
mod outside;
mod registers;
mod template;
#[cfg(test)]
mod tests;
mod transfer;
mod traps;
mod volume;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering};

use hushfire_protocol::trust::Reach;
use hushfire_protocol::trustlet::{LOG, MAX_LOG_SIZE, Outcome, STEP, Step, StepKind};
pub use registers::Registers;
pub use template::{Parked, Template};
pub use traps::Finished;
use zerocopy::IntoBytes;

use crate::Machine;
use crate::ending::Ending;
use crate::memory::{self, AddressSpace, Object, UserAddress};

/// A runtime in an address space of its own, stopped between two steps.
pub struct Trustlet {
    space: AddressSpace,
    registers: Registers,
    /// Chosen at the first step after a fork or a reset.
    pid: Option<u64>,
    /// Those of its function's template and its zygote, which may be from another monitor.
    ancestors: [Option<u64>; 2],
}

/// The step that a trustlet is to take.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    /// What to do.
    pub kind: StepKind,
    /// With what: the input, in pieces.
    pub input: &'a [&'a [u8]],
    /// The objects that it is handed.
    pub objects: &'a [Arc<Object>],
    /// When, in nanoseconds since 1970.
    pub unix_nanos: u64,
    /// The rate of the time-stamp counter.
    pub tsc_khz: u64,
    /// How much memory it may have.
    pub memory_mib: Option<u32>,
    /// What it may reach.
    pub reach: &'a Reach,
    /// Whether other providers' trustlets may be beside it.
    pub has_neighbours: bool,
}

impl Task<'_> {
    /// A step with no input, no time, no limit and no reach.
    pub fn bare(kind: StepKind, tsc_khz: u64) -> Self {
        let (unix_nanos, memory_mib, reach, has_neighbours) = (0, None, Reach::NOTHING, false);
        Self {
            kind,
            input: &[],
            objects: &[],
            unix_nanos,
            tsc_khz,
            memory_mib,
            reach,
            has_neighbours,
        }
    }

    /// Whether every later call starts from what it leaves.
    fn makes_template(&self) -> bool {
        matches!(self.kind, StepKind::Start | StepKind::Load)
    }
}

/// How a step went.
pub struct Stepped {
    /// What the trustlet said, or why it said nothing.
    pub result: Result<Finished, Ending>,
    /// What it printed.
    pub log: Vec<u8>,
    /// The objects that it created, and can reach no more.
    pub objects: Vec<Arc<Object>>,
    /// The trustlet, if it can take another step.
    pub survivor: Option<Trustlet>,
}

impl Stepped {
    /// A step that could not even start.
    pub fn ended(ending: impl Into<Ending>) -> Self {
        Self { result: Err(ending.into()), log: Vec::new(), objects: Vec::new(), survivor: None }
    }

    /// Whether a runtime has started, or has loaded a function.
    pub fn succeeded(&self) -> bool {
        self.result.as_ref().is_ok_and(|it| it.outcome == Outcome::Success)
    }

    /// Freezes the trustlet if the step succeeded, and drops it if not.
    pub fn freeze(&mut self) -> Option<Template> {
        self.survivor.take().filter(|_| self.succeeded()).map(Template)
    }

    /// Starts the log with what was printed on the way to this step.
    pub fn log_after(&mut self, earlier: Vec<u8>) {
        if self.log.is_empty() {
            self.log = earlier;
        } else if !earlier.is_empty() {
            match memory::concat(&[&earlier, &self.log], MAX_LOG_SIZE) {
                Ok(log) => self.log = log,
                Err(ending) => *self = Self::ended(ending),
            }
        }
    }
}

impl Trustlet {
    /// One that has no template.
    fn first(space: AddressSpace, entry: u64) -> Self {
        Self { space, registers: Registers::new(entry), pid: None, ancestors: [None; 2] }
    }

    /// Runs one step.
    pub fn step(mut self, machine: &mut impl Machine, task: &Task) -> Stepped {
        if let Err(ending) = self.hand_over(machine, task) {
            return Stepped::ended(ending);
        }
        let mut result = self.run(machine, task);
        let mut objects = self.space.take_objects();
        let mut alive = result.as_ref().is_ok_and(|it| it.outcome != Outcome::Exit);
        if !alive {
            // It may have taken all the memory, and its last words need some.
            objects.clear();
            self.space.keep_only(UserAddress(LOG));
        }
        let log = self.collect_log(machine).unwrap_or_else(|ending| {
            // Losing the log of a call that went well would be a result of the host's making.
            if alive {
                (result, alive) = (Err(ending), false);
            }
            Vec::new()
        });
        Stepped { result, log, objects, survivor: alive.then_some(self) }
    }

    fn hand_over(&mut self, machine: &mut impl Machine, task: &Task) -> Result<(), Ending> {
        let Task { kind, input, objects, unix_nanos, tsc_khz, .. } = *task;
        static TAKEN: AtomicU64 = AtomicU64::new(1);
        // A count would tell a tenant how many calls the others have had.
        let number = || {
            if task.has_neighbours {
                machine.next_u64()
            } else {
                TAKEN.fetch_add(1, Ordering::Relaxed)
            }
        };
        let pid = *self.pid.get_or_insert_with(|| new_pid(self.ancestors, number));
        let mut step = Step { kind, pid, unix_nanos, tsc_khz, seed: [0; 32], input_len: 0 };
        machine.fill_bytes(&mut step.seed);
        for part in input {
            let at = UserAddress(STEP + size_of::<Step>() as u64 + step.input_len);
            self.space.write(machine, at, part)?;
            step.input_len += part.len() as u64;
        }
        for object in objects {
            self.space.hand_object(object.clone())?;
        }
        self.space.write(machine, UserAddress(LOG), 0_u64.as_bytes())?;
        self.space.write(machine, UserAddress(STEP), step.as_bytes())
    }

    fn collect_log(&mut self, machine: &mut impl Machine) -> Result<Vec<u8>, Ending> {
        let mut len = 0_u64;
        self.space.read(machine, UserAddress(LOG), len.as_mut_bytes())?;
        let mut log = memory::zeros((len as usize).min(MAX_LOG_SIZE))?;
        self.space.read(machine, UserAddress(LOG + size_of::<u64>() as u64), &mut log)?;
        Ok(log)
    }

    /// The pages that it has written, as a hint for later forks.
    pub fn written_pages(&mut self) -> Vec<UserAddress> {
        self.space.written_pages()
    }

    /// Whether [`Template::reset`] would take it.
    pub fn can_reset(&self, template: &Template) -> bool {
        self.space.is_near(&template.0.space)
    }

    /// Whether that would take only microseconds.
    pub fn is_quick_to_reset(&self, template: &Template) -> bool {
        self.can_reset(template) && self.space.is_small()
    }
}

/// Libraries such as OpenSSL notice a fork by a change of its process identifier.
fn new_pid(ancestors: [Option<u64>; 2], mut number: impl FnMut() -> u64) -> u64 {
    /// Leaves room above for thread identifiers, within a C `int`.
    const COUNT: u64 = 1 << 30;
    loop {
        let pid = number() % COUNT + 2;
        if !ancestors.contains(&Some(pid)) {
            return pid;
        }
    }
}
