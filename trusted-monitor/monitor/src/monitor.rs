//! What the monitor's vCPUs share, from its one attestation on: keys, zygotes and functions.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU8};

use hushfire_protocol::Digest;
use hushfire_protocol::stop::Stop;
use hushfire_protocol::trust::{Gate, MonitorKeys, Realm, Target};
use hushfire_protocol::trustlet::StepKind;
use hushfire_protocol::zygote::Index;
use spin::Mutex;

use crate::Machine;
use crate::amd_sp::{self, LazyChipKey};
use crate::function::{Body, Code, Function};
use crate::idle::{Awake, Idle};
use crate::image::Image;
use crate::journal::Journals;
use crate::memory;
use crate::refusal::Refusal;
use crate::tenants::Tenants;
use crate::trustlet::{Stepped, Task, Template, Trustlet};
use crate::verdict::Verdict;

/// How much of a failed zygote's output goes into the refusal.
const MAX_EXCERPT: usize = 4096;

/// Its template, and the key of the tenant that started it.
type Zygote = (Arc<Template>, Option<Digest>);

/// What all vCPUs share.
pub struct Monitor {
    libos: &'static [u8],
    pub(crate) gate: Gate<Arc<Idle>>,
    pub(crate) chip_key: LazyChipKey,
    /// The sessions that are no tenant's.
    pub(crate) awake: Awake,
    pub(crate) tenants: Tenants,
    zygotes: Mutex<BTreeMap<Digest, Zygote>>,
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
            tenants: Tenants::default(),
            zygotes: Mutex::default(),
            functions: Mutex::default(),
            journals: Journals::default(),
            worker_count: AtomicU8::new(1),
            is_retired: AtomicBool::new(false),
        })))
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

    pub(crate) fn load_zygote(
        &self,
        machine: &mut impl Machine,
        index: &[u8],
        tsc_khz: u64,
        tenant: Option<Digest>,
    ) -> Result<(), Refusal> {
        let (index, Monitor { zygotes, libos, .. }) = (Index::parse(index)?, self);
        let digest = index.digest();
        if zygotes.lock().contains_key(&digest) {
            return Ok(());
        }
        // Every deployment shares the zygote, so none of them, nor the host, sets its clock.
        let task = Task::bare(StepKind::Start, tsc_khz);
        let mut started = match Trustlet::new(machine, libos, Image::new(&index)?) {
            Ok(trustlet) => trustlet.step(machine, &task),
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
        zygotes.lock().entry(digest).or_insert((Arc::new(template), tenant));
        Ok(())
    }

    pub(crate) fn load_function(&self, message: &mut [u8]) -> Result<(), Refusal> {
        let opened = self.gate.open_function(message)?;
        let zygote = self.zygotes.lock().get(&opened.target.zygote).cloned();
        let (zygote, _) = zygote.ok_or(Refusal::NoZygote)?;
        let files = memory::concat(&[opened.code], usize::MAX)?;
        let body = Body::Code(Code { files, unix_nanos: opened.unix_nanos });
        self.add_function(&Function::new(opened.target, zygote, body, None).into());
        Ok(())
    }

    /// Calls that are under way keep what they use, and finish.
    pub(crate) fn withdraw(&self, hash: &[u8]) -> Result<(), Refusal> {
        let held = self.gate.withdraw(hash)?;
        let is_gone = |target: &Target, _: &mut _| target.deployment == *held.signed.hash();
        // Freeing their memory takes too long to hold a lock for.
        let _gone: Vec<_> = self.functions.lock().extract_if(.., is_gone).collect();
        self.drop_zygotes(|digest, _| held.signed.policy().zygotes.contains(digest));
        Ok(())
    }

    /// Drops those that `are_meant`, by digest and tenant, unless a deployment lists them.
    pub(crate) fn drop_zygotes(&self, are_meant: impl Fn(&Digest, Option<Digest>) -> bool) {
        let all = self.gate.deployments();
        let is_orphan = |digest: &Digest, (_, tenant): &mut Zygote| {
            are_meant(digest, *tenant)
                && all.iter().all(|it| !it.signed.policy().zygotes.contains(digest))
        };
        let _orphans: Vec<_> = self.zygotes.lock().extract_if(.., is_orphan).collect();
    }
}
