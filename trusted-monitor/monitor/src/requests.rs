//! The host's requests, which each vCPU answers one at a time.

use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::Ordering::SeqCst;

use hushfire_protocol::Digest;
use hushfire_protocol::layout::MAX_VCPUS;
use hushfire_protocol::mailbox::{Incoming, NO_TENANT, Operation};
use hushfire_protocol::trust::{ChipKey, Origin};

use crate::function::Function;
use crate::idle::Awake;
use crate::ledger::Account;
use crate::memory::OutOfMemory;
use crate::monitor::Monitor;
use crate::refusal::Refusal;
use crate::tenants::Tenant;
use crate::{Machine, mailbox};

impl Monitor {
    /// Answers the requests in one vCPU's mailbox for ever. It has just booted, or has just put a
    /// request aside under the ticket in `suspended`.
    pub fn serve(&'static self, mut machine: impl Machine, suspended: Option<u32>) -> ! {
        machine.set_payer(Account::COMMON.into());
        match suspended {
            Some(ticket) => mailbox::report_suspended(&mut machine, ticket),
            None => mailbox::reply(&mut machine, &[], false),
        }
        let (untidy, origin, tenant, last_tenant) = Default::default();
        let mut vcpu =
            Vcpu { monitor: self, machine, tsc_khz: 1, untidy, origin, tenant, last_tenant };
        loop {
            let answer = vcpu.answer();
            let untidy = !vcpu.untidy.is_empty() || vcpu.awake().is_crowded();
            vcpu.machine.set_payer(Account::COMMON.into());
            vcpu.tenant = None;
            match answer {
                Ok(reply) => mailbox::reply(&mut vcpu.machine, &{ reply }, untidy),
                Err(refusal) => mailbox::refuse(&mut vcpu.machine, &refusal.to_string()),
            }
        }
    }
}

/// One vCPU's part of the monitor.
pub(crate) struct Vcpu<M> {
    pub monitor: &'static Monitor,
    pub machine: M,
    /// As the host stated it with the present request.
    pub tsc_khz: u64,
    /// The functions that its last call left a used trustlet with.
    pub untidy: Vec<Arc<Function>>,
    /// For the present call's receipt.
    pub origin: Option<Origin>,
    /// Whose the present request is.
    pub tenant: Option<Arc<Tenant>>,
    /// Whose the last was, and so whose `untidy` is.
    last_tenant: Digest,
}

impl<M: Machine> Vcpu<M> {
    /// Where the present request's session stays awake.
    pub fn awake(&self) -> &Awake {
        self.tenant.as_ref().map_or(&self.monitor.awake, |tenant| &tenant.awake)
    }

    /// Copies in the next request, at its tenant's cost, and checks that the tenant may make it.
    fn receive(&mut self) -> Result<(Operation, Vec<u8>), Refusal> {
        let (operation, Incoming { len, tsc_khz, tenant: key, ticket, .. }) =
            mailbox::receive(&mut self.machine)?;
        if operation == Operation::Resume {
            self.untidy = Vec::new();
            self.machine.resume(ticket);
            return Err(Refusal::Ticket);
        }
        if mem::replace(&mut self.last_tenant, key) != key {
            self.untidy.clear();
        }
        self.tsc_khz = tsc_khz.max(1);
        if key == NO_TENANT {
            return Ok((operation, mailbox::receive_body(&mut self.machine, len)?));
        }
        let monitor = self.monitor;
        let tenant = self.tenant.insert(monitor.tenants.get(&key).ok_or(Refusal::NoTenant)?);
        self.machine.set_payer(tenant.account.into());
        if tenant.is_short::<M>() {
            monitor.deployments_of(tenant).for_each(|hash| monitor.shed(&hash, &tenant.awake));
        }
        let body = mailbox::receive_body(&mut self.machine, len)?;
        monitor.gate.check_tenant(&key, operation, &body)?;
        Ok((operation, body))
    }

    fn answer(&mut self) -> Result<Vec<u8>, Refusal> {
        let (operation, mut body) = self.receive()?;
        let frees_memory = matches!(
            operation,
            Operation::CloseSession
                | Operation::Detach
                | Operation::ExpireSessions
                | Operation::Maintain
                | Operation::Tidy
                | Operation::Withdraw
        );
        if !frees_memory && !self.machine.has_room() {
            return Err(OutOfMemory.into());
        }
        let monitor @ Monitor { gate, .. } = self.monitor;
        if operation != Operation::Maintain {
            monitor.check_serving()?;
        }
        match operation {
            Operation::Maintain => return self.maintain(&body),
            Operation::Attest => return Ok(gate.evidence()),
            Operation::PrepareVcpus => match body[..] {
                [count] if usize::from(count) <= MAX_VCPUS => {
                    self.machine.prepare_vcpus(count.into(), monitor)?;
                    monitor.worker_count.store(count.saturating_sub(1), SeqCst);
                }
                _ => return Err(Refusal::VcpuCount),
            },
            Operation::Deploy => {
                let held = gate.deploy(&mut body)?;
                if held.signed.policy().persistent {
                    return Ok(held.keep(self.chip_key()?, &mut self.machine)?);
                }
            }
            Operation::Restore => gate.restore(&mut body, self.chip_key()?)?,
            Operation::Withdraw => monitor.withdraw(&body)?,
            Operation::Attach => monitor.tenants.attach::<M>(&body)?,
            Operation::Detach => monitor.detach(&body)?,
            Operation::Suspend | Operation::Resume => return Err(Refusal::Ticket),
            Operation::LoadZygote => {
                self.machine.for_all(|machine| {
                    monitor.load_zygote(
                        machine,
                        &body,
                        self.tsc_khz,
                        self.tenant.as_ref().map(|it| it.key),
                    )
                })?;
            }
            Operation::LoadFunction => monitor.load_function(&mut body)?,
            Operation::OpenSession => return Ok(gate.open_session(&body, &mut self.machine)?),
            Operation::CloseSession => drop(gate.close_session(&body)?),
            Operation::ExpireSessions => {
                drop(gate.expire_sessions(self.tenant.as_ref().map(|it| &it.key)))
            }
            Operation::Call => return self.call(body),
            Operation::Tidy => {
                let parked = self.awake().thin_out();
                for function in self.untidy.drain(..).chain(parked) {
                    function.tidy(&mut self.machine);
                }
            }
        }
        Ok(Vec::new())
    }

    fn chip_key(&mut self) -> Result<&'static ChipKey, Refusal> {
        self.monitor.chip_key.get(&mut self.machine).ok_or(Refusal::ChipKey)
    }
}
