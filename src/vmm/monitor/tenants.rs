//! The tenants of a VM, as the operator attaches, lists, pauses and detaches them.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use hushfire_host::sync::lock;
use hushfire_protocol::Digest;
use hushfire_protocol::mailbox::Operation;
use serde::Serialize;

use super::tenant::{Member, Tenant};
use super::{DEFAULT_TIMEOUT, Error, SharedMonitor};

/// No tenant's thread takes these locks, so one that is stopped keeps nobody from looking.
#[derive(Default)]
pub struct Tenants {
    all: Mutex<BTreeMap<Digest, Arc<Tenant>>>,
    /// Held for all of an attachment or a detachment, so that monitor and VMM agree.
    changing: Mutex<()>,
}

/// An entry in the answer to `GET /monitor/tenants`.
#[derive(Serialize)]
pub struct Summary {
    key: String,
    memory_mib: u32,
    vcpus: usize,
    paused: bool,
}

impl Tenants {
    pub fn list(&self) -> Vec<Summary> {
        let summary = |tenant: &Arc<Tenant>| Summary {
            key: hex::encode(tenant.key),
            memory_mib: tenant.memory_mib.load(SeqCst),
            vcpus: tenant.usage.active.load(SeqCst),
            paused: tenant.is_paused.load(SeqCst),
        };
        lock(&self.all).values().map(summary).collect()
    }

    pub fn set_paused(&self, key: &Digest, is_paused: bool) -> Result<(), Error> {
        let tenant = self.find(key).ok_or(Error::NoTenant)?;
        tenant.is_paused.store(is_paused, SeqCst);
        // Pausing must work even if one of its threads was stopped with a lock of the tenant's.
        if !is_paused {
            tenant.rouse();
        }
        Ok(())
    }

    fn find(&self, key: &Digest) -> Option<Arc<Tenant>> {
        lock(&self.all).get(key).cloned()
    }
}

impl SharedMonitor {
    /// Makes this thread one of a tenant's. The tenant is new, or has this quota from now on.
    pub fn attach(&self, key: Digest, memory_mib: u32) -> Result<Member, Error> {
        let _changing = lock(&self.tenants.changing);
        let tenant = self.tenants.find(&key).unwrap_or_else(|| Tenant::new(key).into());
        let member = tenant.clone().enlist()?;
        if memory_mib == 0 || tenant.memory_mib.load(SeqCst) != memory_mib {
            let request = [&key[..], &memory_mib.to_le_bytes()].concat();
            self.with(true, |vm| vm.request(Operation::Attach, &request, DEFAULT_TIMEOUT))?;
            tenant.memory_mib.store(memory_mib, SeqCst);
        }
        lock(&self.tenants.all).insert(key, tenant);
        Ok(member)
    }

    /// Withdraws all that a tenant has. Its calls are aborted, as soon as their threads run.
    pub fn detach(&self, key: &Digest) -> Result<(), Error> {
        let _changing = lock(&self.tenants.changing);
        let tenant = self.tenants.find(key).ok_or(Error::NoTenant)?;
        tenant.is_detached.store(true, SeqCst);
        tenant.rouse();
        self.with(true, |vm| vm.request(Operation::Detach, key, DEFAULT_TIMEOUT))?;
        lock(&self.tenants.all).remove(key);
        Ok(())
    }
}
