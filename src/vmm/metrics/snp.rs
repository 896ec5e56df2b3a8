//! Carries a confidential VM's own counts into the metrics.

use std::mem;

use hushfire_sev::{ConfidentialVm, Counters};

use super::Counter;

pub struct Watched {
    vm: ConfidentialVm,
    seen: Counters,
}

impl Watched {
    pub fn new(vm: ConfidentialVm) -> Self {
        Self { vm, seen: Counters::default() }
    }

    /// Counts what the VM has done since the last time.
    pub fn catch_up(&mut self) {
        let now = self.vm.counters();
        let before = mem::replace(&mut self.seen, now);
        Counter::SnpExits.add(now.exits - before.exits);
        Counter::PagesValidated.add(now.pages_validated - before.pages_validated);
        Counter::PageStateChanges.add(now.page_state_changes - before.page_state_changes);
        Counter::AmdSpCommands.add(now.amd_sp_commands - before.amd_sp_commands);
    }
}
