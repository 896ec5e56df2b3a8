//! Starting and ending threads, and futexes.

use linux_raw_sys::general::*;

use crate::threads::Futex;
use crate::{BLOCKED_RESTARTABLE, Context, Errno, PROGRAM_SPACE, Process, Result, Sysno};

/// From `asm/prctl.h`.
const ARCH_SET_FS: u32 = 0x1002;
const ARCH_GET_FS: u32 = 0x1003;

impl Process {
    pub(super) fn clone_thread(
        &mut self,
        parent: &Context,
        flags: u32,
        stack: u64,
        parent_id: u64,
        child_id: u64,
        tls: u64,
    ) -> Result {
        let has = |flag| flags & flag != 0;
        if !has(CLONE_THREAD) {
            return self.missing(Sysno::fork.id() as u32);
        }
        let mut context = parent.clone();
        (context.registers.rax, context.registers.rsp) = (0, stack);
        if has(CLONE_SETTLS) {
            context.fs_base = tls;
        }
        let id = self.threads.spawn(context, if has(CLONE_CHILD_CLEARTID) { child_id } else { 0 });
        for (flag, address) in [(CLONE_PARENT_SETTID, parent_id), (CLONE_CHILD_SETTID, child_id)] {
            if has(flag) {
                // As on Linux, a bad address does not undo the thread.
                self.memory.write(address, &id).ok();
            }
        }
        Ok(id.into())
    }

    pub(super) fn yield_turn(&mut self) -> Result {
        self.threads.end_slice();
        Ok(0)
    }

    pub(super) fn set_exit_futex(&mut self, address: u64) -> Result {
        self.threads.current.exit_futex = address;
        Ok(self.threads.current.id.into())
    }

    pub(super) fn exit_thread(&mut self, status: u8) -> Result {
        if self.threads.count() == 1 {
            return self.exit_process(status);
        }
        let futex = self.threads.current.exit_futex;
        if self.memory.write(futex, &0u32).is_ok() {
            self.threads.wake(futex, FUTEX_BITSET_MATCH_ANY, 1);
        }
        self.threads.current.exited = true;
        self.yield_turn()
    }

    pub(super) fn thread_pointer(
        &mut self,
        context: &mut Context,
        code: u32,
        argument: u64,
    ) -> Result {
        match code {
            ARCH_SET_FS if argument >= PROGRAM_SPACE.end => return Err(Errno::EPERM),
            ARCH_SET_FS => context.fs_base = argument,
            ARCH_GET_FS => return self.memory.write(argument, &context.fs_base),
            _ => return Err(Errno::EINVAL),
        }
        Ok(0)
    }

    pub(super) fn futex(
        &mut self,
        address: u64,
        operation: u32,
        value: u32,
        timeout: u64,
        bits: u32,
    ) -> Result {
        match operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME) {
            FUTEX_WAIT => {
                self.futex_wait(address, value, FUTEX_BITSET_MATCH_ANY, self.timeout::<1>(timeout)?)
            }
            FUTEX_WAIT_BITSET => {
                let realtime = operation & FUTEX_CLOCK_REALTIME != 0;
                let now = if realtime { self.clock.unix() } else { self.clock.monotonic() };
                let timeout =
                    self.timeout::<1>(timeout)?.map(|deadline| deadline.saturating_sub(now));
                self.futex_wait(address, value, bits, timeout)
            }
            FUTEX_WAKE => Ok(self.threads.wake(address, FUTEX_BITSET_MATCH_ANY, value)),
            FUTEX_WAKE_BITSET => Ok(self.threads.wake(address, bits, value)),
            // A waiter must expect to wake for no reason, so waking stands in for moving.
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
                Ok(self.threads.wake(address, FUTEX_BITSET_MATCH_ANY, u32::MAX))
            }
            _ => Err(Errno::ENOSYS),
        }
    }

    fn futex_wait(
        &mut self,
        address: u64,
        expected: u32,
        bits: u32,
        timeout: Option<u64>,
    ) -> Result {
        match self.threads.current.futex {
            Futex::Woken => return Ok(0),
            Futex::None if self.memory.read::<u32>(address)? != expected => {
                return Err(Errno::EAGAIN);
            }
            _ => self.threads.current.futex = Futex::Waiting { address, bits },
        }
        self.wait(Some(timeout.ok_or(BLOCKED_RESTARTABLE)?))?;
        Err(Errno::ETIMEDOUT)
    }
}
