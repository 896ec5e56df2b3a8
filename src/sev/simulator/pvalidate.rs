//! The PVALIDATE instruction (AMD APM volume 3).

use std::ops::Range;

use kvm_bindings::kvm_regs;

use super::memory::C_BIT;
use super::{Machine, Rule, paging};
use crate::{PAGE, RunError};

const SUCCESS: u64 = 0;
const FAIL_INPUT: u64 = 1;
const FAIL_SIZE_MISMATCH: u64 = 6;
const CARRY: u64 = 1;
const JUNK: [u8; PAGE as usize] = [0xa5; PAGE as usize];

impl Machine {
    /// Executes the instruction. If it is the one in `validate_loop!`, finishes the loop as well.
    pub fn pvalidate(
        &mut self,
        regs: &mut kvm_regs,
        cr3: u64,
        in_loop: bool,
    ) -> Result<(), RunError> {
        let page = regs.rax / PAGE * PAGE;
        regs.rflags &= !CARRY;
        regs.rax = match (regs.rcx as u32, regs.rdx & 1 == 1) {
            (0, true) => {
                let mut count = 1;
                if in_loop && regs.rsi == page && page < regs.rdi {
                    count = (regs.rdi - page).div_ceil(PAGE);
                    regs.rsi += (count - 1) * PAGE;
                }
                self.validate(cr3, page, count)?;
                SUCCESS
            }
            (0, false) => {
                let page = self.private_pages(cr3, page)?.start;
                self.memory.rescind(page)?;
                SUCCESS
            }
            // KVM backs private memory with 4 KiB pages only.
            (1, _) => FAIL_SIZE_MISMATCH,
            _ => FAIL_INPUT,
        };
        Ok(())
    }

    fn validate(&mut self, cr3: u64, first: u64, count: u64) -> Result<(), RunError> {
        let mut done = 0;
        while done < count {
            let mapped = self.private_pages(cr3, first + done * PAGE)?;
            let step = ((mapped.end - mapped.start) / PAGE).min(count - done);
            let pages = mapped.start..mapped.start + step * PAGE;
            self.memory.validate(pages.clone())?;
            if self.junk {
                for page in pages.step_by(JUNK.len()) {
                    self.memory
                        .private(page..page + PAGE)
                        .expect("just validated")
                        .copy_from(&JUNK);
                }
            }
            self.common.tally.pages_validated.add(step);
            done += step;
        }
        Ok(())
    }

    /// The pages from `virtual_address` to the end of its mapping, which must have the C-bit.
    fn private_pages(&self, cr3: u64, virtual_address: u64) -> Result<Range<u64>, Rule> {
        match paging::translate(&self.memory, cr3, virtual_address) {
            None => Err(Rule::ValidatedUnmapped(virtual_address)),
            Some(pages) if pages.start & C_BIT == 0 => Err(Rule::ValidatedShared(pages.start)),
            Some(pages) => Ok(pages.start - C_BIT..pages.end - C_BIT),
        }
    }
}
