//! The monitor as the API's connections share it: its workers, and its maintenance vCPU.

use std::sync::{Arc, Mutex};

use hushfire_host::sync::lock;
use hushfire_protocol::Digest;
use hushfire_sev::Vcpu;

use super::maintenance::{Maintenance, Procedure, Stream};
use super::tenants::Tenants;
use super::workers::Workers;
use super::{Error, MonitorVm, Shared};
use crate::ending::Ending;

pub struct SharedMonitor {
    pub workers: Workers,
    pub tenants: Tenants,
    shared: Arc<Shared>,
    /// One procedure runs at a time.
    maintenance_vcpu: Mutex<MonitorVm>,
    maintenance: Arc<Maintenance>,
    ending: Arc<Ending>,
}

impl SharedMonitor {
    /// Boots the monitor on the first of a newly launched VM's vCPUs.
    pub fn boot(
        vcpus: Vec<Vcpu>,
        maintenance: Arc<Maintenance>,
        ending: Arc<Ending>,
    ) -> Result<Self, Error> {
        let mut vms = MonitorVm::boot(vcpus)?;
        let last = vms.pop().expect("the launch plan adds one");
        let (workers, tenants, shared) =
            (Workers::new(vms), Tenants::default(), last.shared.clone());
        Ok(Self { workers, tenants, shared, maintenance_vcpu: last.into(), maintenance, ending })
    }

    /// Whether a file serves the blocks of that zygote image.
    pub(super) fn has_image(&self, digest: &Digest) -> bool {
        self.shared.zygotes.get(digest).is_some()
    }

    /// As [`Workers::with`]. If the VM stops, so does the instance.
    pub fn with<T>(
        &self,
        is_stateless: bool,
        work: impl FnOnce(&mut MonitorVm) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.watch(self.workers.with(is_stateless, work))
    }

    /// As [`Workers::tidy_if_idle`].
    pub fn tidy_if_idle(&self) {
        if let Err(error @ Error::Timer(_)) = self.watch(self.workers.tidy_if_idle()) {
            log::warn!("The monitor did not tidy: {error}");
        }
    }

    /// Runs a maintenance procedure, whose frames go to or come from `stream`.
    pub fn maintain(
        &self,
        (name, argument): (&str, &[u8]),
        stream: Option<&mut Stream>,
    ) -> Result<Vec<u8>, Error> {
        let mut vm = lock(&self.maintenance_vcpu);
        let mut procedure =
            Procedure::new(&self.maintenance, &self.workers, self.shared.clone(), stream);
        let result = vm.maintain(name, argument, &mut procedure);
        self.watch(procedure.finish(result))
    }

    pub fn watch<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        if let Err(Error::Stopped(fault)) = &result {
            self.ending.announce(Err(fault.to_string()));
        }
        result
    }
}
