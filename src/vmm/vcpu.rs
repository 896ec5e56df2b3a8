//! The thread that runs a kernel's vCPU until the VM ends.

use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use vmm_sys_util::signal::{SIGRTMIN, register_signal_handler, unblock_signal};

use crate::board::{Hardware, Pass};
use crate::ending::Ending;
use crate::seccomp::{self, Role};

/// A vCPU that runs a kernel.
pub trait Run: Send + 'static {
    /// Why the vCPU cannot go on.
    type Error: Display;

    /// Runs the guest up to its next exit, and serves that.
    fn step(&mut self, hardware: &Hardware) -> Result<(), Self::Error>;

    /// Finishes the instruction that made the last exit, so that the vCPU's state can be read.
    fn settle(&mut self, _hardware: &Hardware) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Tells the guest, if it can be told, that it was paused.
    fn resumed(&mut self) {}
}

pub fn spawn(
    index: u8,
    mut vcpu: impl Run,
    hardware: Arc<Hardware>,
    pass: Pass,
    ending: Arc<Ending>,
) -> io::Result<JoinHandle<()>> {
    let run = move || {
        if let Err(error) = seccomp::confine(Role::Vcpu) {
            return ending.announce(Err(error.to_string()));
        }
        let mut outcome = Ok(());
        while outcome.is_ok() && !hardware.ports.i8042.wants_reset() {
            outcome = match pass.must_wait() {
                false => vcpu.step(&hardware),
                true => vcpu.settle(&hardware).map(|()| {
                    pass.wait_while_closed();
                    vcpu.resumed();
                }),
            };
        }
        ending.announce(outcome.map_err(|cause| cause.to_string()));
    };
    thread::Builder::new().name(format!("fc_vcpu {index}")).spawn(run)
}

/// Gives a signal that does nothing but make KVM_RUN return, in this thread and those it starts.
pub fn kick_signal() -> io::Result<c_int> {
    extern "C" fn only_interrupt(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}

    register_signal_handler(SIGRTMIN(), only_interrupt)?;
    // A process inherits the signals that its parent had blocked.
    unblock_signal(SIGRTMIN()).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(SIGRTMIN())
}
