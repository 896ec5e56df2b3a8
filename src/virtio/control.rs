//! Stopping all of a VM's devices between turns, and saving and restoring them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Instant;

use hushfire_host::sync::{lock, unpoisoned};

use crate::event_loop::Member;
use crate::saved::{RestoreError, SavedDevice};

/// What other threads can do to an [`EventLoop`](crate::EventLoop).
#[derive(Default)]
pub struct Control {
    /// Outside the lock, so that a busy loop cannot keep a pause waiting.
    is_paused: AtomicBool,
    resumed: Condvar,
    /// The loop holds this while it gives turns.
    members: Mutex<Vec<Member>>,
}

impl Control {
    /// Finishes the requests under way. No device touches guest memory from then on.
    pub fn pause(&self) {
        self.is_paused.store(true, Ordering::Relaxed);
        for member in self.members().iter() {
            member.device.settle(Instant::now(), &member.watcher);
        }
    }

    /// Lets the loop go on, with the events that came meanwhile.
    pub fn resume(&self) {
        let _members = self.members();
        self.is_paused.store(false, Ordering::Relaxed);
        self.resumed.notify_one();
    }

    /// The states of paused devices.
    pub fn save(&self) -> Vec<SavedDevice> {
        self.members().iter().map(|member| member.device.save()).collect()
    }

    /// Gives new devices the states of those that had the same configuration.
    pub fn restore(&self, saved: Vec<SavedDevice>) -> Result<(), RestoreError> {
        let members = self.members();
        if members.len() != saved.len() {
            return Err(RestoreError::Mismatch);
        }
        members.iter().zip(saved).try_for_each(|(member, saved)| member.device.restore(saved))
    }

    /// After the record of dirty pages is cleared, marks those that the devices still may write.
    pub fn mark_held_pages(&self) {
        self.members().iter().for_each(|member| member.device.mark_held_pages());
    }

    pub(crate) fn members(&self) -> MutexGuard<'_, Vec<Member>> {
        lock(&self.members)
    }

    pub(crate) fn members_once_resumed(&self) -> MutexGuard<'_, Vec<Member>> {
        let is_paused = |_: &mut _| self.is_paused.load(Ordering::Relaxed);
        unpoisoned(self.resumed.wait_while(self.members(), is_paused))
    }
}
