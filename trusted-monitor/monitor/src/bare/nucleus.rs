//! Calls to the nucleus, all but the one that [`switch`](super::switch) makes.

use core::arch::asm;
use core::ops::Range;

use hushfire_nucleus::{EXCHANGE, Exchange, call};
use hushfire_protocol::stop::Stop;

/// Ends the VM.
pub fn stop(reason: Stop) -> ! {
    // SAFETY: the nucleus does not return.
    unsafe { asm!(".long {}", const call::STOP, in("rdi") reason.request(), options(noreturn)) }
}

/// Executes VMGEXIT.
pub fn vmgexit() {
    // SAFETY: the host can change only the shared window, to which no reference ever points.
    unsafe { asm!(".long {}", const call::EXIT, out("rax") _, options(nostack)) }
}

/// Validates pages of RAM, or ends the VM. They then hold whatever the host chose.
///
/// # Safety
/// The range must be whole pages, mapped, not empty, and never validated before.
pub unsafe fn validate(pages: Range<u64>) {
    // SAFETY: pages that were never valid hold nothing of ours.
    unsafe {
        asm!(
            ".long {}", const call::VALIDATE,
            inout("rsi") pages.start => _, inout("rdi") pages.end => _,
            out("rax") _, out("rcx") _, out("rdx") _,
            options(nostack),
        );
    }
}

/// Moves the first vCPU to other page tables for good.
///
/// # Safety
/// They must map the nucleus, and all that the monitor uses, at the same addresses as before.
pub unsafe fn switch_to(root: u64) {
    // SAFETY: the caller vouches for the tables, and the exchange is mapped in both.
    unsafe {
        (*(EXCHANGE as *mut Exchange)).monitor_root = root;
        asm!(".long {}", const call::SWITCH, out("rax") _, options(nostack));
    }
}
