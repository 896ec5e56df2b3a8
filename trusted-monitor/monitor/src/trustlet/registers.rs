//! Everything that a trustlet can keep in the processor.

use core::ops::Range;

use hushfire_protocol::layout::XCR0;

/// The size of an XSAVE area for x87, SSE and AVX: all that the measured XCR0 enables.
pub const XSAVE_SIZE: usize = 832;
const MXCSR_OFFSET: usize = 24;
const MXCSR_DEFAULT: u32 = 0x1f80;
const MXCSR_MASK: u32 = 0x2_ffff;
const XSAVE_HEADER: Range<usize> = 512..576;

/// The flags that a trustlet may choose: the arithmetic ones, DF and ID.
const USER_FLAGS: u64 = 0x20_0cd5;
/// IF, so that the host can end a call, and the bit that is always set.
const FIXED_FLAGS: u64 = 0x202;

/// A trustlet's registers. Its segment selectors are not here, because every entry clears them.
#[derive(Clone, Debug)]
#[repr(C, align(64))]
#[expect(missing_docs, reason = "the fields are the processor's registers")]
pub struct Registers {
    /// It comes from the processor or has been checked, so XRSTOR always accepts it.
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

    /// The XSAVE area, and the other registers in the order of a snapshot.
    pub(super) fn parts_mut(&mut self) -> (&mut [u8], impl Iterator<Item = &mut u64>) {
        let Self { rax, rbx, rcx, rdx, rsi, rdi, rbp, fs_base, gs_base, rsp, rip, rflags, .. } =
            self;
        let named = [rax, rbx, rcx, rdx, rsi, rdi, rbp, fs_base, gs_base, rsp, rip, rflags];
        (&mut self.xsave, named.into_iter().chain(&mut self.r8_to_r15))
    }

    /// Whether loading them cannot fault in the monitor (AMD APM volume 4, XRSTOR).
    pub(super) fn can_be_loaded(&self) -> bool {
        let is_canonical = |address: u64| (address as i64) << 16 >> 16 == address as i64;
        let mxcsr = u32::from_le_bytes(self.xsave.as_chunks().0[MXCSR_OFFSET / 4]);
        let header = &self.xsave[XSAVE_HEADER];
        [self.fs_base, self.gs_base, self.rip].into_iter().all(is_canonical)
            && mxcsr & !MXCSR_MASK == 0
            && u64::from(header[0]) & !XCR0 == 0
            && header[1..].iter().all(|&byte| byte == 0)
    }

    /// RFLAGS to enter the trustlet with.
    pub fn safe_rflags(&self) -> u64 {
        self.rflags & USER_FLAGS | FIXED_FLAGS
    }
}
