//! Tenants: providers that share this VM, each with an account that all its requests are charged to.
//!
//! The host says whose a request is. That decides who pays and what may be named, and guards no
//! secret: whoever relays a sealed message learns nothing from it.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use hushfire_protocol::Digest;
use hushfire_protocol::mailbox::NO_TENANT;
use spin::Mutex;

use crate::Machine;
use crate::idle::Awake;
use crate::ledger::Account;
use crate::monitor::Monitor;
use crate::refusal::Refusal;

/// Its account stays open until it has been detached and its last request has ended.
pub struct Tenant {
    pub key: Digest,
    pub account: Account,
    /// Apart from the others', so that no tenant does the work of parking another's session.
    pub awake: Awake,
    quota: AtomicUsize,
    close: fn(Account),
}

#[derive(Default)]
pub struct Tenants(Mutex<BTreeMap<Digest, Arc<Tenant>>>);

impl Tenants {
    pub fn get(&self, key: &Digest) -> Option<Arc<Tenant>> {
        self.0.lock().get(key).cloned()
    }

    /// Takes a new tenant, or changes the quota of one that is here.
    pub fn attach<M: Machine>(&self, request: &[u8]) -> Result<(), Refusal> {
        let (&key, mib) = request.split_first_chunk().ok_or(Refusal::Attachment)?;
        let mib = mib.try_into().map_or(0, u32::from_le_bytes);
        if key == NO_TENANT || mib == 0 {
            return Err(Refusal::Attachment);
        }
        let (quota, mut all) = ((mib as usize) << 20, self.0.lock());
        let account =
            M::set_quota(all.get(&key).map(|it| it.account), quota).ok_or(Refusal::Quota)?;
        let (awake, close) = (Awake::default(), M::close_account);
        let new = || Tenant { key, account, awake, quota: quota.into(), close }.into();
        all.entry(key).or_insert_with(new).quota.store(quota, Relaxed);
        Ok(())
    }
}

impl Tenant {
    /// Whether what it keeps only for speed is in the way of what it needs.
    pub fn is_short<M: Machine>(&self) -> bool {
        M::room_in(self.account) < self.quota.load(Relaxed) / 4
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        (self.close)(self.account);
    }
}

impl Monitor {
    /// Calls that are under way keep what they use, and the host has to end them.
    pub(crate) fn detach(&self, key: &[u8]) -> Result<(), Refusal> {
        let tenant = self.tenants.0.lock().remove(key).ok_or(Refusal::NoTenant)?;
        // One may have been withdrawn meanwhile.
        self.deployments_of(&tenant).for_each(|hash| drop(self.withdraw(&hash)));
        self.drop_zygotes(|_, starter| starter == Some(tenant.key));
        Ok(())
    }

    pub(crate) fn deployments_of(&self, tenant: &Tenant) -> impl Iterator<Item = Digest> {
        let all = self.gate.deployments().into_iter();
        all.filter(|it| it.signed.policy().provider_key == tenant.key).map(|it| *it.signed.hash())
    }

    /// Parks a deployment's sessions that are among `awake`, and drops its spare trustlets.
    pub(crate) fn shed(&self, deployment: &Digest, awake: &Awake) {
        awake.park_where(|function| function.target.deployment == *deployment);
        self.functions_of(deployment).iter().for_each(|function| function.shed());
    }
}
