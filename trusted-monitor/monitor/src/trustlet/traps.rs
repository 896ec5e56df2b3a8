//! Runs a trustlet, and serves its traps until it finishes a step.
//!
//! The vector and the error code are the host's word, so the monitor never learns them. It goes by
//! CR2, which only an access that really faulted writes, and otherwise by the instruction at RIP.

use alloc::vec::Vec;

use hushfire_protocol::trust::Phase;
use hushfire_protocol::trustlet::{CALL_INSTRUCTION, Call, MAX_DATA_SIZE, Outcome, REFUSED};
use zerocopy::{IntoBytes, TryFromBytes};

use super::{Task, Trustlet, cpuid};
use crate::ending::{Abort, Ending};
use crate::memory::{self, Change, UserAddress};
use crate::{Machine, mailbox};

const CPUID_INSTRUCTION: [u8; 2] = [0x0f, 0xa2];

/// What a trustlet said when it finished a step.
#[derive(Debug, PartialEq, Eq)]
pub struct Finished {
    /// How it went.
    pub outcome: Outcome,
    /// The result, or what went wrong.
    pub output: Vec<u8>,
}

impl Trustlet {
    pub(super) fn run(
        &mut self,
        machine: &mut impl Machine,
        task: &Task,
    ) -> Result<Finished, Ending> {
        loop {
            machine.lap(Phase::Memory);
            let fault = machine.run(self.space.tables(), &mut self.registers);
            machine.lap(Phase::Function).traps += 1;
            if let Some(address) = fault {
                self.space.fault(machine, UserAddress(address))?;
            } else if self.step_over(machine, &CALL_INSTRUCTION)? {
                if let Some(finished) = self.serve_call(machine, task)? {
                    return Ok(finished);
                }
            } else if self.step_over(machine, &CPUID_INSTRUCTION)? {
                let saved = &mut self.registers;
                let answer = cpuid::answer(saved.rax as u32, saved.rcx as u32, machine.has_sha());
                [saved.rax, saved.rbx, saved.rcx, saved.rdx] = answer.map(u64::from);
            } else if !mailbox::expired(machine) && !mailbox::is_wanted(machine) {
                return Err(Abort::Unconfirmed(UserAddress(self.registers.rip)).into());
            }
            // If the trap was an exception after all, its instruction is tried again, and raises it again.
            if mailbox::is_wanted(machine) {
                mailbox::wait(machine, 0);
            }
            if mailbox::expired(machine) {
                return Err(Abort::Deadline.into());
            }
            self.check_limit(task, 0)?;
            if !machine.has_room() {
                return Err(Abort::Memory.into());
            }
        }
    }

    pub(super) fn check_limit(&self, task: &Task, more: u64) -> Result<(), Abort> {
        let is_past = |mib: &u32| self.space.size().saturating_add(more) > u64::from(*mib) << 20;
        task.memory_mib.filter(is_past).map_or(Ok(()), |mib| Err(Abort::Limit(mib)))
    }

    /// Moves RIP past `instruction`, if that is what it points at.
    fn step_over<const LEN: usize>(
        &mut self,
        machine: &mut impl Machine,
        instruction: &[u8; LEN],
    ) -> Result<bool, Abort> {
        let mut found = [0; LEN];
        match self.space.read(machine, UserAddress(self.registers.rip), &mut found) {
            Ok(()) if found == *instruction => {
                self.registers.rip += LEN as u64;
                Ok(true)
            }
            // The fault was ours, for reading on past a shorter instruction.
            Ok(()) | Err(Ending::Segfault(_)) => Ok(false),
            Err(Ending::Abort(abort)) => Err(abort),
        }
    }

    fn serve_call(
        &mut self,
        machine: &mut impl Machine,
        task: &Task,
    ) -> Result<Option<Finished>, Ending> {
        let saved = &mut self.registers;
        let call = Call::try_read_from_bytes(saved.rax.as_bytes()).ok();
        let arguments @ [first, second, third, _] = [saved.rdi, saved.rsi, saved.rdx, saved.rcx];
        saved.rax = REFUSED;
        match call {
            Some(Call::Finish) => return self.finish(machine, first, UserAddress(second), third),
            Some(call) => {
                self.registers.rax = self.answer(machine, task, call, arguments)?.unwrap_or(REFUSED)
            }
            None => {}
        }
        Ok(None)
    }

    /// The result of a call that does not end the step, or `None` if it is refused.
    fn answer(
        &mut self,
        machine: &mut impl Machine,
        task: &Task,
        call: Call,
        arguments @ [first, second, third, fourth]: [u64; 4],
    ) -> Result<Option<u64>, Ending> {
        let mut change = |change| self.space.change(UserAddress(first), second, change);
        let is_done = match call {
            Call::Map => change(Change::Map(third, fourth.into()))?.is_ok(),
            Call::Unmap => change(Change::Unmap)?.is_ok(),
            Call::Protect => change(Change::Protect(third))?.is_ok(),
            Call::Discard => change(Change::Discard)?.is_ok(),
            Call::Copy | Call::Swap => {
                self.space.move_spans([first, second].map(UserAddress), call == Call::Copy).is_ok()
            }
            Call::Wait => {
                mailbox::wait(machine, first);
                true
            }
            // A template has no objects, or its forks would share them.
            Call::Create if task.makes_template() => false,
            Call::Create => {
                self.check_limit(task, first)?;
                self.space.create_object(first as usize)?.is_ok()
            }
            _ => return self.reach(machine, task, call, arguments),
        };
        Ok(is_done.then_some(0))
    }

    fn finish(
        &mut self,
        machine: &mut impl Machine,
        outcome: u64,
        address: UserAddress,
        len: u64,
    ) -> Result<Option<Finished>, Ending> {
        let outcome = Outcome::try_read_from_bytes(outcome.as_bytes()).ok();
        let Some(outcome) = outcome.filter(|_| len <= MAX_DATA_SIZE as u64) else {
            return Ok(None);
        };
        let mut output = memory::zeros(len as usize)?;
        self.space.read(machine, address, &mut output)?;
        self.registers.rax = 0;
        Ok(Some(Finished { outcome, output }))
    }
}
