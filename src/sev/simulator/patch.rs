//! Replaces SNP instructions with port writes, as a debugger sets breakpoints.
//!
//! Each becomes `out TRAP_PORT, al` and a `nop` whose idle prefix says which instruction it was. So
//! it is still known after Linux has moved its code.

use std::ops::Range;

use hushfire_protocol::validate::{LOOP_TAIL, RESCIND_TAIL};
use memchr::memmem;
use vm_memory::Bytes;

use super::memory::Memory;
use crate::instructions::{PVALIDATE, RMPADJUST, VMGEXIT};

/// The port that every patched instruction writes to.
pub const TRAP_PORT: u16 = 0xe5;
pub const OUT: [u8; 2] = [0xe6, TRAP_PORT as u8];
const NOP: u8 = 0x90;

/// How the verifier ends: `lidt [rip + disp32]`, then `jmp rdi`.
const LIDT: [u8; 3] = [0x0f, 0x01, 0x1d];
const LIDT_SIZE: usize = 7;
const JMP_RDI: [u8; 2] = [0xff, 0xe7];

/// How much code is searched at a time.
const CHUNK_SIZE: u64 = 64 << 10;

/// An instruction that was patched, with the prefix that stands for it.
#[derive(Clone, Copy)]
pub enum Instruction {
    Pvalidate = 0x26,
    /// The PVALIDATE in `validate_loop!` or `rescind_loop!`.
    PvalidateLoop = 0x2e,
    Rmpadjust = 0x36,
    Vmgexit = 0x3e,
}

impl Instruction {
    pub fn from_trap(bytes: [u8; 4]) -> Option<Self> {
        let all = [Self::Pvalidate, Self::PvalidateLoop, Self::Rmpadjust, Self::Vmgexit];
        all.into_iter().find(|instruction| instruction.trap() == bytes)
    }

    fn at_start_of(code: &[u8]) -> Option<Self> {
        match code.split_first_chunk()? {
            (&PVALIDATE, rest)
                if rest.starts_with(&LOOP_TAIL) || rest.starts_with(&RESCIND_TAIL) =>
            {
                Some(Self::PvalidateLoop)
            }
            (&PVALIDATE, _) => Some(Self::Pvalidate),
            (&RMPADJUST, _) => Some(Self::Rmpadjust),
            (&VMGEXIT, _) => Some(Self::Vmgexit),
            _ => None,
        }
    }

    fn trap(self) -> [u8; 4] {
        [OUT[0], OUT[1], self as u8, NOP]
    }
}

/// Patches the code in `range`. Code that is not validated cannot run, and is left alone.
pub fn instructions(memory: &Memory, range: Range<u64>) {
    // All three have these two bytes after their prefix.
    let finder = memmem::Finder::new(&VMGEXIT[1..3]);
    let overlap = (PVALIDATE.len() + LOOP_TAIL.len()) as u64;
    let mut code = Vec::new();
    for start in range.clone().step_by(CHUNK_SIZE as usize) {
        let chunk = start..range.end.min(start + CHUNK_SIZE + overlap);
        let Some(chunk) = memory.private(chunk) else { continue };
        code.resize(chunk.len(), 0);
        chunk.copy_to(&mut code);
        let offsets = finder.find_iter(&code[1..]).take_while(|&at| at < CHUNK_SIZE as usize);
        for offset in offsets {
            if let Some(instruction) = Instruction::at_start_of(&code[offset..]) {
                chunk.write_slice(&instruction.trap(), offset).expect("it was read from there");
            }
        }
    }
}

/// Replaces the verifier's jump to the payload with a bare [`OUT`], and gives its address.
pub fn hand_over(memory: &Memory, verifier: Range<u64>) -> Option<u64> {
    let slice = memory.private(verifier.clone())?;
    let mut code = vec![0; slice.len()];
    slice.copy_to(&mut code);
    let mut ends = memmem::find_iter(&code, &LIDT).map(|lidt| lidt + LIDT_SIZE);
    let jump = ends.find(|&end| code.get(end..).is_some_and(|rest| rest.starts_with(&JMP_RDI)))?;
    slice.write_slice(&OUT, jump).expect("it was read from there");
    Some(verifier.start + jump as u64)
}
