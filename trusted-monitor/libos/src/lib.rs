//! The library OS: Linux's system calls, answered inside a trustlet.
//!
//! It runs in ring 3, in the function's own address space, and the monitor trusts it no more than
//! the function. All that it needs from outside is a [`Machine`].
//!
//! In the order that a program meets them: `loader` maps it, `scheduler` serves each of its system
//! calls through `syscalls`, and `step` carries its inputs and outputs. Its children are a `family`.
//! If the function is itself the program, `executable` does what a runtime's shim would, and
//! `service` keeps one running that listens on a port.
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
mod family;
mod fs;
mod function;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod loader;
mod locks;
mod machine;
mod memory;
mod network;
mod scheduler;
mod service;
mod shared;
mod signals;
mod socket;
mod step;
mod stream;
mod syscalls;
mod system;
#[cfg(test)]
mod tests;
mod threads;

use ::syscalls::{Errno, Sysno};

pub use crate::context::{Context, Registers, VECTOR_COMPONENTS};
pub use crate::machine::{Machine, PROGRAM_SPACE};
pub use crate::system::System;

/// What a system call returns.
type Result<T = u64> = core::result::Result<T, Errno>;

/// The call cannot finish yet, and is tried again later. A signal handler interrupts it.
const BLOCKED: Errno = Errno::ERESTARTNOHAND;
/// As [`BLOCKED`], but it goes on after a handler that has `SA_RESTART`.
const BLOCKED_RESTARTABLE: Errno = Errno::ERESTARTSYS;
