//! One sealed call, from its message to its reply.

use alloc::sync::Arc;
use alloc::vec::Vec;

use hushfire_protocol::trust::{Call, Encoding, Phase, Target};
use hushfire_protocol::trustlet::StepKind;

use crate::Machine;
use crate::function::Function;
use crate::idle::Idle;
use crate::refusal::Refusal;
use crate::requests::Vcpu;
use crate::trustlet::{Stepped, Task};
use crate::verdict::Verdict;

impl<M: Machine> Vcpu<M> {
    pub fn call(&mut self, mut message: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        self.untidy.clear();
        let gate = &self.monitor.gate;
        let (mut call, idle) = gate.open_call(&mut message)?;
        self.machine.lap(Phase::Opening);
        let deployment = call.deployment.clone();
        let journal = self.monitor.journals.begin(&deployment.signed);
        self.origin = None;
        let chain = deployment.signed.chain(call.name).filter(|_| !call.ticket.has_session());
        let (verdict, idle) = match chain {
            Some(chain) => (self.run_chain(chain, &mut call)?, None),
            None => self.run_function(&call, idle)?,
        };
        let Call { ticket, .. } = call;
        drop(message);
        let (status, mut draft) = verdict.to_draft()?;
        journal.inspect(|journal| journal.record(chain, ticket.subject(), (status, &verdict)));
        drop(verdict);
        (draft.profile, draft.origin) = (*self.machine.lap(Phase::Memory), self.origin);
        Ok(gate.seal_reply(ticket, (status, draft), idle, &mut self.machine))
    }

    /// Also gives the state that a session goes on with.
    fn run_function(
        &mut self,
        call: &Call,
        idle: Option<Arc<Idle>>,
    ) -> Result<(Verdict, Option<Arc<Idle>>), Refusal> {
        // The host can load a function anew, and a trustlet fits only the template that it came from.
        let function = idle.as_ref().map(|idle| idle.function.clone());
        let function = function.or_else(|| self.monitor.function(&call.target));
        let function = function.ok_or(Refusal::NoFunction)?;
        let task = self.task(call, &call.target, step_kind(call.encoding)?);
        // The host could replay any other call, and with it whatever that does to the world.
        if task.reach.needs_session() && !call.ticket.has_session() {
            return Err(Refusal::NeedsSession);
        }
        self.note_origin(&function)?;
        if let Some(service) = task.reach.service {
            // Before anything else, since even an abort would cost the service its memory.
            let input = service.admit(call.input).ok_or(Refusal::Pass)?;
            let task = Task { input: &[input], ..task };
            let Stepped { result, log, .. } = function.call_service(&mut self.machine, &task);
            return Ok((Verdict::new(result, log), None));
        }
        let task = Task { input: &[call.input], ..task };
        let Stepped { result, log, survivor, .. } = match idle {
            _ if !call.ticket.has_session() => self.call_and_recycle(&function, &task),
            None => function.call_clean(&mut self.machine, &task),
            Some(idle) => match idle.wake(&mut self.machine) {
                Ok(trustlet) => trustlet.step(&mut self.machine, &task),
                Err(ending) => Stepped::ended(ending),
            },
        };
        let idle = survivor.map(|trustlet| self.awake().keep(function, trustlet));
        Ok((Verdict::new(result, log), idle))
    }

    /// Has the receipt name where `function` came from, beside what it names already.
    pub fn note_origin(&mut self, function: &Function) -> Result<(), Refusal> {
        let either = |known, new| match (known, new) {
            (Some(known), Some(new)) if known != new => Err(Refusal::Origins),
            _ => Ok(known.or(new)),
        };
        // A deployment has one broker.
        if let Some(new) = function.origin {
            let known = self.origin.get_or_insert(new);
            known.snapshot = either(known.snapshot, new.snapshot)?;
            known.migrated_from = either(known.migrated_from, new.migrated_from)?;
        }
        Ok(())
    }

    /// Runs a call that shares its state with no other.
    pub fn call_and_recycle(&mut self, function: &Arc<Function>, task: &Task) -> Stepped {
        let mut stepped = function.call_clean(&mut self.machine, task);
        if let Some(used) = stepped.survivor.take() {
            // Coming back to tidy takes an exit, which costs more than the next call's resetting it.
            if !used.is_quick_to_reset(function.template()) {
                self.untidy.push(function.clone());
            }
            function.recycle(used);
        }
        stepped
    }

    /// A step of the function `target` in `call`, as yet without input.
    pub fn task<'a>(&self, call: &'a Call, target: &Target, kind: StepKind) -> Task<'a> {
        let deployment = &call.deployment.signed;
        let (memory_mib, reach) = (deployment.policy().limits.memory_mib, deployment.reach(target));
        let (unix_nanos, has_neighbours) = (call.unix_nanos, deployment.policy().shared);
        Task { unix_nanos, memory_mib, reach, has_neighbours, ..Task::bare(kind, self.tsc_khz) }
    }
}

pub fn step_kind(encoding: Encoding) -> Result<StepKind, Refusal> {
    match encoding {
        Encoding::Json => Ok(StepKind::Call),
        Encoding::Raw => Ok(StepKind::RawCall),
        Encoding::Progress => Err(Refusal::Progress),
    }
}
