//! How the process learns that its VM has ended, and that it may exit.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use hushfire_host::sync::{lock, unpoisoned};

/// How long a client that does not read its answer can keep the process alive.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// A reset by the guest, or the cause of any other end.
pub type Outcome = Result<(), String>;

/// The end of a VM, which any thread may announce.
#[derive(Default)]
pub(crate) struct Ending {
    outcome: Mutex<Option<Outcome>>,
    changed: Condvar,
    /// While the VM runs, a request takes no lock here: a tenant's thread could be frozen with it.
    has_ended: AtomicBool,
    owed_answers: AtomicUsize,
}

/// Keeps the process alive until a request has its answer.
pub(crate) struct OwedAnswer<'a>(&'a Ending);

impl Ending {
    /// Ends the VM. The first outcome counts.
    pub fn announce(&self, outcome: Outcome) {
        self.has_ended.store(true, SeqCst);
        self.outcome().get_or_insert(outcome);
        self.changed.notify_all();
    }

    pub fn owe_answer(&self) -> OwedAnswer<'_> {
        self.owed_answers.fetch_add(1, SeqCst);
        OwedAnswer(self)
    }

    /// Waits until the VM has ended and the requests under way are answered.
    pub fn wait(&self) -> Outcome {
        let mut state = self.outcome();
        let outcome = loop {
            match &*state {
                Some(outcome) => break outcome.clone(),
                None => state = unpoisoned(self.changed.wait(state)),
            }
        };
        let is_owing = |_: &mut _| self.owed_answers.load(SeqCst) > 0;
        drop(self.changed.wait_timeout_while(state, LAST_ANSWERS, is_owing));
        outcome
    }

    fn outcome(&self) -> MutexGuard<'_, Option<Outcome>> {
        lock(&self.outcome)
    }
}

impl Drop for OwedAnswer<'_> {
    fn drop(&mut self) {
        self.0.owed_answers.fetch_sub(1, SeqCst);
        if self.0.has_ended.load(SeqCst) {
            let _not_between_look_and_wait = self.0.outcome();
            self.0.changed.notify_all();
        }
    }
}
