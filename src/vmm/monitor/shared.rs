//! The monitor as the API's connections share it: each request borrows a vCPU that is idle.
//!
//! An idle vCPU has no thread and costs nothing. One that has never been needed has not even booted.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use hushfire_sev::Vcpu;

use super::{Error, MonitorVm};
use crate::ending::Ending;

thread_local! {
    /// KVM is slow to move a vCPU to another thread, so each thread keeps to its last if it can.
    static LAST_USED: Cell<usize> = const { Cell::new(0) };
}

pub struct SharedMonitor {
    pool: Mutex<Pool>,
    returned: Condvar,
    ending: Arc<Ending>,
}

struct Pool {
    idle: BTreeMap<usize, MonitorVm>,
    waiting: usize,
}

impl SharedMonitor {
    /// Boots the monitor on the first of a newly launched VM's vCPUs.
    pub fn boot(vcpus: Vec<Vcpu>, ending: Arc<Ending>) -> Result<Self, Error> {
        let idle = MonitorVm::boot_several(vcpus)?.into_iter().enumerate().collect();
        Ok(Self { pool: Mutex::new(Pool { idle, waiting: 0 }), returned: Condvar::new(), ending })
    }

    /// Waits for a vCPU and uses it. If the VM stops, so does the instance.
    pub fn with<T>(
        &self,
        work: impl FnOnce(&mut MonitorVm) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut pool = self.lock();
        pool.waiting += 1;
        let vm = loop {
            let last = pool.idle.remove(&LAST_USED.get());
            match last.or_else(|| Some(pool.idle.pop_first()?.1)) {
                Some(vm) => break vm,
                None => pool = self.returned.wait(pool).unwrap_or_else(PoisonError::into_inner),
            }
        };
        pool.waiting -= 1;
        drop(pool);
        self.lend(vm, work)
    }

    /// Lets the monitor reset what this thread's last call used, unless a request would wait.
    pub fn tidy_if_idle(&self) {
        let mut pool = self.lock();
        let vm = (pool.waiting == 0).then(|| pool.idle.remove(&LAST_USED.get())).flatten();
        drop(pool);
        match vm.map(|vm| self.lend(vm, MonitorVm::tidy)) {
            None | Some(Ok(()) | Err(Error::Stopped(_))) => {}
            Some(Err(error)) => log::warn!("The monitor did not tidy: {error}"),
        }
    }

    fn lend<T>(
        &self,
        mut vm: MonitorVm,
        work: impl FnOnce(&mut MonitorVm) -> Result<T, Error>,
    ) -> Result<T, Error> {
        LAST_USED.set(vm.index);
        let result = work(&mut vm);
        let mut pool = self.lock();
        pool.idle.insert(vm.index, vm);
        if pool.waiting > 0 {
            self.returned.notify_one();
        }
        if let Err(Error::Stopped(fault)) = &result {
            self.ending.announce(Err(fault.to_string()));
        }
        result
    }

    fn lock(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
