//! Sessions on their way to another monitor. At no time can two monitors serve one.
//!
//! The source takes them out of its gate, and sends them under a key that it keeps to itself. It
//! can put them back until it gives that key away, and giving it away is what erases them.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem;

use rand_core::CryptoRng;
use zeroize::Zeroizing;

use super::envelope::TAG_SIZE;
use super::gate::Waiting;
use super::keys::{Secret, random};
use super::wire::{self, Format};
use super::{FrameKey, Gate, MAX_SESSIONS, Record, Result, Session, SessionId, Target, TrustError};
use crate::Digest;

/// More bytes than a session takes.
const SESSION_SIZE: usize = 256;

impl Format for Session {
    const LABEL: &'static str = "session";
}

/// The sessions that waited for a call, and now cannot have one. They return when this is dropped.
pub struct Frozen<'a, State> {
    gate: &'a Gate<State>,
    sessions: BTreeMap<SessionId, Waiting<State>>,
}

/// The sessions that have been sealed, and the key to that.
pub struct Leaving<'a, State> {
    frozen: Frozen<'a, State>,
    key: Secret,
}

/// How many bytes [`Gate::welcome`] may allocate for these sessions, unless they are too many.
pub fn room_for_sessions(sealed: &[u8]) -> Result<usize> {
    wire::within(MAX_SESSIONS * SESSION_SIZE, "list of sessions", sealed.len())?;
    Ok(4 * sealed.len())
}

impl<State> Gate<State> {
    /// A session that is in a call is left out, and so never leaves this monitor.
    pub fn freeze(&self) -> Frozen<'_, State> {
        Frozen { gate: self, sessions: mem::take(&mut self.sessions.0.lock()) }
    }

    /// The other end of [`Frozen::seal`], for sessions of the `cleared` deployments alone.
    /// `state_of` gives a session's state, if that is of the same function.
    pub fn welcome(
        &self,
        mut sealed: Vec<u8>,
        key: Secret,
        cleared: &[Digest],
        mut state_of: impl FnMut(&SessionId, &Target) -> Option<State>,
    ) -> Result<()> {
        FrameKey::new(Session::LABEL, key).open(&mut sealed)?;
        let (all, mut sessions) = (Zeroizing::new(sealed), BTreeMap::new());
        let mut rest = &all[..];
        while !rest.is_empty() {
            let session: Session;
            (session, rest) = wire::decode_prefix(rest)?;
            // So every receipt that tells of earlier calls also names their state's origin.
            let state = state_of(&session.id(), session.target());
            if state.is_some() != (session.calls() > 0)
                || !cleared.contains(&session.target().deployment)
            {
                return Err(TrustError::Malformed(Session::LABEL));
            }
            if let Ok(deployment) = self.deployments.get(&session.target().deployment) {
                sessions
                    .insert(session.id(), Waiting { session, deployment, state, is_stale: false });
            }
        }
        drop(Frozen { gate: self, sessions });
        Ok(())
    }
}

impl<'a, State> Frozen<'a, State> {
    /// Each session that has had a call: its name, its count of calls, and what they left.
    pub fn states(&self) -> impl Iterator<Item = (SessionId, u64, &State)> {
        let sessions = self.sessions.iter();
        sessions.filter_map(|(id, it)| Some((*id, it.session.calls(), it.state.as_ref()?)))
    }

    /// The function of each.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.sessions.values().map(|it| it.session.target())
    }

    /// Their keys and numbers, under a new key.
    pub fn seal(self, rng: &mut impl CryptoRng) -> Result<(Vec<u8>, Leaving<'a, State>)> {
        let mut sealed = wire::reserve(self.sessions.len() * SESSION_SIZE + TAG_SIZE)?;
        for waiting in self.sessions.values() {
            sealed = wire::append(sealed, &waiting.session);
        }
        let key = Secret::new(random(rng));
        FrameKey::new(Session::LABEL, key.clone()).seal(&mut sealed);
        Ok((sealed, Leaving { frozen: self, key }))
    }
}

impl<State> Leaving<'_, State> {
    /// Erases the sessions, and gives the last key. Freeing their states is left to the caller.
    pub fn erase(mut self) -> (Record, Vec<State>) {
        let sessions = mem::take(&mut self.frozen.sessions).into_values();
        (Record::LastKey(self.key), sessions.filter_map(|it| it.state).collect())
    }
}

impl<State> Drop for Frozen<'_, State> {
    fn drop(&mut self) {
        let mut waiting = self.gate.sessions.0.lock();
        let deployments = &self.gate.deployments;
        self.sessions.retain(|_, it| deployments.get(&it.session.target().deployment).is_ok());
        // A session that is here already stays as it is, whatever another monitor says of it.
        mem::swap(&mut *waiting, &mut self.sessions);
        waiting.append(&mut self.sessions);
    }
}
