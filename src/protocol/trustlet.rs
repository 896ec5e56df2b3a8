//! What the monitor and the library OS agree on: a trustlet's address space, and monitor calls.
//!
//! A runtime advances in steps. The monitor writes a [`Step`] and its input, and runs the trustlet
//! until it calls [`Call::Finish`]. There the monitor may freeze it and fork it; in each fork, that
//! call returns into the next step.
//!
//! ```text
//! Start ── Finish ─┬─ Load ── Finish ─┬─ Call ── Finish (reset to the function)
//!       a zygote   │      a function  └─ Call ── Finish ── Call ── … (a session)
//!                  └─ Load ── …
//! ```
//!
//! Memory is filled on first touch. If there is none left, or an image block is wrong, the monitor
//! aborts the step, and the trustlet never learns of it.

use core::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The most bytes in a step's input or output.
pub const MAX_DATA_SIZE: usize = 256 << 20;
/// The most bytes in a step's log.
pub const MAX_LOG_SIZE: usize = 4 << 20;

/// The bytes in a stored file's reference. The last four are the file's length, big-endian.
pub const REFERENCE_SIZE: usize = 36;
/// The most bytes in an endpoint's `host:port`.
pub const MAX_ENDPOINT_SIZE: usize = 260;

/// The addresses that a trustlet may map.
pub const USER_SPACE: Range<u64> = 0x1_0000..0x7f00_0000_0000;
/// Where a call's data objects lie, one after the other, each from a multiple of [`OBJECT_GRAIN`].
///
/// Those that it is handed come first, and are read-only. All are unmapped when the step ends.
pub const OBJECTS: Range<u64> = USER_SPACE.end..USER_SPACE.end + (512 << 30);
/// Objects are made of large pages, so that handing one over costs next to nothing.
pub const OBJECT_GRAIN: usize = 2 << 20;
/// The most objects that one call creates.
pub const MAX_OBJECTS: usize = 256;
/// Where the library OS is linked. Its first byte is where `syscall` lands, in ring 3,
/// with RCX and R11 set as that instruction sets them.
///
/// A zygote starts at its entry point with no stack. The monitor maps its [`Segment`]s,
/// [`STEP`], [`LOG`] and [`IMAGE`], and nothing else at or above this address.
pub const LIBOS: u64 = 0x7000_0000_0000;
/// The addresses below [`LIBOS`] are spans of this size, which can be copied and swapped whole.
///
/// That is all that the monitor knows of processes: one runs in the first span, and the others wait.
pub const SPAN: u64 = 1 << 40;
/// A [`Step`], followed at once by its input. Writable.
pub const STEP: u64 = LIBOS + (1 << 30);
/// The log: a `u64` length, then that many bytes. Writable.
///
/// The monitor zeroes the length before a step and collects the bytes however the step ends.
pub const LOG: u64 = LIBOS + (2 << 30);
/// The contents of the zygote image, without its index. Read-only.
pub const IMAGE: u64 = LIBOS + (1 << 40);

/// A monitor call: `ud2`, then two bytes that tell it from a compiler's trap.
///
/// RAX holds a [`Call`], and RDI, RSI, RDX and RCX its arguments. RAX returns [`REFUSED`], or
/// else zero unless the call says otherwise. Every other register keeps its value.
pub const CALL_INSTRUCTION: [u8; 4] = [0x0f, 0x0b, b'h', b'f'];
/// The result of a call whose arguments are wrong. It never depends on what the host does.
pub const REFUSED: u64 = u64::MAX;

/// The pages can be read. As on Linux, the other two permissions imply it.
pub const READ: u64 = 1;
/// The pages can be written. Writes are always private.
pub const WRITE: u64 = 2;
/// The pages can be executed.
pub const EXECUTE: u64 = 4;
/// The source of pages that start as zeros.
pub const ZEROS: u64 = u64::MAX;

/// The start of the library OS as the monitor's image holds it. Each segment's bytes follow.
///
/// The build reads the ELF file, so that no parser of those is among the trusted code.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Program {
    /// Where it starts.
    pub entry: u64,
    /// Its code, constants and data.
    pub segments: [Segment; 3],
}

/// A part of the library OS.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Segment {
    /// Where it is mapped.
    pub address: u64,
    /// How many bytes it has.
    pub len: u64,
    /// How many of those are in the image. The rest are zeros.
    pub stored_len: u64,
    /// [`READ`], and perhaps [`WRITE`] or [`EXECUTE`].
    pub permissions: u64,
}

/// Monitor calls. Addresses, lengths of mappings and image offsets are multiples of the page size.
/// No length is above [`SPAN`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u64)]
pub enum Call {
    /// `(address, len, permissions, source)`: replaces what is there with pages that start as
    /// [`ZEROS`], or as the image's contents from the offset `source`.
    Map = 1,
    /// `(address, len)`: removes what is there.
    Unmap,
    /// `(address, len, permissions)`: changes permissions. Refused unless all of it is mapped.
    Protect,
    /// `(address, len)`: returns the pages there to how they started, and frees their memory.
    Discard,
    /// `(nanoseconds)`: gives up the vCPU for at most about that long. It may return at once.
    Wait,
    /// `(outcome, address, len)`: ends the step with an [`Outcome`] and that output.
    Finish,
    /// `(len)`: maps a new, writable object of zeros after the last. Only a call may.
    Create,
    /// `(reference, _, address, len)`: writes the stored file that the [`REFERENCE_SIZE`] bytes at
    /// `reference` stand for. Refused if the function may not read the store, or `len` is wrong.
    Fetch,
    /// `(reference, _, address, len)`: stores these bytes, and writes their reference.
    Store,
    /// `(index, _, address, len)`: writes a `host:port` that the function may reach, and returns
    /// its length. Refused past the last.
    Endpoint,
    /// `(connection, index)`: connects to that endpoint. Only a call in a session may.
    ///
    /// This and the next three are the [errands](crate::errand::Verb) of their names. Each returns
    /// the host's number in the upper half of RAX, and the length of its data in the lower.
    Connect,
    /// `(connection, _, address, len)`
    Send,
    /// `(connections, nanoseconds, address, len)`
    Receive,
    /// `(connection)`
    Close,
    /// `(from, to)`: makes the [`SPAN`] at `to` a copy-on-write copy of the one at `from`.
    Copy,
    /// `(one, other)`: makes the spans at these addresses change places.
    Swap,
    /// `(verb, order, address, len)`: runs a volume's [errand](crate::errand::Verb), with the
    /// [`Order`](crate::volume::Order) at `order`. Only a service's call may. It returns as `Connect`.
    Volume,
}

/// How a trustlet says that a step ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u64)]
pub enum Outcome {
    /// The output is the result, as JSON.
    Success = 0,
    /// The output is UTF-8 that says what went wrong. The runtime can take another step.
    Failure,
    /// As `Failure`, but the runtime has ended, and the call never returns.
    Exit,
    /// The output is the result, as raw bytes.
    RawSuccess,
}

/// What a step is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u64)]
pub enum StepKind {
    /// Start the runtime that the image names. There is no input.
    Start = 0,
    /// Load a function. The input is its [tree](crate::tree) of files.
    Load,
    /// Call the function with the input, which is JSON.
    Call,
    /// Call it with raw bytes.
    RawCall,
    /// Call it with several values of a chain, or with one that has data objects.
    ///
    /// The input is a line of JSON, then the bytes of each value. The line is an array with
    /// `[name, is raw, length, [each object's length]]` for each.
    ChainCall,
}

/// What the monitor tells a trustlet at the start of each step.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Step {
    /// What to do.
    pub kind: StepKind,
    /// A process identifier. It is new whenever the trustlet was forked or reset.
    pub pid: u64,
    /// The time now, in nanoseconds since 1970, as the caller or provider states it.
    pub unix_nanos: u64,
    /// The rate of the time-stamp counter in kHz, as the host states it. Never zero.
    pub tsc_khz: u64,
    /// Fresh randomness.
    pub seed: [u8; 32],
    /// How many bytes of input follow.
    pub input_len: u64,
}
