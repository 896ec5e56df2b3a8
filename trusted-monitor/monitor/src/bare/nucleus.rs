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
/// The range must be whole pages, mapped, not empty, and not valid with any backing page.
pub unsafe fn validate(pages: Range<u64>) {
    // SAFETY: pages that are not valid hold nothing of ours.
    unsafe {
        asm!(
            ".long {}", const call::VALIDATE,
            inout("rsi") pages.start => _, inout("rdi") pages.end => _,
            out("rax") _, out("rcx") _, out("rdx") _,
            options(nostack),
        );
    }
}

/// As [`validate`], and zeroes them: the host can bring back a page that held keys.
///
/// # Safety
/// As for [`validate`].
pub unsafe fn validate_zeroed(pages: Range<u64>) {
    let (start, len) = (pages.start as *mut u8, (pages.end - pages.start) as usize);
    // SAFETY: the caller vouches for the range, and nothing refers to pages that were not valid.
    unsafe {
        validate(pages);
        start.write_bytes(0, len);
    }
}

/// Rescinds the validation of pages, or ends the VM.
///
/// # Safety
/// The range must be whole pages, mapped and not empty, and untouched until it is validated again.
pub unsafe fn rescind(pages: Range<u64>) {
    // SAFETY: the caller gives the pages up.
    unsafe {
        asm!(
            ".long {}", const call::RESCIND,
            inout("rsi") pages.start => _, inout("rdi") pages.end => _,
            out("rax") _, out("rcx") _, out("rdx") _,
            options(nostack),
        );
    }
}

/// Loads this vCPU's CR3 again. No page is global, so that drops all its translations.
pub fn flush() {
    // SAFETY: the tables stay the same, or are those that `switch_to` has vouched for.
    unsafe { asm!(".long {}", const call::SWITCH, out("rax") _, options(nostack)) }
}

/// Moves the first vCPU to other page tables for good.
///
/// # Safety
/// They must map the nucleus, and all that the monitor uses, at the same addresses as before.
pub unsafe fn switch_to(root: u64) {
    // SAFETY: the caller vouches for the tables, and the exchange is mapped in both.
    unsafe { (*(EXCHANGE as *mut Exchange)).monitor_root = root };
    flush();
}
