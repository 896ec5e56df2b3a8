//! Sorts a simulated vCPU's exits into SNP operations, ordinary exits and broken rules.

use std::collections::BTreeMap;
use std::ops::Range;

use hushfire_protocol::ghcb::msr;
use hushfire_protocol::layout::HOLE;
use kvm_bindings::{Msrs, kvm_msr_entry};
use kvm_ioctls::{SyncReg, VcpuExit, VcpuFd};
use vm_memory::Bytes;

use super::ghcb::GhcbState;
use super::memory::C_BIT;
use super::msrs::{self, GS_BASE, SEV_STATUS, SNP_ACTIVE};
use super::patch::{Instruction, OUT, TRAP_PORT};
use super::{Machine, Rule, Simulator, paging};
use crate::error::{KvmError, failed};
use crate::vcpu::{Devices, ordinary_exit};
use crate::{Exit, RunError};

pub(crate) struct SimulatedCpu {
    pub(super) simulator: Simulator,
    index: usize,
    /// KVM cannot raise #VC, so such a guest is served as if its handler had asked by the GHCB.
    handles_vc: bool,
    pub(super) ghcb: GhcbState,
    /// The patched instructions met so far, by RIP, which spares later exits a page walk.
    met: BTreeMap<u64, Instruction>,
}

impl SimulatedCpu {
    pub fn new(simulator: Simulator, index: usize, handles_vc: bool, fd: &mut VcpuFd) -> Self {
        // Every exit then brings the registers along, without a system call of their own.
        fd.set_sync_valid_reg(SyncReg::Register);
        Self { simulator, index, handles_vc, ghcb: GhcbState::default(), met: BTreeMap::new() }
    }

    /// Runs the guest up to its next exit. `None` if that exit has been served.
    pub fn enter(&mut self, fd: &mut VcpuFd, devices: Devices) -> Result<Option<Exit>, RunError> {
        match fd.run() {
            Ok(VcpuExit::IoOut(TRAP_PORT, _)) => return self.execute_patched(fd, devices),
            Ok(VcpuExit::X86Wrmsr(write)) if write.index == msr::INDEX => {
                self.ghcb.msr = write.data
            }
            Ok(VcpuExit::X86Rdmsr(read)) if read.index == msr::INDEX => *read.data = self.ghcb.msr,
            Ok(VcpuExit::X86Rdmsr(read)) if read.index == SEV_STATUS => *read.data = SNP_ACTIVE,
            Ok(VcpuExit::X86Wrmsr(write)) if write.index == GS_BASE => {
                let base = write.data;
                self.enter_unpacked_kernel(fd, base)?;
            }
            Ok(VcpuExit::X86Wrmsr(write)) => Err(Rule::RawMsr(write.index))?,
            Ok(VcpuExit::X86Rdmsr(read)) => Err(Rule::RawMsr(read.index))?,

            Ok(VcpuExit::IoOut(port, _) | VcpuExit::IoIn(port, _)) if !self.handles_vc => {
                Err(Rule::RawPortIo(port))?
            }
            Ok(VcpuExit::MmioRead(address, _) | VcpuExit::MmioWrite(address, _))
                if !(self.handles_vc && HOLE.contains(&address)) =>
            {
                let rule = self.simulator.lock().memory.forbids(address, rip(fd));
                Err(rule.unwrap_or(Rule::RawMmio(address)))?
            }
            Ok(VcpuExit::MemoryFault { .. }) => touched_closed_page(fd)?,
            Err(error) if error.errno() == libc::EFAULT => touched_closed_page(fd)?,
            Ok(VcpuExit::InternalError) => return Err(self.explain_internal_error(fd)?),
            Err(error) if matches!(error.errno(), libc::EAGAIN | libc::EINTR) => {
                self.simulator.lock().unpark(self.index, fd)?;
                return Ok(Some(Exit::Interrupted));
            }
            other => return ordinary_exit(other, devices).map(Some),
        }
        Ok(None)
    }

    pub fn discard(&self, pages: Range<u64>) -> Result<(), RunError> {
        self.simulator.lock().memory.discard(pages)
    }

    fn execute_patched(
        &mut self,
        fd: &mut VcpuFd,
        devices: Devices,
    ) -> Result<Option<Exit>, RunError> {
        let mut machine = self.simulator.lock();
        let rip = rip(fd);
        // Whether RIP is at the `out` or after it depends on whether KVM emulated it.
        let places = [rip, rip.wrapping_sub(OUT.len() as u64)];
        if machine.hand_over.take_if(|jump| places.contains(jump)).is_some() {
            machine.patch_kernel();
            let regs = &mut fd.sync_regs_mut().regs;
            regs.rip = regs.rdi;
            fd.set_sync_dirty_reg(SyncReg::Register);
            return Ok(None);
        }
        let instruction = match self.met.get(&rip) {
            Some(&instruction) => instruction,
            None => {
                let cr3 = cr3(fd)?;
                let found = places.into_iter().find_map(|place| trap_at(&machine, cr3, place));
                *self.met.entry(rip).or_insert(found.ok_or(Rule::RawPortIo(TRAP_PORT))?)
            }
        };
        if let Instruction::Vmgexit = instruction {
            return machine.vmgexit(&mut self.ghcb, self.index, fd, devices);
        }
        let (cr3, regs) = (cr3(fd)?, &mut fd.sync_regs_mut().regs);
        match instruction {
            Instruction::Rmpadjust => machine.rmpadjust(regs, cr3)?,
            _ => machine.pvalidate(regs, cr3, matches!(instruction, Instruction::PvalidateLoop))?,
        }
        fd.set_sync_dirty_reg(SyncReg::Register);
        Ok(None)
    }

    /// Setting GS_BASE is the first thing that Linux does once its bzImage has unpacked it.
    fn enter_unpacked_kernel(&mut self, fd: &mut VcpuFd, gs_base: u64) -> Result<(), KvmError> {
        let mut machine = self.simulator.lock();
        machine.patch_unpacked_kernel(rip(fd));
        self.met.clear();
        msrs::release_gs_base(&machine.common.fd)?;
        let entry = kvm_msr_entry { index: GS_BASE, data: gs_base, ..Default::default() };
        let msrs = Msrs::from_entries(&[entry]).expect("KVM takes more than one MSR");
        fd.set_msrs(&msrs).map(drop).map_err(failed("KVM_SET_MSRS"))
    }

    /// KVM gives up when it cannot fetch an instruction, or cannot emulate one.
    fn explain_internal_error(&self, fd: &mut VcpuFd) -> Result<RunError, KvmError> {
        let (machine, rip) = (self.simulator.lock(), rip(fd));
        let code = physical(&machine, cr3(fd)?, rip);
        Ok(match code.and_then(|code| machine.memory.forbids(code, rip)) {
            Some(rule) => rule.into(),
            None => RunError::UnexpectedExit(format!(
                "KVM cannot emulate the instruction at RIP {rip:#x}, or its access to memory that \
                 is not validated"
            )),
        })
    }
}

/// The processor takes page tables to be private whatever CR3 says, and Linux's decompressor relies
/// on that. Any other access to a closed page breaks a rule.
fn touched_closed_page(fd: &mut VcpuFd) -> Result<(), RunError> {
    let mut sregs = fd.get_sregs().map_err(failed("KVM_GET_SREGS"))?;
    if sregs.cr3 & C_BIT != 0 {
        return Err(Rule::TouchedUnvalidated { rip: rip(fd) }.into());
    }
    sregs.cr3 |= C_BIT;
    Ok(fd.set_sregs(&sregs).map_err(failed("KVM_SET_SREGS"))?)
}

fn rip(fd: &mut VcpuFd) -> u64 {
    fd.sync_regs_mut().regs.rip
}

fn cr3(fd: &VcpuFd) -> Result<u64, KvmError> {
    Ok(fd.get_sregs().map_err(failed("KVM_GET_SREGS"))?.cr3)
}

fn physical(machine: &Machine, cr3: u64, virtual_address: u64) -> Option<u64> {
    Some(paging::translate(&machine.memory, cr3, virtual_address)?.start)
}

/// Reads a byte at a time, since a trap may straddle two pages.
fn trap_at(machine: &Machine, cr3: u64, virtual_address: u64) -> Option<Instruction> {
    let mut bytes = [0; 4];
    for (offset, byte) in (0..).zip(&mut bytes) {
        let address = physical(machine, cr3, virtual_address.wrapping_add(offset))? & !C_BIT;
        *byte = machine.memory.private(address..address + 1)?.read_obj(0).ok()?;
    }
    Instruction::from_trap(bytes)
}
