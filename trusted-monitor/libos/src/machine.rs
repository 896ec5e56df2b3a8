//! What the library OS needs of the trustlet around it.

use alloc::vec::Vec;
use core::ops::Range;

use hushfire_protocol::trustlet::{Call, LIBOS, Step, USER_SPACE};

/// The addresses of all processes. The library OS keeps its own memory above them.
pub const PROGRAM_SPACE: Range<u64> = USER_SPACE.start..LIBOS;

/// The monitor, the processor's counter and the program's memory. Tests bring their own.
pub trait Machine {
    /// Makes a monitor call, and says whether it was accepted.
    fn call(&mut self, call: Call, arguments: [u64; 4]) -> bool;

    /// Makes one whose last two arguments are the address and length of `bytes`. Gives its result.
    fn call_on(&mut self, call: Call, arguments: [u64; 2], bytes: &mut [u8]) -> Option<u64>;

    /// Ends the step and the runtime, with this explanation.
    fn exit(&self, message: &str) -> !;

    /// The time-stamp counter.
    fn ticks(&self) -> u64;

    /// The present step.
    fn step(&self) -> Step;

    /// Copies a part of the step's input to the program's memory.
    fn copy_input(&mut self, part: Range<usize>, address: u64);

    /// The step's whole input.
    fn input(&self) -> Vec<u8>;

    /// The same, memory that no later step changes.
    fn keep_input(&mut self) -> &'static [u8];

    /// Writes `bytes` at `offset` in the log, and makes the log end there.
    fn log(&self, offset: usize, bytes: &[u8]);

    /// Memory of the program that is mapped readable.
    fn bytes(&self, address: u64, len: usize) -> &[u8];

    /// Memory of the program that is mapped writable.
    fn bytes_mut(&mut self, address: u64, len: usize) -> &mut [u8];
}
