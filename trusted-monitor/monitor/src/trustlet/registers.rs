//! Everything that a trustlet can keep in the processor.

/// The size of an XSAVE area for x87, SSE and AVX: all that the measured XCR0 enables.
pub const XSAVE_SIZE: usize = 832;
const MXCSR_OFFSET: usize = 24;
const MXCSR_DEFAULT: u32 = 0x1f80;

/// The flags that a trustlet may choose: the arithmetic ones, DF and ID.
const USER_FLAGS: u64 = 0x20_0cd5;
/// IF, so that the host can end a call, and the bit that is always set.
const FIXED_FLAGS: u64 = 0x202;

/// A trustlet's registers. Its segment selectors are not here, because every entry clears them.
#[derive(Clone, Debug)]
#[repr(C, align(64))]
#[expect(missing_docs, reason = "the fields are the processor's registers")]
pub struct Registers {
    /// Only the processor changes it, so XRSTOR always accepts it.
    xsave: [u8; XSAVE_SIZE],
    pub rax: u64,
    pub rbx: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub rbp: u64,
    pub r8_to_r15: [u64; 8],
    pub fs_base: u64,
    pub gs_base: u64,
    pub rsp: u64,
    pub rip: u64,
    pub rflags: u64,
}

impl Registers {
    /// The state of a program that starts at `rip`.
    pub fn new(rip: u64) -> Self {
        let mut xsave = [0; XSAVE_SIZE];
        xsave[MXCSR_OFFSET..][..4].copy_from_slice(&MXCSR_DEFAULT.to_le_bytes());
        let [rax, rbx, rcx, rdx, rsi, rdi, rbp, fs_base, gs_base, rsp, rflags] = [0; 11];
        let r8_to_r15 = [0; 8];
        Self {
            xsave,
            rax,
            rbx,
            rcx,
            rdx,
            rsi,
            rdi,
            rbp,
            r8_to_r15,
            fs_base,
            gs_base,
            rsp,
            rip,
            rflags,
        }
    }

    /// RFLAGS to enter the trustlet with.
    pub fn safe_rflags(&self) -> u64 {
        self.rflags & USER_FLAGS | FIXED_FLAGS
    }
}
