//! The scheduler's settings, which are fixed: the ordinary policy, on the only CPU.

use linux_raw_sys::general::{
    SCHED_BATCH, SCHED_DEADLINE, SCHED_FIFO, SCHED_IDLE, SCHED_NORMAL, SCHED_RR,
};

use crate::{Errno, Result, System};

const FIRST_CPU_ONLY: u8 = 1;

/// The lowest and the highest priority of a policy.
pub fn priorities(policy: u32) -> Result<[u64; 2]> {
    match policy {
        SCHED_FIFO | SCHED_RR => Ok([1, 99]),
        SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE | SCHED_DEADLINE => Ok([0, 0]),
        _ => Err(Errno::EINVAL),
    }
}

impl System {
    /// The system, if `id` names a process or a thread. Zero names the caller.
    pub(super) fn named(&mut self, id: u64) -> Result<&mut Self> {
        let id = id as u32;
        let found = id == 0
            || self.processes().any(|(process, threads, _)| {
                process.pid == id || threads.all().any(|thread| thread.id == id)
            });
        if found { Ok(self) } else { Err(Errno::ESRCH) }
    }

    pub(super) fn affinity(&mut self, len: u64, address: u64) -> Result {
        if len < 8 {
            return Err(Errno::EINVAL);
        }
        self.memory.write(address, &u64::from(FIRST_CPU_ONLY))?;
        Ok(8)
    }

    pub(super) fn set_affinity(&mut self, len: u64, address: u64) -> Result {
        let allowed = len != 0 && self.memory.read::<u8>(address)? & FIRST_CPU_ONLY != 0;
        if allowed { Ok(0) } else { Err(Errno::EINVAL) }
    }

    /// `struct sched_param` holds only a priority, and the ordinary policy has only zero.
    pub(super) fn set_policy(&mut self, policy: u32, parameters: u64) -> Result {
        let [lowest, highest] = priorities(policy)?;
        if !(lowest..=highest).contains(&self.memory.read::<u32>(parameters)?.into()) {
            return Err(Errno::EINVAL);
        }
        if policy == SCHED_NORMAL { Ok(0) } else { Err(Errno::EPERM) }
    }
}
