//! The process's standard input, as the console's keyboard.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::thread;

use vmm_sys_util::terminal::Terminal;

use super::Ports;
use crate::seccomp::{self, Role};

/// Passes standard input to the serial port until it ends.
///
/// A terminal stops echoing and editing lines, since the guest does that, until [`release`].
pub fn attach(ports: Arc<Ports>) -> io::Result<()> {
    if is_in_background() {
        return Ok(());
    }
    // A handle of its own, so that a read holds no lock that `release` needs.
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    io::stdin().lock().set_raw_mode()?;
    thread::Builder::new().name("fc_serial".to_owned()).spawn(move || relay(input, &ports))?;
    Ok(())
}

/// Gives a terminal its echo and line editing back.
pub fn release() {
    if !is_in_background() {
        // A terminal that has hung up needs neither.
        let _ = io::stdin().lock().set_canon_mode();
    }
}

fn relay(mut input: File, ports: &Ports) {
    if let Err(error) = seccomp::confine(Role::Worker) {
        return log::warn!("The console gets no input: {error}");
    }
    let mut buffer = [0; 256];
    loop {
        match input.read(&mut buffer) {
            Ok(0) => return,
            Ok(len) => ports.serial.receive(&buffer[..len]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            // Whoever shares the file may have made it non-blocking.
            Err(error) if error.kind() == ErrorKind::WouldBlock => await_input(&input),
            Err(error) => return log::debug!("The console gets no more input: {error}"),
        }
    }
}

fn await_input(input: &File) {
    let mut request = libc::pollfd { fd: input.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: The kernel reads and writes one `pollfd`, which is the local.
    unsafe { libc::poll(&mut request, 1, -1) };
}

/// Whether standard input is a terminal that would stop this process for touching it.
fn is_in_background() -> bool {
    // SAFETY: Both calls take and give integers, and touch none of our memory.
    let (foreground, ours) = unsafe { (libc::tcgetpgrp(libc::STDIN_FILENO), libc::getpgrp()) };
    foreground != -1 && foreground != ours
}
