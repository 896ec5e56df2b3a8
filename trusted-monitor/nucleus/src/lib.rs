//! The nucleus as the monitor sees it: where it lies, what it can be asked, and the page they share.
//!
//! The nucleus is all of ring 0. It saves no general register but RAX and takes no decision: a trap
//! in a trustlet goes to the monitor with the registers as they are, and the monitor comes back with
//! a [`call`].
#![no_std]
#![forbid(unsafe_code)]

use hushfire_protocol::layout::MONITOR_LOAD_ADDRESS;
use hushfire_protocol::layout::segment::{USER_CODE, USER_DATA};

/// The physical address of the first vCPU's [`Exchange`]. The nucleus's code and its IDT are the pages before.
pub const EXCHANGE: u64 = MONITOR_LOAD_ADDRESS + 0x2000;
/// The CR3 of each further vCPU, by its index, or zero while it has to wait.
///
/// Those tables map an exchange of the vCPU's own, at the same virtual address as any other's.
pub const VCPU_ROOTS: u64 = EXCHANGE + 0x800;
/// The physical address of the three tables that map the nucleus, starting with their PDPT.
pub const TABLES: u64 = EXCHANGE + 0x1000;
/// The PML4 entry that points at [`TABLES`] in every address space.
pub const ROOT_INDEX: usize = 511;
/// Where the monitor is unpacked and starts. The library OS follows it, after its `u64` length.
pub const MONITOR: u64 = MONITOR_LOAD_ADDRESS + 0xe_0000;
/// The lowest address of the monitor's stack, which grows down from [`MONITOR`] over the packed copy.
pub const MONITOR_STACK: u64 = MONITOR - 0x4_0000;
/// [`Exchange::fault_address`] if no access has faulted since the trustlet was entered.
///
/// The host can inject any exception, but only the processor writes CR2, and never with this
/// non-canonical address.
pub const NO_FAULT: u64 = 1 << 63;

/// What the monitor asks of the nucleus, each as the four bytes of the instruction that asks.
///
/// Each is `ud2` and a tag, and changes RAX. Any other trap in the monitor ends the VM.
pub mod call {
    const fn instruction(tag: u8) -> u32 {
        u32::from_le_bytes([0x0f, 0x0b, b'n', tag])
    }

    /// Runs the trustlet that the [`Exchange`](crate::Exchange) describes, until it traps.
    pub const ENTER: u32 = instruction(b'e');
    /// Executes VMGEXIT on the GHCB.
    pub const EXIT: u32 = instruction(b'x');
    /// Validates the pages from RSI up to RDI, or ends the VM. Changes RCX, RDX and RSI.
    pub const VALIDATE: u32 = instruction(b'v');
    /// The same, but it rescinds their validation.
    pub const RESCIND: u32 = instruction(b'i');
    /// Loads [`Exchange::monitor_root`](crate::Exchange::monitor_root) into CR3.
    pub const SWITCH: u32 = instruction(b'r');
    /// Ends the VM with the termination request in EDI.
    pub const STOP: u32 = instruction(b's');
}

/// What the processor pushes on a trap, and pops on the way back.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Frame {
    /// RIP.
    pub rip: u64,
    cs: u64,
    /// RFLAGS.
    pub rflags: u64,
    /// RSP.
    pub rsp: u64,
    ss: u64,
}

impl Frame {
    /// A frame that returns to ring 3.
    pub const fn new(rip: u64, rflags: u64, rsp: u64) -> Self {
        Self { rip, cs: USER_CODE as u64, rflags, rsp, ss: USER_DATA as u64 }
    }
}

/// The start of the nucleus's one writable page, which the monitor maps too.
///
/// The order matters. Ring 0 only ever points RSP at one of the three frames, so a trap taken in
/// ring 0 leaves RSP below `error_code`, where none from ring 3 can. More such traps run down into
/// the read-only page below, and never reach the fields above.
#[repr(C, align(16))]
pub struct Exchange {
    /// Where the monitor goes on when a trustlet traps.
    pub to_monitor: Frame,
    /// Where [`call::ENTER`] goes.
    pub to_trustlet: Frame,
    /// Pushed by some traps, at the host's choice, and never read.
    pub error_code: u64,
    /// The last trap from ring 3. The TSS's stack ends with it.
    pub trapped: Frame,
    /// RAX at that trap.
    pub trapped_rax: u64,
    /// CR2 at the last trap in a trustlet, or [`NO_FAULT`].
    pub fault_address: u64,
    /// RAX for [`call::ENTER`].
    pub trustlet_rax: u64,
    /// CR3 for [`call::ENTER`].
    pub trustlet_root: u64,
    /// The monitor's CR3.
    pub monitor_root: u64,
    /// Nonzero while a trustlet runs.
    pub in_trustlet: u64,
}

// The processor aligns the stack to 16 bytes before it pushes a frame.
const _: () = assert!(core::mem::offset_of!(Exchange, trapped_rax) % 16 == 0);
