//! Counts of the operations that are expensive on SNP hardware.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a VM has done so far. Hardware hides validations and guest requests from the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Returns from `KVM_RUN`.
    pub exits: u64,
    /// 4 KiB pages that the guest validated.
    pub pages_validated: u64,
    /// Requests to make memory private or shared.
    pub page_state_changes: u64,
    /// Launch start and finish, one for each launch page and VMSA, and guest requests.
    pub amd_sp_commands: u64,
}

/// The [`Counters`], as all vCPUs update them.
#[derive(Default)]
pub(crate) struct Tally {
    pub exits: Count,
    pub pages_validated: Count,
    pub page_state_changes: Count,
    pub amd_sp_commands: Count,
}

#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }
}

impl Tally {
    pub fn read(&self) -> Counters {
        Counters {
            exits: self.exits.0.load(Relaxed),
            pages_validated: self.pages_validated.0.load(Relaxed),
            page_state_changes: self.page_state_changes.0.load(Relaxed),
            amd_sp_commands: self.amd_sp_commands.0.load(Relaxed),
        }
    }
}
