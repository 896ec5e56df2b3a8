//! The real [`Machine`]: monitor calls, and the regions that the monitor maps.

use alloc::vec::Vec;
use core::arch::asm;
use core::arch::x86_64::_rdtsc;
use core::ops::Range;
use core::{ptr, slice};

use hushfire_libos::{Machine, PROGRAM_SPACE};
use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::tree::Header;
use hushfire_protocol::trustlet::{
    CALL_INSTRUCTION, Call, IMAGE, LOG, MAX_DATA_SIZE, MAX_LOG_SIZE, OBJECTS, Outcome, REFUSED,
    STEP, Step,
};

use crate::HEAP;

pub struct Trustlet;

pub fn call(call: Call, arguments: [u64; 4]) -> bool {
    result_of(call, arguments).is_some()
}

fn result_of(call: Call, [first, second, third, fourth]: [u64; 4]) -> Option<u64> {
    let result: u64;
    // SAFETY: the monitor keeps every register but RAX. Callers change only the heap before its
    // first use, bytes that they hold exclusively, and the program's memory, which is borrowed
    // through `Machine` and so not now.
    unsafe {
        asm!(
            ".long {instruction}",
            instruction = const u32::from_le_bytes(CALL_INSTRUCTION),
            inout("rax") call as u64 => result,
            in("rdi") first,
            in("rsi") second,
            in("rdx") third,
            in("rcx") fourth,
            options(nostack),
        );
    }
    (result != REFUSED).then_some(result)
}

/// The contents of the zygote image.
pub fn image() -> &'static [u8] {
    // SAFETY: the monitor maps the contents read-only for good, and any bytes are a header. If it
    // overstates their length, reading past them is a fault, which ends the trustlet.
    unsafe {
        let len = (*(IMAGE as *const Header)).contents_len().min(HEAP - IMAGE);
        slice::from_raw_parts(IMAGE as *const u8, len as usize)
    }
}

/// A pointer to bytes that no Rust value occupies, since they are all the program's.
fn program_memory(address: u64, len: usize) -> *mut u8 {
    let holds = |space: Range<u64>| space.contains(&address) && len as u64 <= space.end - address;
    assert!(holds(PROGRAM_SPACE) || holds(OBJECTS));
    address as *mut u8
}

impl Machine for Trustlet {
    fn call(&mut self, which: Call, arguments: [u64; 4]) -> bool {
        call(which, arguments)
    }

    fn call_on(&mut self, call: Call, [first, second]: [u64; 2], bytes: &mut [u8]) -> Option<u64> {
        result_of(call, [first, second, bytes.as_mut_ptr() as u64, bytes.len() as u64])
    }

    fn exit(&self, message: &str) -> ! {
        let (address, len) = (message.as_ptr() as u64, message.len() as u64);
        loop {
            call(Call::Finish, [Outcome::Exit as u64, address, len, 0]);
        }
    }

    fn ticks(&self) -> u64 {
        // SAFETY: the instruction has no effect, and the nucleus allows it in ring 3.
        unsafe { _rdtsc() }
    }

    fn step(&self) -> Step {
        // SAFETY: the monitor maps this page, and writes a valid `Step` there before each step.
        unsafe { ptr::read(STEP as *const Step) }
    }

    fn copy_input(&mut self, part: Range<usize>, address: u64) {
        assert!(part.end <= MAX_DATA_SIZE);
        let from = (STEP as usize + size_of::<Step>() + part.start) as *const u8;
        // SAFETY: the source is within the input's mapping, and the target is apart from it, in
        // the program's memory, which `&mut self` shows is not borrowed.
        unsafe { ptr::copy_nonoverlapping(from, program_memory(address, part.len()), part.len()) }
    }

    fn input(&self) -> Vec<u8> {
        let (from, len) = (STEP as usize + size_of::<Step>(), self.step().input_len as usize);
        // SAFETY: these bytes are within the input's mapping, and nothing else runs.
        unsafe { slice::from_raw_parts(from as *const u8, len.min(MAX_DATA_SIZE)) }.to_vec()
    }

    fn keep_input(&mut self) -> &'static [u8] {
        const STRIDE: usize = 4 << 20;
        let (start, len) = (size_of::<Step>(), MAX_DATA_SIZE.min(self.step().input_len as usize));
        let mut kept = Vec::with_capacity(len);
        for offset in (0..len).step_by(STRIDE) {
            let (from, part) = (STEP as usize + start + offset, STRIDE.min(len - offset));
            // SAFETY: these bytes are within the input's mapping, and nothing else runs.
            kept.extend_from_slice(unsafe { slice::from_raw_parts(from as *const u8, part) });
            // So that a large input is never in memory twice. The first page holds the step.
            let done = (STEP as usize + PAGE_SIZE.max(offset))..(from + part) & !(PAGE_SIZE - 1);
            if !done.is_empty() {
                call(Call::Discard, [done.start as u64, done.len() as u64, 0, 0]);
            }
        }
        kept.leak()
    }

    fn log(&self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        assert!(end <= MAX_LOG_SIZE);
        let to = (LOG as usize + size_of::<u64>() + offset) as *mut u8;
        // SAFETY: both writes are within the log's mapping, to which there is never a reference.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len());
            ptr::write_volatile(LOG as *mut u64, end as u64);
        }
    }

    fn bytes(&self, address: u64, len: usize) -> &[u8] {
        // SAFETY: the program does not run, and its mappings do not change, while `self` is
        // borrowed. Touching a page that is not mapped ends the trustlet.
        unsafe { slice::from_raw_parts(program_memory(address, len), len) }
    }

    fn bytes_mut(&mut self, address: u64, len: usize) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the process has one `Trustlet`, so the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(program_memory(address, len), len) }
    }
}
