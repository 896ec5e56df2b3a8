//! Sessions between their calls.
//!
//! The few that were used last keep their trustlets. Any other is parked: it keeps only the words
//! in which it differs from its template, and its trustlet goes back to the function.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use spin::Mutex;

use crate::Machine;
use crate::ending::Ending;
use crate::function::Function;
use crate::memory::OutOfMemory;
use crate::trustlet::{Parked, Template, Trustlet};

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

pub enum State {
    Awake(Box<Trustlet>),
    Parked(Arc<Parked>),
}

/// A session's state at one moment, which its later calls leave alone.
pub enum Capture {
    Parked(Arc<Parked>),
    Checkpoint(Box<Template>),
}

impl Idle {
    pub fn new(function: Arc<Function>, state: State) -> Arc<Self> {
        Arc::new(Self { function, state: Some(state).into() })
    }

    /// Its state, which no call may take meanwhile. The time does not grow with a large one.
    pub fn capture(&self) -> Result<Capture, OutOfMemory> {
        let template = self.function.template();
        Ok(match self.state.lock().as_mut().expect("the session waits for a call") {
            State::Parked(parked) => Capture::Parked(parked.clone()),
            State::Awake(trustlet) if trustlet.is_quick_to_reset(template) => {
                Capture::Parked(template.park(trustlet).ok_or(OutOfMemory)?.into())
            }
            State::Awake(trustlet) => Capture::Checkpoint(trustlet.checkpoint()?.into()),
        })
    }

    /// The trustlet for its next call.
    pub fn wake(&self, machine: &mut impl Machine) -> Result<Trustlet, Ending> {
        let state = self.state.lock().take();
        match state.expect("the gate gives a session's state to one call") {
            State::Awake(trustlet) => Ok(*trustlet),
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
            && let Some(State::Awake(trustlet)) = state.replace(State::Parked(parked.into()))
        {
            self.function.recycle(*trustlet);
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
        let idle = Idle::new(function, State::Awake(trustlet.into()));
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

    /// Parks the sessions of the functions that `may_park`.
    pub fn park_where(&self, may_park: impl Fn(&Function) -> bool) {
        let awake: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        awake.iter().filter(|idle| may_park(&idle.function)).for_each(|idle| idle.park());
    }

    fn park_beyond(&self, count: usize) -> Vec<Arc<Function>> {
        let mut awake = self.0.lock();
        let surplus = awake.len().saturating_sub(count);
        let oldest: Vec<_> = awake.drain(..surplus).filter_map(|idle| idle.upgrade()).collect();
        drop(awake);
        oldest.iter().inspect(|idle| idle.park()).map(|idle| idle.function.clone()).collect()
    }
}
