//! The monitor's life: attest once, then answer the host's requests, one at a time on each vCPU.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU8};

use hushfire_protocol::Digest;
use hushfire_protocol::layout::MAX_VCPUS;
use hushfire_protocol::mailbox::Operation;
use hushfire_protocol::stop::Stop;
use hushfire_protocol::trust::{ChipKey, Gate, MonitorKeys, Origin, Realm, Target};
use hushfire_protocol::trustlet::StepKind;
use hushfire_protocol::zygote::Index;
use spin::Mutex;

use crate::Machine;
use crate::amd_sp::{self, LazyChipKey};
use crate::function::{Body, Code, Function};
use crate::idle::{Awake, Idle};
use crate::image::Image;
use crate::journal::Journals;
use crate::mailbox::{self, Request};
use crate::memory::{self, OutOfMemory};
use crate::refusal::Refusal;
use crate::trustlet::{Stepped, Task, Template, Trustlet};
use crate::verdict::Verdict;

/// How much of a failed zygote's output goes into the refusal.
const MAX_EXCERPT: usize = 4096;

/// What all vCPUs share.
pub struct Monitor {
    libos: &'static [u8],
    pub(crate) gate: Gate<Arc<Idle>>,
    chip_key: LazyChipKey,
    pub(crate) awake: Awake,
    zygotes: Mutex<BTreeMap<Digest, Arc<Template>>>,
    functions: Mutex<BTreeMap<Target, Arc<Function>>>,
    pub(crate) journals: Journals,
    /// As the host states it. Whoever checks a claim finds out if that is wrong.
    pub(crate) worker_count: AtomicU8,
    /// Set for good when it hands over to another monitor.
    pub(crate) is_retired: AtomicBool,
}

impl Monitor {
    /// Makes this boot's keys, and has the AMD-SP bind them into a report.
    pub fn attest(
        machine: &mut impl Machine,
        realm: Realm,
        vmpck: &[u8; 32],
        libos: &'static [u8],
    ) -> Result<&'static Self, Stop> {
        let keys = MonitorKeys::generate(realm, machine);
        let report = amd_sp::report(machine, vmpck, keys.report_data())?;
        Ok(Box::leak(Box::new(Self {
            libos,
            gate: Gate::new(keys, &report),
            chip_key: LazyChipKey::new(vmpck, &report),
            awake: Awake::default(),
            zygotes: Mutex::default(),
            functions: Mutex::default(),
            journals: Journals::default(),
            worker_count: AtomicU8::new(1),
            is_retired: AtomicBool::new(false),
        })))
    }

    /// Answers the requests in one vCPU's mailbox for ever.
    pub fn serve(&'static self, machine: impl Machine) -> ! {
        let mut vcpu =
            Vcpu { monitor: self, machine, tsc_khz: 1, untidy: Vec::new(), origin: None };
        let mut answer = Ok(Vec::new());
        loop {
            let untidy = !vcpu.untidy.is_empty() || self.awake.is_crowded();
            match answer {
                Ok(reply) => mailbox::reply(&mut vcpu.machine, &{ reply }, untidy),
                Err(refusal) => mailbox::refuse(&mut vcpu.machine, &Refusal::to_string(&refusal)),
            }
            answer = vcpu.answer();
        }
    }

    pub(crate) fn function(&self, target: &Target) -> Option<Arc<Function>> {
        self.functions.lock().get(target).cloned()
    }

    pub(crate) fn check_serving(&self) -> Result<(), Refusal> {
        if self.is_retired.load(SeqCst) { Err(Refusal::Retired) } else { Ok(()) }
    }

    /// The functions that it has of a deployment.
    pub(crate) fn functions_of(&self, deployment: &Digest) -> Vec<Arc<Function>> {
        let functions = self.functions.lock();
        functions.values().filter(|it| it.target.deployment == *deployment).cloned().collect()
    }

    /// One that is here already stays.
    pub(crate) fn add_function(&self, function: &Arc<Function>) {
        self.functions.lock().entry(function.target).or_insert_with(|| function.clone());
    }

    fn load_function(&self, message: &mut [u8]) -> Result<(), Refusal> {
        let opened = self.gate.open_function(message)?;
        let zygote = self.zygotes.lock().get(&opened.target.zygote).cloned();
        let zygote = zygote.ok_or(Refusal::NoZygote)?;
        let files = memory::concat(&[opened.code], usize::MAX)?;
        let body = Body::Code(Code { files, unix_nanos: opened.unix_nanos });
        self.add_function(&Function::new(opened.target, zygote, body, None).into());
        Ok(())
    }

    /// Calls that are under way keep what they use, and finish.
    pub(crate) fn withdraw(&self, hash: &[u8]) -> Result<(), Refusal> {
        let hash = self.gate.withdraw(hash)?;
        let mut functions = self.functions.lock();
        let gone: Vec<_> = functions.extract_if(.., |it, _| it.deployment == hash).collect();
        let is_orphan = |zygote: &Digest| {
            gone.iter().any(|(target, _)| target.zygote == *zygote)
                && functions.keys().all(|target| target.zygote != *zygote)
        };
        let orphans: Vec<_> = self.zygotes.lock().extract_if(.., |it, _| is_orphan(it)).collect();
        // Freeing their memory takes too long to hold a lock for.
        drop(functions);
        drop((gone, orphans));
        Ok(())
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
}

impl<M: Machine> Vcpu<M> {
    fn answer(&mut self) -> Result<Vec<u8>, Refusal> {
        let Request { operation, mut body, tsc_khz } = mailbox::receive(&mut self.machine)?;
        self.tsc_khz = tsc_khz;
        let frees_memory = matches!(
            operation,
            Operation::CloseSession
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
            Operation::LoadZygote => self.load_zygote(&body)?,
            Operation::LoadFunction => monitor.load_function(&mut body)?,
            Operation::OpenSession => return Ok(gate.open_session(&body, &mut self.machine)?),
            Operation::CloseSession => drop(gate.close_session(&body)?),
            Operation::ExpireSessions => drop(gate.expire_sessions()),
            Operation::Call => return self.call(body),
            Operation::Tidy => {
                let parked = monitor.awake.thin_out();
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

    fn load_zygote(&mut self, index: &[u8]) -> Result<(), Refusal> {
        let (index, Monitor { zygotes, libos, .. }) = (Index::parse(index)?, self.monitor);
        let digest = index.digest();
        if zygotes.lock().contains_key(&digest) {
            return Ok(());
        }
        // Every deployment shares the zygote, so none of them, nor the host, sets its clock.
        let task = Task::bare(StepKind::Start, self.tsc_khz);
        let mut started = match Trustlet::new(&mut self.machine, libos, Image::new(&index)?) {
            Ok(trustlet) => trustlet.step(&mut self.machine, &task),
            Err(ending) => Stepped::ended(ending),
        };
        let Some(template) = started.freeze() else {
            // An image is public, and so is all that it says before a function is loaded.
            let excerpt = |bytes: &[u8]| -> String {
                String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_EXCERPT)]).into()
            };
            let Verdict { output, log, .. } = Verdict::new(started.result, started.log);
            let story = format!("{}\n{}", excerpt(&output), excerpt(&log));
            return Err(Refusal::Start(story.trim_end().into()));
        };
        zygotes.lock().entry(digest).or_insert(Arc::new(template));
        Ok(())
    }
}
