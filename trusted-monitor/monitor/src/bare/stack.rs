//! The monitor's stack, and requests that are suspended.
//!
//! Each vCPU maps its own stack at the same address. So a request is suspended by copying the part
//! that it uses to the heap, and any vCPU can copy that back and go on. A request that is never
//! suspended pays nothing, and every stack keeps its guard.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use core::arch::{asm, naked_asm};
use core::mem::MaybeUninit;

use hushfire_monitor::Monitor;
use hushfire_monitor::ledger::Payer;
use hushfire_nucleus::{MONITOR, MONITOR_STACK, ROOT_INDEX};
use hushfire_protocol::layout::{GIB, LARGE_PAGE};
use spin::{Mutex, Once};

use super::machine::{Bare, copy_once};

pub const SIZE: u64 = MONITOR - MONITOR_STACK;
pub const STACK_ROOT_INDEX: usize = ROOT_INDEX - 1;
/// The last large page that the stack's root entry maps.
const BOTTOM: u64 = (512 * GIB + LARGE_PAGE).wrapping_neg();
const END: u64 = BOTTOM + SIZE;
/// What lies above the frames: the [`Payer`], which so is this vCPU's and moves with its request.
pub const RESERVED: u64 = 16;
pub const TOP: u64 = END - RESERVED;

const _: () = assert!(size_of::<Payer>() as u64 <= RESERVED);

/// A stack, from the registers that [`save`] pushed to its end.
type Saved = Box<[MaybeUninit<u8>]>;

/// By their tickets, and the last ticket. Each is taken out once, so no request runs twice.
static SUSPENDED: Mutex<(BTreeMap<u32, Saved>, u32)> = Mutex::new((BTreeMap::new(), 0));
static SERVED: Once<&'static Monitor> = Once::new();

/// Whom this vCPU allocates for.
pub fn payer() -> Payer {
    // SAFETY: only this vCPU maps the place, which `boot` or a zeroed stack has made a `Payer`.
    unsafe { (TOP as *const Payer).read() }
}

pub fn set_payer(payer: Payer) {
    // SAFETY: as above, and no reference points there.
    unsafe { (TOP as *mut Payer).write(payer) }
}

/// Has the first vCPU leave the address at which its stack was while it booted, and serve.
pub fn serve(machine: Bare, monitor: &'static Monitor) -> ! {
    SERVED.call_once(|| monitor);
    start_over(machine, None)
}

/// Serves on an empty stack.
fn start_over(machine: Bare, suspended: Option<u32>) -> ! {
    extern "sysv64" fn start(start: Box<(Bare, Option<u32>)>) -> ! {
        let (machine, suspended) = *{ start };
        SERVED.wait().serve(machine, suspended)
    }
    let argument = Box::into_raw(Box::new((machine, suspended)));
    // SAFETY: the frames below are never returned to on this vCPU, and nothing but those frames
    // themselves refers to a stack.
    unsafe {
        asm!("mov rsp, rax", "call {}", sym start, in("rax") TOP, in("rdi") argument, options(noreturn))
    }
}

/// As [`Machine::suspend`](hushfire_monitor::Machine::suspend).
pub fn suspend(machine: &mut Bare) {
    // SAFETY: `save` returns at most once, with the stack and the preserved registers as they were,
    // and with the box that `resume` has made. Nothing on a stack but `machine` depends on its vCPU.
    let (new, _saved) = *unsafe { Box::from_raw(save(machine)) };
    *machine = Bare { stopwatch: machine.stopwatch, ..new };
}

/// As [`Machine::resume`](hushfire_monitor::Machine::resume).
pub fn resume(machine: &Bare, ticket: u32) {
    let Some(saved) = SUSPENDED.lock().0.remove(&ticket) else { return };
    let (from, len) = (saved.as_ptr(), saved.len());
    let result = Box::into_raw(Box::new((Bare { ..*machine }, saved)));
    // SAFETY: these bytes were at this very address, and start with what `save` pushed. The frames
    // that they replace are never returned to, and the copy uses no stack.
    unsafe {
        asm!(
            "mov rsp, rdi",
            "rep movsb",
            ".irp register, r15, r14, r13, r12, rbp, rbx",
            r"pop \register",
            ".endr",
            "ret",
            in("rdi") END - len as u64, in("rsi") from, in("rcx") len, in("rax") result,
            options(noreturn),
        )
    }
}

/// Pushes the registers that a call preserves. It is [`resume`] that returns from it.
#[unsafe(naked)]
unsafe extern "sysv64" fn save(machine: &Bare) -> *mut (Bare, Saved) {
    naked_asm!(
        ".irp register, rbx, rbp, r12, r13, r14, r15",
        r"push \register",
        ".endr",
        "mov rsi, rsp",
        "push rax",
        "call {}",
        sym set_aside,
    )
}

extern "sysv64" fn set_aside(machine: &Bare, used: *const u8) -> ! {
    let mut saved = Box::<[u8]>::new_uninit_slice(END as usize - used.addr());
    // SAFETY: the one range is the part of the stack that is in use, and the other is as long.
    unsafe { copy_once(used, saved.as_mut_ptr().cast(), saved.len()) };
    let mut suspended = SUSPENDED.lock();
    let (all, last) = &mut *suspended;
    *last = last.wrapping_add(1);
    while all.contains_key(last) {
        *last = last.wrapping_add(1);
    }
    let ticket = *last;
    all.insert(ticket, saved);
    drop(suspended);
    start_over(Bare { ..*machine }, Some(ticket))
}
