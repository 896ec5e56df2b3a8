//! Trustlets, and the frozen templates that they are forked from.

mod cpuid;
mod load;
mod registers;
#[cfg(test)]
mod tests;
mod traps;

use alloc::vec::Vec;

use hushfire_protocol::trustlet::{LOG, MAX_LOG_SIZE, Outcome, STEP, Step, StepKind};
pub use registers::Registers;
pub use traps::Finished;
use zerocopy::IntoBytes;

use crate::Machine;
use crate::ending::Ending;
use crate::memory::{self, AddressSpace, OutOfMemory, UserAddress};

/// A runtime in an address space of its own, stopped between two steps.
pub struct Trustlet {
    space: AddressSpace,
    registers: Registers,
    /// Chosen at the first step after a fork or a reset.
    pid: Option<u64>,
}

/// The step that a trustlet is to take.
pub struct Task<'a> {
    /// What to do.
    pub kind: StepKind,
    /// With what.
    pub input: &'a [u8],
    /// When, in nanoseconds since 1970.
    pub unix_nanos: u64,
    /// The rate of the time-stamp counter.
    pub tsc_khz: u64,
}

/// How a step went.
pub struct Stepped {
    /// What the trustlet said, or why it said nothing.
    pub result: Result<Finished, Ending>,
    /// What it printed.
    pub log: Vec<u8>,
    /// What was printed on the way to this step, while its function loaded.
    pub earlier_log: Vec<u8>,
    /// The trustlet, if it can take another step.
    pub survivor: Option<Trustlet>,
}

impl Stepped {
    /// A step that could not even start.
    pub fn ended(ending: impl Into<Ending>) -> Self {
        let (log, earlier_log) = Default::default();
        Self { result: Err(ending.into()), log, earlier_log, survivor: None }
    }

    /// Freezes the trustlet, if the step succeeded.
    pub fn freeze(&mut self) -> Option<Template> {
        let succeeded = self.result.as_ref().is_ok_and(|it| it.outcome == Outcome::Success);
        self.survivor.take().filter(|_| succeeded).map(Template)
    }
}

impl Trustlet {
    /// Runs one step. `pids` gives out process identifiers.
    pub fn step(mut self, machine: &mut impl Machine, pids: &mut Pids, task: &Task) -> Stepped {
        let pid = *self.pid.get_or_insert_with(|| pids.take());
        if let Err(ending) = self.hand_over(machine, pid, task) {
            return Stepped::ended(ending);
        }
        let mut result = self.run(machine);
        let mut alive = result.as_ref().is_ok_and(|it| it.outcome != Outcome::Exit);
        if !alive {
            // It may have taken all the memory, and its last words need some.
            self.space.keep_only(UserAddress(LOG));
        }
        let log = self.collect_log(machine).unwrap_or_else(|ending| {
            // Losing the log of a call that went well would be a result of the host's making.
            if alive {
                (result, alive) = (Err(ending), false);
            }
            Vec::new()
        });
        Stepped { result, log, earlier_log: Vec::new(), survivor: alive.then_some(self) }
    }

    fn hand_over(
        &mut self,
        machine: &mut impl Machine,
        pid: u64,
        task: &Task,
    ) -> Result<(), Ending> {
        let Task { kind, input, unix_nanos, tsc_khz } = *task;
        let input_len = input.len() as u64;
        let mut step = Step { kind, pid, unix_nanos, tsc_khz, seed: [0; 32], input_len };
        machine.fill_bytes(&mut step.seed);
        self.space.write(machine, UserAddress(LOG), 0_u64.as_bytes())?;
        self.space.write(machine, UserAddress(STEP), step.as_bytes())?;
        self.space.write(machine, UserAddress(STEP + size_of::<Step>() as u64), input)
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
}

/// A trustlet that never runs again, so that others can share its memory.
pub struct Template(Trustlet);

impl Template {
    /// A new trustlet, that is to become a template itself.
    pub fn derive(&self) -> Result<Trustlet, OutOfMemory> {
        Ok(self.start_in(self.0.space.fork(false)?))
    }

    /// A new trustlet for calls, with its own copy of the pages at `will_write`.
    pub fn fork(
        &self,
        machine: &mut impl Machine,
        will_write: &[UserAddress],
    ) -> Result<Trustlet, Ending> {
        let mut space = self.0.space.fork(true)?;
        space.prepare_to_write(machine, will_write)?;
        Ok(self.start_in(space))
    }

    /// Makes one of this template's forks as good as new, if that is cheaper than another fork.
    pub fn reset(&self, Trustlet { mut space, .. }: Trustlet) -> Option<Trustlet> {
        let clean = space.reset(&self.0.space);
        clean.then(|| self.start_in(space))
    }

    fn start_in(&self, space: AddressSpace) -> Trustlet {
        Trustlet { space, registers: self.0.registers.clone(), pid: None }
    }
}

/// Process identifiers. Libraries such as OpenSSL notice a fork by a change of theirs.
#[derive(Default)]
pub struct Pids(u64);

impl Pids {
    /// Leaves room above for thread identifiers, within a C `int`.
    const COUNT: u64 = 1 << 30;

    fn take(&mut self) -> u64 {
        self.0 = (self.0 + 1) % Self::COUNT;
        self.0 + 2
    }
}
