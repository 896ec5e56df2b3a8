//! What the system says about itself. None of it comes from the host.

use linux_raw_sys::general::{RLIM_NLIMITS, RLIMIT_NOFILE, RLIMIT_NPROC, RLIMIT_STACK};
use rand_core::Rng;

use crate::abi::{NANOS_PER_SECOND, USER_ID};
use crate::descriptors::MAX_DESCRIPTORS;
use crate::family::MAX_PROCESSES;
use crate::loader::STACK_SIZE;
use crate::{Errno, Result, System};

/// Reported as the size of memory and of `/tmp`. The real amount is the host's choice, so a result
/// must not depend on it.
pub const NOMINAL_MEMORY: u64 = 1 << 30;

/// There is one user and one group, so a call may only ask for that, or for no change (-1).
pub fn keep_identity(ids: &[u64]) -> Result {
    let unchanged = ids.iter().all(|&id| matches!(id as u32, USER_ID | u32::MAX));
    if unchanged { Ok(0) } else { Err(Errno::EPERM) }
}

impl System {
    pub(super) fn fill_random(&mut self, address: u64, len: u64) -> Result {
        self.random.fill_bytes(self.memory.bytes_mut(address, len)?);
        Ok(len)
    }

    pub(super) fn name_system(&mut self, address: u64) -> Result {
        let utsname = ["Linux", "trustlet", "6.1.0", "Hushfire", "x86_64", "(none)"].map(|text| {
            let mut field = [0u8; 65];
            field[..text.len()].copy_from_slice(text.as_bytes());
            field
        });
        self.memory.write(address, &utsname)
    }

    pub(super) fn describe_system(&mut self, address: u64) -> Result {
        let (uptime, total, free) =
            (self.clock.monotonic() / NANOS_PER_SECOND, NOMINAL_MEMORY, NOMINAL_MEMORY);
        let (processes, unit) = (1, 1);
        let sysinfo = [uptime, 0, 0, 0, total, free, 0, 0, 0, 0, processes, 0, 0, unit];
        self.memory.write(address, &sysinfo)
    }

    /// Limits are fixed, so setting one succeeds only if it changes nothing.
    pub(super) fn limit(&mut self, resource: u32, new: u64, old: u64) -> Result {
        let limits = [match resource {
            RLIMIT_STACK => STACK_SIZE,
            RLIMIT_NPROC => MAX_PROCESSES as u64,
            RLIMIT_NOFILE => MAX_DESCRIPTORS,
            ..RLIM_NLIMITS => u64::MAX,
            _ => return Err(Errno::EINVAL),
        }; 2];
        if self.memory.read_optional::<[u64; 2]>(new)?.is_some_and(|new| new != limits) {
            return Err(Errno::EPERM);
        }
        self.memory.write_optional(old, &limits)
    }

    pub(super) fn cpu_and_node(&mut self, cpu: u64, node: u64) -> Result {
        self.memory.write_optional(cpu, &0u32)?;
        self.memory.write_optional(node, &0u32)
    }
}
