//! Sorts a simulated vCPU's exits into SNP operations, ordinary exits and broken rules.

use std::collections::BTreeMap;

use hushfire_protocol::ghcb::msr;
use hushfire_protocol::layout::{VERIFIER, VERIFIER_MAX_SIZE};
use kvm_ioctls::{SyncReg, VcpuExit, VcpuFd};

use super::ghcb::GhcbState;
use super::msrs::{SEV_STATUS, SNP_ACTIVE};
use super::patch::{Instruction, TRAP_PORT};
use super::{Machine, Rule, Simulator, paging};
use crate::error::{KvmError, failed};
use crate::vcpu::{ReadPort, ordinary_exit};
use crate::{Exit, RunError};

pub(crate) struct SimulatedCpu {
    simulator: Simulator,
    ghcb: GhcbState,
    /// The patched instructions met so far, by RIP, which spares later exits a page walk.
    met: BTreeMap<u64, Instruction>,
}

impl SimulatedCpu {
    pub fn new(simulator: Simulator, fd: &mut VcpuFd) -> Self {
        // Every exit then brings the registers along, without a system call of their own.
        fd.set_sync_valid_reg(SyncReg::Register);
        Self { simulator, ghcb: GhcbState::default(), met: BTreeMap::new() }
    }

    /// Runs the guest up to its next exit. `None` if that exit has been served.
    pub fn enter(
        &mut self,
        fd: &mut VcpuFd,
        read_port: ReadPort,
    ) -> Result<Option<Exit>, RunError> {
        match fd.run() {
            Ok(VcpuExit::IoOut(TRAP_PORT, _)) => return self.execute_patched(fd, read_port),
            Ok(VcpuExit::X86Wrmsr(write)) if write.index == msr::INDEX => {
                self.ghcb.msr = write.data
            }
            Ok(VcpuExit::X86Rdmsr(read)) if read.index == msr::INDEX => *read.data = self.ghcb.msr,
            Ok(VcpuExit::X86Rdmsr(read)) if read.index == SEV_STATUS => *read.data = SNP_ACTIVE,

            Ok(VcpuExit::X86Wrmsr(write)) => Err(Rule::RawMsr(write.index))?,
            Ok(VcpuExit::X86Rdmsr(read)) => Err(Rule::RawMsr(read.index))?,
            Ok(VcpuExit::IoOut(port, _) | VcpuExit::IoIn(port, _)) => Err(Rule::RawPortIo(port))?,
            Ok(VcpuExit::MmioRead(address, _) | VcpuExit::MmioWrite(address, _)) => {
                let rule = self.simulator.lock().memory.forbids(address, rip(fd));
                Err(rule.unwrap_or(Rule::RawMmio(address)))?
            }
            Ok(VcpuExit::MemoryFault { .. }) => Err(Rule::TouchedUnvalidated { rip: rip(fd) })?,
            Err(error) if error.errno() == libc::EFAULT => {
                Err(Rule::TouchedUnvalidated { rip: rip(fd) })?
            }
            Ok(VcpuExit::InternalError) => return Err(self.explain_internal_error(fd)?),
            other => return ordinary_exit(other).map(Some),
        }

        // That was an SNP MSR. The first that the kernel uses shows that the verifier is done.
        if !(VERIFIER..VERIFIER + VERIFIER_MAX_SIZE).contains(&rip(fd)) {
            self.simulator.lock().patch_kernel();
        }
        Ok(None)
    }

    fn execute_patched(
        &mut self,
        fd: &mut VcpuFd,
        read_port: ReadPort,
    ) -> Result<Option<Exit>, RunError> {
        let mut machine = self.simulator.lock();
        let rip = rip(fd);
        let instruction = match self.met.get(&rip) {
            Some(&instruction) => instruction,
            None => {
                let cr3 = cr3(fd)?;
                let found = machine.sites.find(rip, |address| physical(&machine, cr3, address));
                *self.met.entry(rip).or_insert(found.ok_or(Rule::RawPortIo(TRAP_PORT))?)
            }
        };
        let in_loop = match instruction {
            Instruction::Vmgexit => return machine.vmgexit(&mut self.ghcb, read_port),
            Instruction::Pvalidate => false,
            Instruction::PvalidateLoop => true,
        };
        let cr3 = cr3(fd)?;
        machine.pvalidate(&mut fd.sync_regs_mut().regs, cr3, in_loop)?;
        fd.set_sync_dirty_reg(SyncReg::Register);
        Ok(None)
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

fn rip(fd: &mut VcpuFd) -> u64 {
    fd.sync_regs_mut().regs.rip
}

fn cr3(fd: &VcpuFd) -> Result<u64, KvmError> {
    Ok(fd.get_sregs().map_err(failed("KVM_GET_SREGS"))?.cr3)
}

fn physical(machine: &Machine, cr3: u64, virtual_address: u64) -> Option<u64> {
    Some(paging::translate(&machine.memory, cr3, virtual_address)?.start)
}
