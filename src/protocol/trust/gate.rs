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
use super::tenancy::Occupancy;
use super::{
    Call, ChipKey, Draft, Evidence, Held, MonitorKeys, OpenedFunction, Payload, Realm, Receipt,
    Result, Session, SessionId, Status, Ticket, TrustError, signed,
};
use crate::Digest;
use crate::guest_message::REPORT_SIZE;

/// The most deployments that a monitor holds of one provider.
pub const MAX_DEPLOYMENTS: usize = 64;
/// The most sessions that a monitor keeps open, or each deployment if they are `shared`.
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
    pub(super) occupancy: Mutex<Occupancy>,
}

impl<State> Gate<State> {
    /// The gate of a monitor whose `report` binds [`MonitorKeys::report_data`].
    pub fn new(keys: MonitorKeys, report: &[u8; REPORT_SIZE]) -> Self {
        let evidence = Evidence { keys: keys.public, report: report.to_vec() };
        let (deployments, sessions) = (Deployments::default(), Sessions(Mutex::default()));
        let (report, occupancy) = (evidence.report_hash(), Mutex::default());
        Self { keys, report, evidence, deployments, sessions, occupancy }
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
        let provider = new.signed.policy().provider_key;
        let count = held.values().filter(|it| it.signed.policy().provider_key == provider).count();
        if count >= MAX_DEPLOYMENTS && !held.contains_key(new.signed.hash()) {
            return Err(TrustError::Full("deployments", MAX_DEPLOYMENTS));
        }
        self.admit(&new.signed)?;
        Ok(held.entry(*new.signed.hash()).or_insert(new).clone())
    }

    /// Forgets the deployment with this hash, its key and its sessions.
    pub fn withdraw(&self, hash: &[u8]) -> Result<Arc<Held>> {
        let hash: Digest = hash.try_into().or(Err(TrustError::UnknownDeployment))?;
        let held = self.deployments.0.lock().remove(&hash).ok_or(TrustError::UnknownDeployment)?;
        let is_gone = |_: &_, it: &mut Waiting<State>| it.session.target().deployment == hash;
        // Freeing their states takes too long to hold a lock for.
        let _gone: Vec<_> =
            self.sessions.0.lock().extract_if(.., is_gone).filter_map(|it| it.1.state).collect();
        Ok(held)
    }

    /// Decrypts a function in place, if its deployment lists it.
    pub fn open_function<'a>(&self, message: &'a mut [u8]) -> Result<OpenedFunction<'a>> {
        OpenedFunction::open(message, &self.deployments)
    }

    /// Answers a caller's hello. A replayed hello opens another session, which nobody can use.
    pub fn open_session(&self, hello: &[u8], rng: &mut impl CryptoRng) -> Result<Vec<u8>> {
        let (welcome, session) =
            Session::accept(hello, &self.deployments, &self.report, &self.keys.signing, rng)?;
        let held = self.deployments.get(&session.target().deployment)?;
        // Each of its sessions and calls refers to it, beside the table and `held`.
        let count = match held.signed.policy().shared {
            true => Arc::strong_count(&held).saturating_sub(2),
            false => self.sessions.0.lock().len(),
        };
        if count >= MAX_SESSIONS {
            return Err(TrustError::Full("sessions", MAX_SESSIONS));
        }
        self.resume(session, None);
        Ok(welcome)
    }

    /// Ends the session with this identifier, erases its key, and gives its state.
    pub fn close_session(&self, id: &[u8]) -> Result<Option<State>> {
        let closed = self.sessions.0.lock().remove(id);
        Ok(closed.ok_or(TrustError::UnknownSession)?.state)
    }

    /// Ends the sessions that have had no call since this was last done, and gives their states.
    /// For a `tenant`, it looks only at that provider's.
    pub fn expire_sessions(&self, tenant: Option<&Digest>) -> Vec<State> {
        let mut sessions = self.sessions.0.lock();
        let expired = sessions.extract_if(.., |_, it| {
            tenant.is_none_or(|key| key == it.provider()) && mem::replace(&mut it.is_stale, true)
        });
        // A tenant could make a larger allocation fail. The others end next time.
        expired.filter_map(|(_, it)| it.state).take(16 * MAX_SESSIONS).collect()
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
        if let Ok(deployment) = self.deployments.get(&session.target().deployment) {
            sessions.insert(session.id(), Waiting { session, deployment, state, is_stale: false });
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
    pub deployment: Arc<Held>,
    pub state: Option<State>,
    pub is_stale: bool,
}

impl<State> Waiting<State> {
    pub fn provider(&self) -> &Digest {
        &self.deployment.signed.policy().provider_key
    }
}

impl<State> Sessions<State> {
    /// The keys of call `number`, if it is the one that is due.
    pub fn turn(
        &self,
        id: &SessionId,
        number: u64,
        nonce: &[u8; 32],
    ) -> Result<(OneTimeKey, Channel)> {
        let session = self.0.lock().get(id).map(|it| it.session.duplicate());
        session.ok_or(TrustError::UnknownSession)?.turn(number, nonce)
    }

    /// Takes a session out for call `number`. Another vCPU may have run that call since `turn`.
    pub fn take(&self, id: &SessionId, number: u64) -> Result<(Session, Option<State>)> {
        let mut sessions = self.0.lock();
        sessions.get(id).ok_or(TrustError::UnknownSession)?.session.expect(number)?;
        sessions.remove(id).map(|it| (it.session, it.state)).ok_or(TrustError::UnknownSession)
    }
}
