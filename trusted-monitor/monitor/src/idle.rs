//! Sessions between their calls.
//!
//! The few that were used last keep their trustlets. Any other is parked: it keeps only the words
//! in which it differs from its template, and its trustlet goes back to the function.

use alloc::collections::VecDeque;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use spin::Mutex;

use crate::Machine;
use crate::ending::Ending;
use crate::function::Function;
use crate::trustlet::{Parked, Trustlet};

/// How many stay awake when the host lets the monitor tidy.
const FEW: usize = 16;
/// How many if it does not.
const MOST: usize = 4 * FEW;

/// What a session's last call left.
pub struct Idle {
    pub function: Arc<Function>,
    /// `None` once its next call has it.
    state: Mutex<Option<State>>,
}

enum State {
    Awake(Trustlet),
    Parked(Parked),
}

impl Idle {
    /// The trustlet for its next call.
    pub fn wake(&self, machine: &mut impl Machine) -> Result<Trustlet, Ending> {
        let state = self.state.lock().take();
        match state.expect("the gate gives a session's state to one call") {
            State::Awake(trustlet) => Ok(trustlet),
            State::Parked(parked) => {
                let clean = self.function.clean_trustlet(machine)?;
                parked.resume_in(clean, machine)
            }
        }
    }

    fn park(&self) {
        let mut state = self.state.lock();
        if let Some(State::Awake(trustlet)) = &mut *state
            && let Some(parked) = self.function.template().park(trustlet)
            && let Some(State::Awake(trustlet)) = state.replace(State::Parked(parked))
        {
            self.function.recycle(trustlet);
        }
    }
}

/// The sessions that have not been parked yet, from the longest idle on.
#[derive(Default)]
pub struct Awake(Mutex<VecDeque<Weak<Idle>>>);

impl Awake {
    /// Keeps the state that a session's call has left.
    pub fn keep(&self, function: Arc<Function>, trustlet: Trustlet) -> Arc<Idle> {
        self.park_beyond(MOST - 1);
        let idle = Arc::new(Idle { function, state: Some(State::Awake(trustlet)).into() });
        let mut awake = self.0.lock();
        awake.retain(|idle| idle.strong_count() > 0);
        awake.push_back(Arc::downgrade(&idle));
        idle
    }

    /// Whether [`Awake::thin_out`] has work.
    pub fn is_crowded(&self) -> bool {
        self.0.lock().len() > FEW
    }

    /// Parks all but a few, and gives the function of each.
    pub fn thin_out(&self) -> Vec<Arc<Function>> {
        self.park_beyond(FEW)
    }

    fn park_beyond(&self, count: usize) -> Vec<Arc<Function>> {
        let mut awake = self.0.lock();
        let surplus = awake.len().saturating_sub(count);
        let oldest: Vec<_> = awake.drain(..surplus).filter_map(|idle| idle.upgrade()).collect();
        drop(awake);
        oldest.iter().inspect(|idle| idle.park()).map(|idle| idle.function.clone()).collect()
    }
}
