//! What a host can do under SEV-SNP, and ours never does. Only tests are built with it.
//!
//! A host cannot write a valid page, or make one valid. It can put another page in the place of
//! one, and it chooses which page the guest is about to validate.

use std::ops::Range;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::cpuid::CpuidPage;
use hushfire_protocol::layout::CPUID;
use kvm_ioctls::VcpuFd;
use zerocopy::{FromBytes, IntoBytes};

use super::memory::C_BIT;
use super::{SimulatedCpu, paging};
use crate::{Exit, PAGE, RunError};

const CARRY: u64 = 1;

/// How one entry into the guest has ended.
#[derive(Clone, Debug)]
pub enum Step {
    /// As [`Vcpu::run`](crate::Vcpu::run) ends.
    Exit(Exit),
    /// The guest has validated these pages, and has not yet touched them.
    Validated(Range<u64>),
    /// It has rescinded their validation, and has not yet seen the result.
    Rescinded(Range<u64>),
    /// The simulator has served something else.
    Served,
}

/// A page that the guest has given up. It is still encrypted under the guest's key.
pub struct StalePage(Vec<u8>);

/// A simulated vCPU in the hands of a hostile host. Its methods panic if they are misused.
pub struct HostileVcpu<'a> {
    pub(crate) cpu: &'a mut SimulatedCpu,
    pub(crate) fd: &'a mut VcpuFd,
}

impl HostileVcpu<'_> {
    /// Enters the guest once.
    pub fn step(&mut self) -> Result<Step, RunError> {
        let exit = self.cpu.enter(self.fd, &mut |_| ())?;
        let change = self.cpu.simulator.lock().last_change.take();
        Ok(exit.map(Step::Exit).or(change).unwrap_or(Step::Served))
    }

    /// The GHCB MSR, which the host reads and writes at will.
    pub fn ghcb_msr(&mut self) -> &mut u64 {
        &mut self.cpu.ghcb.msr
    }

    /// Changes the CPUID page, which is not measured. This is for a VM that has not yet run.
    pub fn edit_cpuid(&mut self, edit: impl FnOnce(&mut CpuidPage)) {
        let bytes = self.peek(CPUID..CPUID + size_of::<CpuidPage>() as u64).expect("it is valid");
        let mut page = CpuidPage::read_from_bytes(&bytes).expect("it has that size");
        edit(&mut page);
        self.fill(CPUID, page.as_bytes());
    }

    /// Puts a page that is not valid in the place of the one at a virtual address, if any is there.
    /// Gives its physical address, for [`give_back`](Self::give_back).
    pub fn take_away(&mut self, virtual_address: u64) -> Option<u64> {
        let cr3 = self.fd.get_sregs().expect("KVM has the registers").cr3;
        let memory = &mut self.cpu.simulator.lock().memory;
        let address = paging::translate(memory, cr3, virtual_address)?.start;
        let page = address.checked_sub(C_BIT)? / PAGE * PAGE;
        memory.rescind(page..page + PAGE).ok().map(|()| page)
    }

    /// Maps the valid page again.
    pub fn give_back(&mut self, page: u64) {
        self.cpu.simulator.lock().memory.open(page..page + PAGE).expect("it was open before");
    }

    /// After [`Step::Rescinded`], makes it so that another page stood in for the last one. That
    /// page stays valid, and PVALIDATE says that it has changed nothing.
    pub fn dodge_rescinding(&mut self, pages: &Range<u64>) {
        self.give_back(pages.end - PAGE);
        self.fd.sync_regs_mut().regs.rflags |= CARRY;
    }

    /// After [`Step::Rescinded`], keeps one of the pages.
    pub fn keep(&mut self, page: u64) -> StalePage {
        self.give_back(page);
        let contents = self.peek(page..page + PAGE).expect("it is open");
        self.cpu.simulator.lock().memory.rescind(page..page + PAGE).expect("it is open");
        StalePage(contents)
    }

    /// After [`Step::Validated`], makes it so that one of the pages was `stale`, or else noise.
    pub fn replay(&mut self, page: u64, stale: Option<StalePage>) {
        self.fill(page, &stale.map_or_else(|| vec![0xa5; PAGE_SIZE], |it| it.0));
    }

    /// Valid private memory. No host can read it: this is for a test to know what the truth is.
    pub fn peek(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let machine = self.cpu.simulator.lock();
        let private = machine.memory.private(range)?;
        let mut bytes = vec![0; private.len()];
        private.copy_to(&mut bytes);
        Some(bytes)
    }

    fn fill(&mut self, page: u64, bytes: &[u8]) {
        let machine = self.cpu.simulator.lock();
        machine.memory.private(page..page + PAGE).expect("it is valid").copy_from(bytes);
    }
}
