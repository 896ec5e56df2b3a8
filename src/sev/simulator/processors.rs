//! Starting a vCPU on a VMSA that the guest wrote (GHCB specification, section 4.1.9).
//!
//! Only a vCPU's own thread can set its registers. So a parked one waits in KVM for an INIT, as a
//! PC's application processor does. The INIT ends its `KVM_RUN`, and it then finds its VMSA here.

use std::collections::BTreeSet;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::{LARGE_PAGE, XCR0};
use kvm_bindings::{KVM_MP_STATE_RUNNABLE, KVM_MP_STATE_UNINITIALIZED, kvm_msi};
use kvm_ioctls::VcpuFd;

use super::{Machine, Rule};
use crate::error::{KvmError, failed};
use crate::plan::{Vmsa, at};
use crate::vm::set_run_state;
use crate::{PAGE, RunError};

const CREATE: u32 = 1;
const LOCAL_APIC: u32 = 0xfee0_0000;
const ASSERT_INIT: u32 = 0x4500;

pub struct Processors {
    each: Vec<Processor>,
    /// The pages that RMPADJUST has marked as VMSAs.
    pub vmsa_pages: BTreeSet<u64>,
}

struct Processor {
    is_parked: bool,
    next_state: Option<Box<Vmsa>>,
}

impl Processors {
    /// All but the first are parked.
    pub fn new(count: usize) -> Self {
        let each = (0..count).map(|index| Processor { is_parked: index > 0, next_state: None });
        Self { each: each.collect(), vmsa_pages: BTreeSet::new() }
    }
}

impl Machine {
    /// Serves an AP creation request, whose exit infos are `request` and `page`.
    pub fn create_processor(&mut self, request: u64, page: u64) -> Result<(), RunError> {
        let refuse = |why| Err(Rule::BadApCreation(why).into());
        let apic_id = (request >> 32) as u32;
        let Some(processor) = self.processors.each.get_mut(apic_id as usize) else {
            return refuse("there is no such vCPU");
        };
        if request as u32 != CREATE {
            return refuse("the simulator only creates vCPUs at once, and at VMPL 0");
        }
        let is_vmsa = self.processors.vmsa_pages.contains(&page);
        let Some(bytes) = is_vmsa.then(|| self.memory.private(page..page + PAGE)).flatten() else {
            return refuse("RMPADJUST has not made the page a VMSA");
        };
        if page.is_multiple_of(LARGE_PAGE) {
            return refuse("the VMSA is aligned to 2 MiB, which KVM refuses");
        }
        let mut vmsa = Box::new(Vmsa([0; PAGE_SIZE]));
        bytes.copy_to(&mut vmsa.0);
        if !vmsa.is_runnable() {
            return refuse("the VMSA lacks EFER.SVME, or has another VMPL or other SEV features");
        }
        // The lab hides XSETBV from KVM, so this vCPU would never get the first one's AVX.
        vmsa.put(at::XCR0, XCR0);
        self.memory.allow_real_mode()?;
        processor.next_state = Some(vmsa);
        if processor.is_parked {
            let address_lo = LOCAL_APIC | apic_id << 12;
            let init = kvm_msi { address_lo, data: ASSERT_INIT, ..Default::default() };
            self.common.fd.signal_msi(init).map_err(failed("KVM_SIGNAL_MSI"))?;
        }
        Ok(())
    }

    /// Stops the calling vCPU until it is created again.
    pub fn park(&mut self, index: usize, fd: &VcpuFd) -> Result<(), KvmError> {
        self.processors.each[index].is_parked = true;
        set_run_state(fd, KVM_MP_STATE_UNINITIALIZED)?;
        self.unpark(index, fd)
    }

    /// Starts the calling vCPU, if it is parked and has been given a VMSA.
    pub fn unpark(&mut self, index: usize, fd: &VcpuFd) -> Result<(), KvmError> {
        let processor = &mut self.processors.each[index];
        let Some(vmsa) = processor.next_state.take_if(|_| processor.is_parked) else {
            return Ok(());
        };
        processor.is_parked = false;
        // This has KVM act on the INIT, which would otherwise undo what follows.
        fd.get_mp_state().map_err(failed("KVM_GET_MP_STATE"))?;
        vmsa.load_into(fd)?;
        set_run_state(fd, KVM_MP_STATE_RUNNABLE)
    }
}
