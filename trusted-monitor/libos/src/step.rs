//! Steps, as the runtime's shim sees them, and the log.
//!
//! The shim ends one step and begins the next with a single `readv` on [`CHANNEL`], since a shim
//! in any language can make that call. It passes two buffers:
//!
//! ```text
//!          going in                    coming back
//! inbox    the Outcome, in one byte    a Heading, then the input if all of it fits
//! output   the step's output           unchanged
//! ```
//!
//! The call returns the input's length. An input that did not fit is fetched with `read`.
//! In the step that loads a function, the shim's input is the name of the file with the handler.
//!
//! An `mmap` with the flag [`MAP_OBJECTS`] gives the address of the window that holds a call's data
//! objects. `ftruncate` on the channel creates one of that length, after the last.
//!
//! `preadv` on it fetches a stored file, and `pwritev` stores one. Each passes two buffers: the
//! file's reference, and its contents.

use alloc::collections::BTreeSet;
use alloc::format;

use hushfire_protocol::trustlet::{
    Call, MAX_DATA_SIZE, MAX_LOG_SIZE, Outcome, REFERENCE_SIZE, StepKind,
};
use rand_chacha::ChaCha20Rng;
use rand_core::{Rng, SeedableRng};
use zerocopy::{Immutable, IntoBytes};

use crate::abi::Buffer;
use crate::family::Identity;
use crate::{Errno, Machine, Result, Sysno, System};

/// Above every real descriptor, so that a function cannot close it by accident.
pub const CHANNEL: u64 = 1 << 30;

/// A flag that Linux does not use.
pub const MAP_OBJECTS: u32 = 0x200;

const CHILD_IN_TEMPLATE: &str = "a process that was started at the top level is still running, so \
    every call would have a copy of it and of its random numbers: start it in the handler";
const CUT_SHORT: &[u8] = b"\nhushfire: the log is full, and the rest is dropped\n";

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Heading {
    kind: u8,
    /// Whether this is a new process, whose generators need a new seed.
    forked: bool,
    seed: [u8; 32],
}

/// What the function prints.
#[derive(Default)]
pub struct Log {
    len: usize,
    missing_calls: BTreeSet<u32>,
}

impl Log {
    pub fn append(&mut self, machine: &dyn Machine, bytes: &[u8]) {
        let Some(room) = (MAX_LOG_SIZE - CUT_SHORT.len()).checked_sub(self.len) else { return };
        let (kept, dropped) = bytes.split_at(bytes.len().min(room));
        for part in [kept, if dropped.is_empty() { &[] } else { CUT_SHORT }] {
            machine.log(self.len, part);
            self.len += part.len();
        }
    }
}

impl System {
    /// Takes in what the monitor says of the step, and returns its kind.
    pub(crate) fn begin_step(&mut self) -> StepKind {
        let mut step = self.memory.machine.step();
        // A service's callers may disagree, and each step forward would count as time gone by.
        if self.service.is_some() {
            step.unix_nanos = step.unix_nanos.max(self.clock.unix());
        }
        self.clock.begin(&step, self.memory.machine.ticks());
        self.random = ChaCha20Rng::from_seed(step.seed);
        // A template has no children, so a fork or a reset finds the first process being served.
        if self.family.first != step.pid as u32 {
            self.locks.inherit(self.family.first, step.pid as u32);
            (self.identity, self.family.first) =
                (Identity::first(step.pid as u32), step.pid as u32);
            self.family.ended.clear();
            self.memory.wipe_after_fork();
        }
        (self.input_read, self.log.len) = (0, 0);
        step.kind
    }

    /// `readv` on the channel. In a fork, it returns once more.
    pub(crate) fn exchange(&mut self, buffers: u64, count: u64) -> Result {
        const HEADING_LEN: u64 = size_of::<Heading>() as u64;
        // A child that returns from the handler has no caller.
        if !self.identity.is_first() {
            return self.exit_process(0);
        }
        let [inbox, output]: [Buffer; 2] = self.memory.read(buffers)?;
        if count != 2 || inbox.len < HEADING_LEN {
            return Err(Errno::EINVAL);
        }
        let outcome = match self.memory.bytes_mut(inbox.address, inbox.len)?[0] {
            0 => Outcome::Success,
            raw if raw == Outcome::RawSuccess as u8 => Outcome::RawSuccess,
            _ => Outcome::Failure,
        };
        self.limit_output(output.len);
        self.memory.bytes(output.address, output.len)?;
        let is_template =
            matches!(self.memory.machine.step().kind, StepKind::Start | StepKind::Load);
        if is_template && outcome == Outcome::Success && !self.family.others.is_empty() {
            self.exit(CHILD_IN_TEMPLATE);
        }
        let pid = self.family.first;
        let kind = self.finish(outcome, output);
        let mut heading =
            Heading { kind: kind as u8, forked: self.family.first != pid, seed: [0; 32] };
        self.random.fill_bytes(&mut heading.seed);
        self.memory.write(inbox.address, &heading)?;
        if kind == StepKind::Load {
            return self.install_function(inbox.address + HEADING_LEN, inbox.len - HEADING_LEN);
        }
        let len = self.memory.machine.step().input_len;
        if len <= inbox.len - HEADING_LEN {
            self.read_input(inbox.address + HEADING_LEN, len)?;
        }
        Ok(len)
    }

    pub(crate) fn limit_output(&self, len: u64) {
        if len > MAX_DATA_SIZE as u64 {
            let limit = MAX_DATA_SIZE >> 20;
            self.exit(&format!("the result is larger than the limit of {limit} MiB"));
        }
    }

    /// Ends this step with bytes of the library OS's own, and begins the next.
    pub(crate) fn finish_with(&mut self, outcome: Outcome, output: &[u8]) {
        self.finish(outcome, Buffer { address: output.as_ptr() as u64, len: output.len() as u64 });
    }

    fn finish(&mut self, outcome: Outcome, Buffer { address, len }: Buffer) -> StepKind {
        self.network.finish(&mut *self.memory.machine);
        if !self.memory.machine.call(Call::Finish, [outcome as u64, address, len, 0]) {
            self.exit("the monitor refused the result");
        }
        self.begin_step()
    }

    /// `read` on the channel, or on an executable's standard input.
    pub(crate) fn read_input(&mut self, address: u64, len: u64) -> Result {
        let start = self.input_read;
        let len = len.min(self.memory.machine.step().input_len - start as u64);
        if !self.memory.bytes_mut(address, len)?.is_empty() {
            self.input_read += len as usize;
            self.memory.machine.copy_input(start..self.input_read, address);
        }
        Ok(len)
    }

    /// `ftruncate` on the channel.
    pub(crate) fn create_object(&mut self, len: u64) -> Result {
        self.memory.machine.call(Call::Create, [len, 0, 0, 0]).then_some(0).ok_or(Errno::EINVAL)
    }

    /// `preadv` or `pwritev` on the channel.
    pub(crate) fn use_store(&mut self, call: Call, buffers: u64) -> Result {
        let [reference, Buffer { address, len }]: [Buffer; 2] = self.memory.read(buffers)?;
        self.memory.bytes_mut(reference.address, REFERENCE_SIZE as u64)?;
        match call {
            Call::Fetch => self.memory.bytes_mut(address, len).map(drop)?,
            _ => self.memory.bytes(address, len).map(drop)?,
        }
        let is_done = self.memory.machine.call(call, [reference.address, 0, address, len]);
        is_done.then_some(len).ok_or(Errno::EACCES)
    }

    /// Fails a call that the library OS lacks, and names it in the log the first time.
    pub(crate) fn missing(&mut self, number: u32) -> Result {
        if self.log.missing_calls.insert(number) {
            let line = match Sysno::new(number as usize) {
                Some(name) => format!("hushfire: the system call {name} is not supported\n"),
                None => format!("hushfire: there is no system call {number}\n"),
            };
            self.log.append(&*self.memory.machine, line.as_bytes());
        }
        Err(Errno::ENOSYS)
    }
}
