//! Replaces SNP instructions with port writes, as a debugger sets breakpoints.

use std::collections::BTreeMap;
use std::ops::Range;

use hushfire_protocol::validate::LOOP_TAIL;

use super::memory::{C_BIT, Memory};

/// The port that every patched instruction writes to.
pub const TRAP_PORT: u16 = 0xe5;
/// `out TRAP_PORT, al`, then a two-byte `nop`.
const TRAP: [u8; 4] = [0xe6, TRAP_PORT as u8, 0x66, 0x90];
const OUT_SIZE: u64 = 2;

const PVALIDATE: [u8; 4] = [0xf2, 0x0f, 0x01, 0xff];
const VMGEXIT: [u8; 4] = [0xf3, 0x0f, 0x01, 0xd9];

/// An instruction that was patched.
#[derive(Clone, Copy)]
pub enum Instruction {
    Pvalidate,
    /// The PVALIDATE in `validate_loop!`.
    PvalidateLoop,
    Vmgexit,
}

/// The patched instructions, by physical address.
#[derive(Default)]
pub struct Sites(BTreeMap<u64, Instruction>);

impl Sites {
    /// Patches the code in `range`. Code that is not validated cannot run, and is left alone.
    pub fn patch(&mut self, memory: &Memory, range: Range<u64>) {
        let Some(slice) = memory.private(range.clone()) else { return };
        let mut code = vec![0; slice.len()];
        slice.copy_to(&mut code);
        for offset in 0..code.len().saturating_sub(TRAP.len() - 1) {
            let (bytes, rest) = code[offset..].split_first_chunk_mut().expect("within the code");
            let instruction = match *bytes {
                PVALIDATE if rest.starts_with(&LOOP_TAIL) => Instruction::PvalidateLoop,
                PVALIDATE => Instruction::Pvalidate,
                VMGEXIT => Instruction::Vmgexit,
                _ => continue,
            };
            *bytes = TRAP;
            self.0.insert((range.start + offset as u64) | C_BIT, instruction);
        }
        slice.copy_from(&code);
    }

    /// The instruction behind a write to [`TRAP_PORT`], given a way to translate RIP.
    ///
    /// Whether RIP is at the `out` or after it depends on whether KVM emulated it.
    pub fn find(&self, rip: u64, translate: impl Fn(u64) -> Option<u64>) -> Option<Instruction> {
        let candidates = [rip, rip.wrapping_sub(OUT_SIZE)];
        candidates.into_iter().find_map(|address| self.0.get(&translate(address)?).copied())
    }
}
