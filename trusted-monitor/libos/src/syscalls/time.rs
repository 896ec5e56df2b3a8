//! Reading the clocks, and sleeping.

use linux_raw_sys::general::*;

use crate::abi::{NANOS_PER_SECOND, Time, Timespec, Timeval};
use crate::loader::CLOCK_TICKS_PER_SECOND;
use crate::{Errno, Result, System};

impl System {
    pub(super) fn time_on(&self, clock: u32) -> Result {
        match clock {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_TAI => Ok(self.clock.unix()),
            CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_BOOTTIME => {
                Ok(self.clock.monotonic())
            }
            CLOCK_PROCESS_CPUTIME_ID | CLOCK_THREAD_CPUTIME_ID => Ok(self.clock.processor()),
            // glibc makes a negative number of a process's or thread's identifier to name its clock.
            _ if (clock as i32) < 0 => Ok(self.clock.processor()),
            _ => Err(Errno::EINVAL),
        }
    }

    /// The nanoseconds in the timeout at `address`, which is null for none.
    pub(super) fn timeout<const UNIT: u64>(&self, address: u64) -> Result<Option<u64>> {
        self.memory.read_optional(address)?.map(Time::<UNIT>::nanos).transpose()
    }

    pub(super) fn resolution(&mut self, clock: u32, address: u64) -> Result {
        self.time_on(clock)?;
        self.memory.write_optional(address, &Timespec::from_nanos(1))
    }

    pub(super) fn seconds(&mut self, address: u64) -> Result {
        let seconds = self.clock.unix() / NANOS_PER_SECOND;
        self.memory.write_optional(address, &seconds)?;
        Ok(seconds)
    }

    pub(super) fn times(&mut self, address: u64) -> Result {
        const TICK: u64 = NANOS_PER_SECOND / CLOCK_TICKS_PER_SECOND;
        self.memory.write_optional(address, &[self.clock.processor() / TICK, 0, 0, 0])?;
        Ok(self.clock.monotonic() / TICK)
    }

    /// Of `struct rusage`, only its first field is counted: the time in user mode.
    pub(super) fn usage(&mut self, who: i32, address: u64) -> Result {
        self.memory.bytes_mut(address, size_of::<rusage>() as u64)?.fill(0);
        let nanos = if who == RUSAGE_CHILDREN { 0 } else { self.clock.processor() };
        self.memory.write(address, &Timeval::from_nanos(nanos))
    }

    pub(super) fn sleep(&mut self, clock: u32, flags: u32, request: u64, remainder: u64) -> Result {
        let (now, nanos) = (self.time_on(clock)?, self.memory.read::<Timespec>(request)?.nanos()?);
        let absolute = flags & TIMER_ABSTIME != 0;
        // Sleeping for no time is how programs let other threads run.
        self.end_slice();
        let result = self.wait(Some(if absolute { nanos.saturating_sub(now) } else { nanos }));
        if let (Err(_), false, Some(deadline)) = (result, absolute, self.threads.current.deadline) {
            let left = Timespec::from_nanos(deadline - self.clock.monotonic());
            self.memory.write_optional(remainder, &left)?;
        }
        result.map(|()| 0)
    }
}
