//! Seccomp filters, which leave each thread only the system calls that its work needs.
//!
//! A thread inherits its parent's filters and can only add to them. So the main thread takes the
//! widest list before it reads any input, every other thread starts with that, and those that
//! face the guest narrow it. Any other call raises SIGSYS, which [`signals`](crate::signals) names.

mod lists;
mod program;

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Set before there is a second thread.
static ENABLED: AtomicBool = AtomicBool::new(false);

/// The kernel refused a filter.
#[derive(Debug, thiserror::Error)]
#[error("cannot install a seccomp filter (--no-seccomp does without): {0}")]
pub struct Error(io::Error);

/// What a thread does.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    /// Serves the API, builds the VM, and runs the monitor's vCPU.
    Api,
    /// Runs a kernel's vCPU.
    Vcpu,
    /// Serves the virtio devices.
    Virtio,
    /// Moves data between descriptors that are open already.
    Worker,
}

/// Confines this thread, which must be the only one, and all that it starts.
pub fn enable() -> Result<(), Error> {
    // SAFETY: This option takes only numbers.
    check(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64) }.into())?;
    ENABLED.store(true, Relaxed);
    confine(Role::Api)
}

/// Narrows this thread's filter for good, if filters are enabled.
pub(crate) fn confine(role: Role) -> Result<(), Error> {
    if !ENABLED.load(Relaxed) {
        return Ok(());
    }
    let mut code = program::compile(lists::of(role));
    let filter = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    // SAFETY: The kernel copies `filter` and the instructions that it counts, and keeps neither.
    check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &filter) })
}

fn check(result: i64) -> Result<(), Error> {
    if result == 0 { Ok(()) } else { Err(Error(io::Error::last_os_error())) }
}

#[cfg(test)]
mod tests;
