//! The monitor as the API's connections share it: one at a time.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Error, MonitorVm};
use crate::ending::Ending;

pub struct SharedMonitor {
    vm: Mutex<MonitorVm>,
    /// How many threads have or want the VM. It is only a hint of when to tidy.
    users: AtomicUsize,
    ending: Arc<Ending>,
}

impl SharedMonitor {
    pub fn new(vm: MonitorVm, ending: Arc<Ending>) -> Self {
        Self { vm: Mutex::new(vm), users: AtomicUsize::new(0), ending }
    }

    /// Waits for the VM and uses it. If it stops, so does the instance.
    pub fn with<T>(
        &self,
        work: impl FnOnce(&mut MonitorVm) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.users.fetch_add(1, Relaxed);
        let result = work(&mut self.vm.lock().unwrap_or_else(PoisonError::into_inner));
        self.users.fetch_sub(1, Relaxed);
        if let Err(Error::Stopped(fault)) = &result {
            self.ending.announce(Err(fault.to_string()));
        }
        result
    }

    /// Lets the monitor reset its used trustlets, unless that would keep a request waiting.
    pub fn tidy_if_idle(&self) {
        if self.users.load(Relaxed) == 0 {
            match self.with(MonitorVm::tidy) {
                Ok(()) | Err(Error::Stopped(_)) => {}
                Err(error) => log::warn!("The monitor did not tidy: {error}"),
            }
        }
    }
}
