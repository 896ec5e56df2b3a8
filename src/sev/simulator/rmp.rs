//! The instructions that change the RMP: PVALIDATE and RMPADJUST (AMD APM volume 3).

use std::ops::Range;

use kvm_bindings::kvm_regs;

use super::amd_sp::HIGHEST_VMPL;
use super::memory::C_BIT;
use super::{Machine, Rule, paging};
use crate::{PAGE, RunError};

const SUCCESS: u64 = 0;
const FAIL_INPUT: u64 = 1;
const FAIL_PERMISSION: u64 = 2;
const FAIL_SIZE_MISMATCH: u64 = 6;
const MAKE_VMSA: u64 = 1 << 16;
const CARRY: u64 = 1;
const JUNK: [u8; PAGE as usize] = [0xa5; PAGE as usize];

/// The page size is one bit. Linux passes a `bool`, and may leave anything above CL.
fn is_large(regs: &kvm_regs) -> bool {
    regs.rcx & 1 == 1
}

impl Machine {
    /// Executes PVALIDATE. If it is in one of our loops, finishes the loop as well.
    pub fn pvalidate(
        &mut self,
        regs: &mut kvm_regs,
        cr3: u64,
        in_loop: bool,
    ) -> Result<(), RunError> {
        let page = regs.rax / PAGE * PAGE;
        regs.rflags &= !CARRY;
        // KVM backs private memory with 4 KiB pages only.
        if is_large(regs) {
            regs.rax = FAIL_SIZE_MISMATCH;
            return Ok(());
        }
        let mut count = 1;
        if in_loop && regs.rsi == page && page < regs.rdi {
            count = (regs.rdi - page).div_ceil(PAGE);
            regs.rsi += (count - 1) * PAGE;
        }
        let mut done = 0;
        while done < count {
            let mapped = self.private_run(cr3, page + done * PAGE, count - done)?;
            let step = ((mapped.end - mapped.start) / PAGE).min(count - done);
            let pages = mapped.start..mapped.start + step * PAGE;
            #[cfg(feature = "hostile")]
            {
                use super::hostile::Step::{Rescinded, Validated};
                let change = if regs.rdx & 1 == 1 { Validated } else { Rescinded };
                self.last_change = Some(change(pages.clone()));
            }
            if regs.rdx & 1 == 1 { self.validate(pages) } else { self.memory.rescind(pages) }?;
            done += step;
        }
        regs.rax = SUCCESS;
        Ok(())
    }

    /// Executes RMPADJUST at VMPL 0. No lower level runs, so only the VMSA flag is kept.
    pub fn rmpadjust(&mut self, regs: &mut kvm_regs, cr3: u64) -> Result<(), RunError> {
        let page = self.private_pages(cr3, regs.rax / PAGE * PAGE)?.start;
        self.memory.private(page..page + PAGE).ok_or(Rule::TouchedUnvalidated { rip: regs.rip })?;
        regs.rax = match (is_large(regs), u32::from(regs.rdx as u8)) {
            (false, 1..=HIGHEST_VMPL) => {
                self.processors.vmsa_pages.remove(&page);
                self.processors.vmsa_pages.extend((regs.rdx & MAKE_VMSA != 0).then_some(page));
                SUCCESS
            }
            (false, 0) => FAIL_PERMISSION,
            (true, _) => FAIL_SIZE_MISMATCH,
            _ => FAIL_INPUT,
        };
        Ok(())
    }

    fn validate(&mut self, pages: Range<u64>) -> Result<(), RunError> {
        self.memory.validate(pages.clone())?;
        self.common.tally.pages_validated.add((pages.end - pages.start) / PAGE);
        for page in pages.step_by(JUNK.len()).take_while(|_| self.junk) {
            self.memory.private(page..page + PAGE).expect("just validated").copy_from(&JUNK);
        }
        Ok(())
    }

    /// The same as `private_pages`, with the mappings that continue it, until it has `count` pages.
    fn private_run(&self, cr3: u64, start: u64, count: u64) -> Result<Range<u64>, Rule> {
        let mut run = self.private_pages(cr3, start)?;
        while (run.end - run.start) / PAGE < count {
            match self.private_pages(cr3, start.wrapping_add(run.end - run.start)) {
                Ok(next) if next.start == run.end => run.end = next.end,
                _ => break,
            }
        }
        Ok(run)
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
