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
        let [first, second, third, fourth] = [saved.rdi, saved.rsi, saved.rdx, saved.rcx];
        saved.rax = REFUSED;
        let change = match call {
            Some(Call::Map) => Change::Map(third, fourth.into()),
            Some(Call::Unmap) => Change::Unmap,
            Some(Call::Protect) => Change::Protect(third),
            Some(Call::Discard) => Change::Discard,
            Some(call @ (Call::Copy | Call::Swap)) => {
                let spans = [first, second].map(UserAddress);
                if self.space.move_spans(spans, call == Call::Copy).is_ok() {
                    saved.rax = 0;
                }
                return Ok(None);
            }
            Some(Call::Wait) => {
                mailbox::wait(machine, first);
                saved.rax = 0;
                return Ok(None);
            }
            Some(Call::Finish) => return self.finish(machine, first, UserAddress(second), third),
            // A template has no objects, or its forks would share them.
            Some(Call::Create) if !task.makes_template() => {
                self.check_limit(task, first)?;
                if self.space.create_object(first as usize)?.is_ok() {
                    self.registers.rax = 0;
                }
                return Ok(None);
            }
            Some(Call::Create) | None => return Ok(None),
            Some(call) => {
                let result = self.reach(machine, task, call, [first, second, third, fourth])?;
                self.registers.rax = result.unwrap_or(REFUSED);
                return Ok(None);
            }
        };
        if self.space.change(UserAddress(first), second, change)?.is_ok() {
            self.registers.rax = 0;
        }
        Ok(None)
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
