//! The library OS's binary: the parts that need `unsafe`, around the library that does the work.
#![no_std]
#![no_main]

extern crate alloc;

mod switch;
mod trustlet;
mod vdso;

use alloc::boxed::Box;
use core::panic::PanicInfo;

use hushfire_freestanding as _;
use hushfire_libos::{Machine, System};
use hushfire_protocol::trustlet::{Call, IMAGE, READ, WRITE, ZEROS};
use talc::TalcCell;
use talc::base::binning::DefaultBinning;
use talc::cell::TalcSyncCell;
use talc::source::Claim;

use crate::trustlet::Trustlet;

/// The heap is filled as it is touched, and is larger than any VM. So allocation never fails: the
/// monitor aborts the step first.
const HEAP_SIZE: u64 = 1 << 40;
const HEAP: u64 = IMAGE + (1 << 40);

#[global_allocator]
// SAFETY: `main` maps the heap before anything is allocated, and nothing else uses its addresses.
// The library OS runs on one vCPU, and is never entered while it is running.
static ALLOCATOR: TalcSyncCell<Claim, DefaultBinning> =
    unsafe { TalcSyncCell::new(TalcCell::new(Claim::new(HEAP as *mut u8, HEAP_SIZE as usize))) };

/// Called by `_start`, on the library OS's own stack.
extern "C" fn main() -> ! {
    if !trustlet::call(Call::Map, [HEAP, HEAP_SIZE, READ | WRITE, ZEROS]) {
        Trustlet.exit("the monitor refused the library OS its heap");
    }
    let (mut system, mut context) =
        System::start(Box::new(Trustlet), trustlet::image(), vdso::address());
    loop {
        switch::run_until_system_call(&mut context);
        system.serve(&mut context);
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    Trustlet.exit(&alloc::format!("the library OS {info}"))
}
