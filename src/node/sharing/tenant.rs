//! One provider in the shared VM, and the VMM's threads that work for it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hushfire_client::{Connection, TransportError};
use hushfire_host::sync::{lock, unpoisoned};

use super::{Cgroup, SharedVm};
use crate::vmm::{Alarm, Vmm};
use crate::{Context, Error};

/// How long a provider that has just left may take to be gone.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Tenant {
    pub vm: Arc<SharedVm>,
    pub(super) key: String,
    pub(super) alarm: Alarm,
    memory_mib: u32,
    /// The VMM's cgroup, and the tenant's own.
    cgroups: (Cgroup, Cgroup),
    /// Its threads. `None` once it is leaving, and they are out of its cgroup for good.
    threads: Mutex<Option<Vec<u32>>>,
}

/// The provider is a tenant until this is dropped.
pub struct Tenancy {
    pub tenant: Arc<Tenant>,
}

impl Tenancy {
    pub fn begin(context: &Arc<Context>, key: &str, alarm: Alarm) -> Result<Self, Error> {
        let landlord = context.landlord.as_ref().ok_or(Error::Unknown("shared VM"))?;
        let cgroups = (landlord.cgroup.clone(), landlord.cgroup.child(key)?);
        let (vm, memory_mib) = (landlord.vm(context)?, landlord.memory_mib);
        let is_there = |all: &mut BTreeMap<_, _>| all.contains_key(key);
        let waited = vm.left.wait_timeout_while(lock(&vm.tenants), PATIENCE, is_there);
        let (mut all, waited) = unpoisoned(waited);
        if waited.timed_out() {
            return Err(Error::Unavailable("the tenant is still being detached".into()));
        }
        let (key, threads) = (key.to_owned(), Some(Vec::new()).into());
        let tenant = Arc::new(Tenant { vm: vm.clone(), key, alarm, memory_mib, cgroups, threads });
        all.insert(tenant.key.clone(), tenant.clone());
        Ok(Self { tenant })
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        let Tenant { vm, key, .. } = &*self.tenant;
        self.tenant.release();
        // An attachment that has begun must come before the detachment.
        drop(lock(&vm.attaching));
        // A VMM that has failed, or has refused to attach it, does not have it either.
        let _ = vm.operate(|it| it.request("DELETE", &format!("/monitor/tenants/{key}"), &[]));
        lock(&vm.tenants).remove(key);
        vm.left.notify_all();
    }
}

impl Tenant {
    pub fn vmm(&self) -> &Arc<Vmm> {
        &self.vm.vmm
    }

    /// A new connection, whose thread is in the tenant's cgroup.
    pub fn connect(&self) -> Result<Connection, Error> {
        let _under_way = self.vm.begin_request(false);
        let attaching = lock(&self.vm.attaching);
        // A tenant that is leaving would be attached anew.
        let is_leaving = || Error::Unavailable("the tenant is being detached".into());
        lock(&self.threads).as_ref().ok_or_else(is_leaving)?;
        let mut connection = self.vmm().connect().map_err(TransportError::from)?;
        let thread = connection.attach(&self.key, self.memory_mib)?;
        drop(attaching);
        let mut threads = lock(&self.threads);
        let threads = threads.as_mut().ok_or_else(is_leaving)?;
        if !self.cgroups.1.add_thread(&self.vm.threads, thread)? {
            return Err(Error::Host(format!(
                "the VMM names thread {thread}, which is not its own"
            )));
        }
        threads.push(thread);
        Ok(connection)
    }

    /// Lets its threads run to their end, whatever its cgroup says.
    pub fn release(&self) {
        let mut threads = lock(&self.threads);
        // If they stay, its calls end only once they can run.
        let _ = self.put(threads.take().as_deref(), &self.cgroups.0);
    }

    /// Moves its threads out of its cgroup, or back. If that fails, it is attached anew.
    pub(super) fn set_confined(&self, is_confined: bool) {
        let (outer, own) = &self.cgroups;
        let moved = self.put(lock(&self.threads).as_deref(), if is_confined { own } else { outer });
        moved.unwrap_or_else(|_| (self.alarm)());
    }

    /// How long its threads have run.
    pub(super) fn cpu_time(&self) -> Duration {
        lock(&self.threads).iter().flatten().filter_map(|&id| self.vm.threads.cpu_time(id)).sum()
    }

    fn put(&self, threads: Option<&[u32]>, cgroup: &Cgroup) -> Result<(), Error> {
        let mut threads = threads.unwrap_or_default().iter();
        threads.try_for_each(|&id| cgroup.add_thread(&self.vm.threads, id).map(drop))
    }
}
