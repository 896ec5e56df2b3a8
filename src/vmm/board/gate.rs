//! The gate that each vCPU passes on its way into the guest. Closing it pauses the VM.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use hushfire_host::sync::{lock, unpoisoned};

#[derive(Default)]
pub struct Gate {
    state: Mutex<State>,
    opened: Condvar,
    emptied: Condvar,
}

#[derive(Default)]
struct State {
    is_closed: bool,
    /// The vCPUs that are neither waiting at the gate nor gone.
    inside: usize,
}

/// A vCPU's right to run while the gate is open.
pub struct Pass(Arc<Gate>);

impl Gate {
    pub fn issue_pass(self: &Arc<Self>) -> Pass {
        self.state().inside += 1;
        Pass(Arc::clone(self))
    }

    pub fn close(&self) {
        self.state().is_closed = true;
    }

    pub fn open(&self) {
        self.state().is_closed = false;
        self.opened.notify_all();
    }

    pub fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    /// Whether every vCPU comes to wait at the gate within `timeout`.
    pub fn empties_within(&self, timeout: Duration) -> bool {
        let waited =
            self.emptied.wait_timeout_while(self.state(), timeout, |state| state.inside > 0);
        unpoisoned(waited).0.inside == 0
    }

    fn leave(&self, state: &mut State) {
        state.inside -= 1;
        self.emptied.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl Pass {
    pub fn must_wait(&self) -> bool {
        self.0.is_closed()
    }

    pub fn wait_while_closed(&self) {
        let mut state = self.0.state();
        self.0.leave(&mut state);
        let waited = self.0.opened.wait_while(state, |state| state.is_closed);
        unpoisoned(waited).inside += 1;
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.leave(&mut self.0.state());
    }
}
