//! The CPU time of a process.

use std::io;
use std::time::Duration;

use anyhow::{Result, ensure};

/// The CPU time of all of a process's threads, in user space, the kernel and guests.
pub struct CpuClock(libc::clockid_t);

impl CpuClock {
    pub fn of(pid: u32) -> Result<Self> {
        let mut clock = 0;
        // SAFETY: the call writes one clock identifier, and `clock` is one.
        let error = unsafe { libc::clock_getcpuclockid(pid.try_into()?, &mut clock) };
        ensure!(error == 0, "no CPU clock: {}", io::Error::from_raw_os_error(error));
        Ok(Self(clock))
    }

    pub fn now(&self) -> Result<Duration> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call writes one `timespec`, and `time` is one.
        let result = unsafe { libc::clock_gettime(self.0, &mut time) };
        ensure!(result == 0, "cannot read a CPU clock: {}", io::Error::last_os_error());
        Ok(Duration::new(time.tv_sec.try_into()?, time.tv_nsec.try_into()?))
    }
}
