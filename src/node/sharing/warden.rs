//! Takes vCPUs back from tenants that their cgroups have stopped.
//!
//! A thread can be throttled or frozen at any instruction, with a vCPU or one of the monitor's
//! locks, and nothing in the jail can make it go on. So the warden pauses its tenant, lets it out of
//! the cgroup until it has suspended its call, and puts it back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use hushfire_client::{Connection, TransportError};
use hushfire_host::sync::lock;
use serde_json::{Value, json};

use super::{SharedVm, Tenant};
use crate::Error;

/// A tenant that has a vCPU at two looks, and has not run in between, counts as stopped.
pub const PERIOD: Duration = Duration::from_millis(20);
/// The longest that one is out of its cgroup at a time, and how often it is looked at meanwhile.
const LEAVE: Duration = Duration::from_millis(50);
const PULSE: Duration = Duration::from_micros(300);
/// Its requests need no vCPU, so a VMM that is silent for this long is hung.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Warden {
    connection: Connection,
    /// The CPU time of each tenant that had a vCPU at the last look.
    seen: BTreeMap<String, Duration>,
}

impl Warden {
    pub fn new(connection: Connection) -> io::Result<Self> {
        connection.set_patience(PATIENCE).map(|()| Self { connection, seen: BTreeMap::new() })
    }

    pub fn look(&mut self, vm: &SharedVm) -> Result<(), Error> {
        let (before, mut stopped) = (mem::take(&mut self.seen), self.holders(vm)?);
        self.seen = stopped.iter().map(|it| (it.key.clone(), it.cpu_time())).collect();
        stopped.retain(|it| before.get(&it.key) == self.seen.get(&it.key));

        for tenant in &stopped {
            self.set_paused(tenant, true)?;
            tenant.set_confined(false);
        }
        let since = Instant::now();
        let is_stopped = |holder: &Arc<Tenant>| stopped.iter().any(|it| Arc::ptr_eq(it, holder));
        while !stopped.is_empty()
            && since.elapsed() < LEAVE
            && self.holders(vm)?.iter().any(is_stopped)
        {
            thread::sleep(PULSE);
        }
        for tenant in &stopped {
            tenant.set_confined(true);
            self.set_paused(tenant, false)?;
        }
        Ok(())
    }

    /// The tenants that have a vCPU, as the VMM says.
    fn holders(&mut self, vm: &SharedVm) -> Result<Vec<Arc<Tenant>>, Error> {
        let listed = self.connection.request_json("GET", "/monitor/tenants", &Value::Null)?;
        let holding = listed.as_array().into_iter().flatten().filter(|it| it["vcpus"] != 0);
        let tenants = lock(&vm.tenants);
        Ok(holding.filter_map(|it| tenants.get(it["key"].as_str()?).cloned()).collect())
    }

    fn set_paused(&mut self, tenant: &Tenant, paused: bool) -> Result<(), Error> {
        let (target, body) =
            (format!("/monitor/tenants/{}", tenant.key), json!({"paused": paused}));
        match self.connection.request_json("PATCH", &target, &body) {
            // It may have been detached meanwhile.
            Ok(_) | Err(TransportError::Refused(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
