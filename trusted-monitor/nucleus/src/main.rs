//! The uncompressed part of the monitor's bzImage: the nucleus, and the unpacker that it starts.
#![no_std]
#![no_main]

mod ring0;

use core::arch::asm;
use core::slice;

use hushfire_freestanding as _;
use hushfire_nucleus::{MONITOR, call};
use hushfire_protocol::stop::Stop;

unsafe extern "C" {
    /// The payload that the build appends: a legacy LZ4 frame of one block, then its unpacked size.
    static image_end: [u8; 0];
}

/// Unpacks the monitor and starts it. Runs in ring 3, on the verifier's identity map.
extern "sysv64" fn unpack() -> ! {
    let payload = (&raw const image_end).cast::<u8>();
    // SAFETY: the verifier hashed the payload along with this code, so it is the one that the build
    // made. The build checks that it ends below `MONITOR`, and sets `init_size` so that the verifier
    // has validated what it unpacks to.
    let (packed, unpacked) = unsafe {
        let word = |at: usize| payload.add(at).cast::<u32>().read_unaligned() as usize;
        let packed = slice::from_raw_parts(payload.add(8), word(4));
        (packed, slice::from_raw_parts_mut(MONITOR as *mut u8, word(8 + packed.len())))
    };
    assert!(lz4_flex::block::decompress_into(packed, unpacked).is_ok());
    // SAFETY: the monitor's first byte is its entry point, and it sets up its own stack.
    unsafe { asm!("jmp {}", in(reg) MONITOR, options(noreturn)) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: the nucleus ends the VM and does not return.
    unsafe {
        asm!(".long {}", const call::STOP, in("rdi") Stop::Panic.request(), options(noreturn))
    }
}
