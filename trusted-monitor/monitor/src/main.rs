//! The monitor's binary: the real [`Machine`](hushfire_monitor::Machine), and the way up to it.
//!
//! It runs in ring 3 with interrupts off. All of the monitor's `unsafe` code is under `bare`.
#![no_std]
#![no_main]

extern crate alloc;

mod bare;

use hushfire_freestanding as _;
use hushfire_monitor::Monitor;
use hushfire_protocol::layout::SIMULATED_C_BIT;
use hushfire_protocol::stop::Stop;
use hushfire_protocol::trust::Realm;

core::arch::global_asm!(
    ".pushsection .text.first, \"ax\"",
    ".globl _start",
    "_start:",
    "mov esp, {stack}",
    "call {main}",
    ".popsection",
    stack = const hushfire_nucleus::MONITOR - bare::RESERVED,
    main = sym main,
);

extern "sysv64" fn main() -> ! {
    // SAFETY: this runs once, straight after the unpacker.
    let bare::Booted { mut machine, c_bit, vmpck, libos } = unsafe { bare::boot() };
    // The C-bit is measured, so the host cannot choose the realm without changing the digest.
    let realm = if c_bit == 1 << SIMULATED_C_BIT { Realm::Simulated } else { Realm::Real };
    match Monitor::attest(&mut machine, realm, &vmpck, libos) {
        Ok(monitor) => bare::serve(machine, monitor),
        Err(stop) => bare::stop(stop),
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The message could hold a secret, so the host gets none of it.
    bare::stop(Stop::Panic)
}
