//! The library OS: Linux's system calls, answered inside a trustlet.
//!
//! It runs in ring 3, in the function's own address space, and the monitor trusts it no more than
//! the function. All that it needs from outside is a [`Machine`].
//!
//! In the order that a program meets them: `loader` maps it, `process` serves each of its system
//! calls through `syscalls`, and `step` carries its inputs and outputs. If the function is itself
//! the program, `executable` does what a runtime's shim would.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod abi;
mod clock;
mod context;
mod descriptors;
mod executable;
mod fs;
mod function;
mod loader;
mod machine;
mod memory;
mod network;
mod process;
mod signals;
mod step;
mod stream;
mod syscalls;
#[cfg(test)]
mod tests;
mod threads;

use ::syscalls::{Errno, Sysno};

pub use crate::context::{Context, Registers, VECTOR_COMPONENTS};
pub use crate::machine::{Machine, PROGRAM_SPACE};
pub use crate::process::Process;

/// What a system call returns.
type Result<T = u64> = core::result::Result<T, Errno>;

/// The call cannot finish yet, and is tried again later. A signal handler interrupts it.
const BLOCKED: Errno = Errno::ERESTARTNOHAND;
/// As [`BLOCKED`], but it goes on after a handler that has `SA_RESTART`.
const BLOCKED_RESTARTABLE: Errno = Errno::ERESTARTSYS;
