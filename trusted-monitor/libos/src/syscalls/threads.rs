//! Starting and ending threads, and futexes.

use linux_raw_sys::general::*;

use crate::memory::COMMON;
use crate::threads::Futex;
use crate::{BLOCKED_RESTARTABLE, Context, Errno, PROGRAM_SPACE, Result, System};

/// From `asm/prctl.h`.
const ARCH_SET_FS: u32 = 0x1002;
const ARCH_GET_FS: u32 = 0x1003;

const ID_FLAGS: u32 =
    CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;
pub const SHARING_VFORK: u32 = CLONE_VM | CLONE_VFORK;

impl System {
    /// `clone`, which starts a thread or a process.
    pub(super) fn start_task(
        &mut self,
        parent: &mut Context,
        flags: u32,
        [stack, parent_id, child_id, tls]: [u64; 4],
    ) -> Result {
        let (has, mut context) = (|flag| flags & flag != 0, parent.clone());
        context.registers.rax = 0;
        if stack != 0 {
            context.registers.rsp = stack;
        }
        if has(CLONE_SETTLS) {
            context.fs_base = tls;
        }
        let wanted = |flag, address| if has(flag) { address } else { 0 };
        let (thread, child_id_wanted) =
            (self.family.new_thread(), wanted(CLONE_CHILD_SETTID, child_id));
        // As on Linux, a bad address does not undo the child.
        let id = if has(CLONE_THREAD) {
            self.threads.spawn(thread, context, wanted(CLONE_CHILD_CLEARTID, child_id));
            self.memory.write_optional(child_id_wanted, &thread).ok();
            thread
        } else {
            let is_vfork = match flags & !(CSIGNAL | ID_FLAGS) {
                0 | CLONE_VFORK => false,
                SHARING_VFORK => true,
                _ => return Err(Errno::EINVAL),
            };
            if is_vfork {
                return self.start_borrower(parent, context, thread).map(|()| 0);
            }
            self.fork(context, thread, child_id_wanted)?
        };
        self.memory.write_optional(wanted(CLONE_PARENT_SETTID, parent_id), &id).ok();
        Ok(id.into())
    }

    pub(super) fn yield_turn(&mut self) -> Result {
        self.end_slice();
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
            self.wake(futex, FUTEX_BITSET_MATCH_ANY, 1);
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
            FUTEX_WAKE => Ok(self.wake(address, FUTEX_BITSET_MATCH_ANY, value)),
            FUTEX_WAKE_BITSET => Ok(self.wake(address, bits, value)),
            // A waiter must expect to wake for no reason, so waking stands in for moving.
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
                Ok(self.wake(address, FUTEX_BITSET_MATCH_ANY, u32::MAX))
            }
            _ => Err(Errno::ENOSYS),
        }
    }

    /// Only a common address can be the same futex in two processes.
    fn wake(&mut self, address: u64, bits: u32, limit: u32) -> u64 {
        let reach = if COMMON.contains(&address) { usize::MAX } else { 1 };
        self.processes().take(reach).fold(0, |woken, (_, threads, _)| {
            woken + threads.wake(address, bits, limit - woken as u32)
        })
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
