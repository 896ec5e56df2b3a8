//! The thread that runs a kernel's vCPU until the VM ends.

use std::fmt::Display;
use std::sync::Arc;
use std::{io, thread};

use crate::devices::Ports;
use crate::ending::Ending;

/// A vCPU that runs a kernel.
pub trait Run: Send + 'static {
    /// Why the vCPU cannot go on.
    type Error: Display;

    /// Runs the guest up to its next exit, and serves that.
    fn step(&mut self, ports: &mut Ports) -> Result<(), Self::Error>;
}

pub fn spawn(mut vcpu: impl Run, mut ports: Ports, ending: Arc<Ending>) -> io::Result<()> {
    let run = move || {
        let mut outcome = Ok(());
        while outcome.is_ok() && !ports.wants_reset() {
            outcome = vcpu.step(&mut ports);
        }
        ending.announce(outcome.map_err(|cause| cause.to_string()));
    };
    thread::Builder::new().name("fc_vcpu 0".to_owned()).spawn(run).map(drop)
}
