//! A thread's registers while it is not running.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// The XSAVE components that are saved: x87, SSE and AVX.
pub const VECTOR_COMPONENTS: u32 = 0b111;
/// The size of their XSAVE area.
pub type VectorState = [u8; 832];

const MXCSR_OFFSET: usize = 24;
const DEFAULT_MXCSR: u32 = 0x1f80;
const DEFAULT_FLAGS: u64 = 0x202;

/// The general registers, in the order of Linux's `struct sigcontext`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
#[expect(missing_docs, reason = "each is named for its register")]
pub struct Registers {
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rdi: u64,
    pub rsi: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub rdx: u64,
    pub rax: u64,
    pub rcx: u64,
    pub rsp: u64,
    pub rip: u64,
    pub flags: u64,
}

/// All of a thread's state in the processor.
#[derive(Clone, Debug)]
#[repr(C, align(64))]
pub struct Context {
    /// An XSAVE area, which is why a context is aligned.
    pub vector: VectorState,
    /// The general registers.
    pub registers: Registers,
    /// The thread pointer.
    pub fs_base: u64,
}

impl Context {
    /// The state in which a program or a signal handler starts.
    pub fn new(rip: u64, rsp: u64) -> Self {
        // An empty XSAVE header resets every component, but MXCSR is always loaded.
        let mut vector = VectorState::new_zeroed();
        vector[MXCSR_OFFSET..][..4].copy_from_slice(DEFAULT_MXCSR.as_bytes());
        let registers = Registers { rip, rsp, flags: DEFAULT_FLAGS, ..Registers::new_zeroed() };
        Self { vector, registers, fs_base: 0 }
    }
}
