//! The monitor's end: all that comes from the host passes through here.
//!
//! Several vCPUs share one gate. Its locks are held to look something up, never for cryptography.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;

use rand_core::CryptoRng;
use spin::Mutex;

use super::call::Channel;
use super::envelope::OneTimeKey;
use super::{
    Call, ChipKey, Draft, Evidence, Held, MonitorKeys, OpenedFunction, Payload, Realm, Receipt,
    Result, Session, SessionId, Status, Ticket, TrustError, signed,
};
use crate::Digest;
use crate::guest_message::REPORT_SIZE;

/// The most deployments that a monitor holds.
pub const MAX_DEPLOYMENTS: usize = 64;
/// The most sessions that a monitor keeps open.
pub const MAX_SESSIONS: usize = 16_384;

/// A monitor's keys, deployments and sessions. It opens requests and seals replies.
///
/// It keeps the `State` that a session's last call left beside that session's number. So a call
/// finds exactly the state that its receipt's history stands for, however the host times its vCPUs.
pub struct Gate<State> {
    pub(super) keys: MonitorKeys,
    pub(super) evidence: Evidence,
    report: Digest,
    pub(super) deployments: Deployments,
    pub(super) sessions: Sessions<State>,
}

impl<State> Gate<State> {
    /// The gate of a monitor whose `report` binds [`MonitorKeys::report_data`].
    pub fn new(keys: MonitorKeys, report: &[u8; REPORT_SIZE]) -> Self {
        let evidence = Evidence { keys: keys.public, report: report.to_vec() };
        let (deployments, sessions) = (Deployments::default(), Sessions(Mutex::default()));
        Self { keys, report: evidence.report_hash(), evidence, deployments, sessions }
    }

    /// The monitor's public keys and its report.
    pub fn evidence(&self) -> Vec<u8> {
        self.evidence.to_bytes()
    }

    /// Takes a deployment and its function key. Taking one again changes nothing.
    pub fn deploy(&self, message: &mut [u8]) -> Result<Arc<Held>> {
        self.hold(Held::open(message, &self.keys.sealing, self.realm())?)
    }

    /// Takes back a deployment that the host has kept.
    pub fn restore(&self, message: &mut [u8], chip: &ChipKey) -> Result<()> {
        self.hold(Held::restore(message, chip, self.realm())?).map(drop)
    }

    pub(super) fn realm(&self) -> Realm {
        self.keys.public.realm
    }

    /// All that it holds.
    pub fn deployments(&self) -> Vec<Arc<Held>> {
        self.deployments.0.lock().values().cloned().collect()
    }

    /// How many of a deployment's sessions wait for a call.
    pub fn session_count(&self, deployment: &Digest) -> usize {
        let sessions = self.sessions.0.lock();
        sessions.values().filter(|it| it.session.target().deployment == *deployment).count()
    }

    /// Takes a deployment that has been opened.
    pub fn hold(&self, new: Held) -> Result<Arc<Held>> {
        let new = Arc::new(new);
        let mut held = self.deployments.0.lock();
        if held.len() >= MAX_DEPLOYMENTS && !held.contains_key(new.signed.hash()) {
            return Err(TrustError::Full("deployments", MAX_DEPLOYMENTS));
        }
        held.insert(*new.signed.hash(), new.clone());
        Ok(new)
    }

    /// Forgets the deployment with this hash, its key and its sessions.
    pub fn withdraw(&self, hash: &[u8]) -> Result<Digest> {
        let hash: Digest = hash.try_into().or(Err(TrustError::UnknownDeployment))?;
        self.deployments.0.lock().remove(&hash).ok_or(TrustError::UnknownDeployment)?;
        self.sessions.0.lock().retain(|_, it| it.session.target().deployment != hash);
        Ok(hash)
    }

    /// Decrypts a function in place, if its deployment lists it.
    pub fn open_function<'a>(&self, message: &'a mut [u8]) -> Result<OpenedFunction<'a>> {
        OpenedFunction::open(message, &self.deployments)
    }

    /// Answers a caller's hello. A replayed hello opens another session, which nobody can use.
    pub fn open_session(&self, hello: &[u8], rng: &mut impl CryptoRng) -> Result<Vec<u8>> {
        if self.sessions.0.lock().len() >= MAX_SESSIONS {
            return Err(TrustError::Full("sessions", MAX_SESSIONS));
        }
        let (welcome, session) =
            Session::accept(hello, &self.deployments, &self.report, &self.keys.signing, rng)?;
        self.resume(session, None);
        Ok(welcome)
    }

    /// Ends the session with this identifier, erases its key, and gives its state.
    pub fn close_session(&self, id: &[u8]) -> Result<Option<State>> {
        let closed = self.sessions.0.lock().remove(id);
        Ok(closed.ok_or(TrustError::UnknownSession)?.state)
    }

    /// Ends the sessions that have had no call since this was last done, and gives their states.
    pub fn expire_sessions(&self) -> Vec<State> {
        let mut sessions = self.sessions.0.lock();
        let expired = sessions.extract_if(.., |_, it| mem::replace(&mut it.is_stale, true));
        expired.filter_map(|(_, it)| it.state).collect()
    }

    /// Decrypts a call in place. In a session, it also gives what the last call left.
    pub fn open_call<'a>(&self, message: &'a mut [u8]) -> Result<(Call<'a>, Option<State>)> {
        Call::open(message, &self.deployments, &self.sessions)
    }

    /// Signs a receipt and seals the reply.
    ///
    /// A session goes on only if its call ran to its end, and left `state` or was a service's.
    pub fn seal_reply(
        &self,
        Ticket { pending, session, is_for_service }: Ticket,
        (status, draft): (Status, Draft),
        state: Option<State>,
        rng: &mut impl CryptoRng,
    ) -> Vec<u8> {
        let (subject, output @ Payload { encoding, .. }) = (pending.subject, draft.output());
        let (output, origin) = (pending.salts.output(output), draft.origin);
        let receipt = Receipt { report: self.report, subject, status, encoding, output, origin };
        let session = session.filter(|_| state.is_some() || is_for_service);
        if let Some(session) = session.and_then(|it| it.after(&receipt)) {
            self.resume(session, state);
        }
        draft.seal(&signed::sign(&receipt, &self.keys.signing), &pending.reply_key, rng)
    }

    /// Lets a session wait for its next call, unless another vCPU has withdrawn its deployment.
    fn resume(&self, session: Session, state: Option<State>) {
        let mut sessions = self.sessions.0.lock();
        if self.deployments.get(&session.target().deployment).is_ok() {
            sessions.insert(session.id(), Waiting { session, state, is_stale: false });
        }
    }
}

/// Deployments and their function keys, by hash.
#[derive(Default)]
pub struct Deployments(Mutex<BTreeMap<Digest, Arc<Held>>>);

impl Deployments {
    pub fn get(&self, hash: &Digest) -> Result<Arc<Held>> {
        self.0.lock().get(hash).cloned().ok_or(TrustError::UnknownDeployment)
    }
}

/// The sessions that wait for a call.
pub struct Sessions<State>(pub(super) Mutex<BTreeMap<SessionId, Waiting<State>>>);

pub struct Waiting<State> {
    pub session: Session,
    pub state: Option<State>,
    pub is_stale: bool,
}

impl<State> Sessions<State> {
    /// The keys of call `number`, if it is the one that is due.
    pub fn turn(&self, id: &SessionId, number: u64) -> Result<(OneTimeKey, Channel)> {
        let session = self.0.lock().get(id).map(|it| it.session.duplicate());
        session.ok_or(TrustError::UnknownSession)?.turn(number)
    }

    /// Takes a session out for call `number`. Another vCPU may have run that call since `turn`.
    pub fn take(&self, id: &SessionId, number: u64) -> Result<(Session, Option<State>)> {
        let mut sessions = self.0.lock();
        sessions.get(id).ok_or(TrustError::UnknownSession)?.session.expect(number)?;
        sessions.remove(id).map(|it| (it.session, it.state)).ok_or(TrustError::UnknownSession)
    }
}
