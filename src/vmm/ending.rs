//! How the process learns that its VM has ended, and that it may exit.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How long a client that does not read its answer can keep the process alive.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// A reset by the guest, or the cause of any other end.
pub type Outcome = Result<(), String>;

/// The end of a VM, which any thread may announce.
#[derive(Default)]
pub(crate) struct Ending {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    outcome: Option<Outcome>,
    owed_answers: usize,
}

/// Keeps the process alive until a request has its answer.
pub(crate) struct OwedAnswer<'a>(&'a Ending);

impl Ending {
    /// Ends the VM. The first outcome counts.
    pub fn announce(&self, outcome: Outcome) {
        self.state().outcome.get_or_insert(outcome);
        self.changed.notify_all();
    }

    pub fn owe_answer(&self) -> OwedAnswer<'_> {
        self.state().owed_answers += 1;
        OwedAnswer(self)
    }

    /// Waits until the VM has ended and the requests under way are answered.
    pub fn wait(&self) -> Outcome {
        let mut state = self.state();
        let outcome = loop {
            match &state.outcome {
                Some(outcome) => break outcome.clone(),
                None => state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        };
        drop(self.changed.wait_timeout_while(state, LAST_ANSWERS, |state| state.owed_answers > 0));
        outcome
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for OwedAnswer<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.owed_answers -= 1;
        // While the VM runs, a request must not cost a wake-up.
        if state.outcome.is_some() {
            self.0.changed.notify_all();
        }
    }
}
