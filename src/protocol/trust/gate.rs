//! The monitor's end: all that comes from the host passes through here.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use rand_core::CryptoRng;

use super::envelope::{self, PrivateKey, Receiver};
use super::wire::Format;
use super::{
    Call, Draft, Evidence, MonitorKeys, OpenedFunction, Receipt, Result, Session, SessionId,
    SignedDeployment, Status, Ticket, TrustError, signed,
};
use crate::Digest;
use crate::guest_message::REPORT_SIZE;

/// The most deployments that a monitor holds.
pub const MAX_DEPLOYMENTS: usize = 64;
/// The most sessions that a monitor keeps open.
pub const MAX_SESSIONS: usize = 16_384;

/// A monitor's keys, deployments and sessions. It opens requests and seals replies.
pub struct Gate {
    keys: MonitorKeys,
    evidence: Evidence,
    report: Digest,
    deployments: Deployments,
    sessions: Sessions,
}

impl Gate {
    /// The gate of a monitor whose `report` binds [`MonitorKeys::report_data`].
    pub fn new(keys: MonitorKeys, report: &[u8; REPORT_SIZE]) -> Self {
        let evidence = Evidence { keys: keys.public, report: report.to_vec() };
        let (deployments, sessions) = Default::default();
        Self { keys, report: evidence.report_hash(), evidence, deployments, sessions }
    }

    /// The monitor's public keys and its report.
    pub fn evidence(&self) -> Vec<u8> {
        self.evidence.to_bytes()
    }

    /// Takes a deployment and its function key. Taking one again changes nothing.
    pub fn deploy(&mut self, message: &mut [u8]) -> Result<()> {
        let (deployment, key) = SignedDeployment::open(message, &self.keys)?;
        let held = &mut self.deployments.0;
        if held.len() >= MAX_DEPLOYMENTS && !held.contains_key(deployment.hash()) {
            return Err(TrustError::Full("deployments", MAX_DEPLOYMENTS));
        }
        held.insert(*deployment.hash(), (deployment, key));
        Ok(())
    }

    /// Decrypts a function in place, if its deployment lists it.
    pub fn open_function<'a>(&self, message: &'a mut [u8]) -> Result<OpenedFunction<'a>> {
        OpenedFunction::open(message, &self.deployments)
    }

    /// Answers a caller's hello. A replayed hello opens another session, which nobody can use.
    pub fn open_session(&mut self, hello: &[u8], rng: &mut impl CryptoRng) -> Result<Vec<u8>> {
        if self.sessions.0.len() >= MAX_SESSIONS {
            return Err(TrustError::Full("sessions", MAX_SESSIONS));
        }
        let (welcome, session) =
            Session::accept(hello, &self.deployments, &self.report, &self.keys.signing, rng)?;
        self.sessions.put(session);
        Ok(welcome)
    }

    /// Whether a session waits for its next call. Its state can be freed once it does not.
    pub fn has_session(&self, id: &SessionId) -> bool {
        self.sessions.get(id).is_ok()
    }

    /// Ends the session with this identifier, and erases its key.
    pub fn close_session(&mut self, id: &[u8]) -> Result<SessionId> {
        let id = id.try_into().or(Err(TrustError::UnknownSession))?;
        Ok(self.sessions.take(id)?.id())
    }

    /// Decrypts a call in place.
    pub fn open_call<'a>(&mut self, message: &'a mut [u8]) -> Result<Call<'a>> {
        Call::open(message, &self.deployments, &mut self.sessions)
    }

    /// Signs a receipt and seals the reply. A call that crashed or was aborted ends its session.
    pub fn seal_reply(
        &mut self,
        ticket: Ticket,
        status: Status,
        draft: Draft,
        rng: &mut impl CryptoRng,
    ) -> Vec<u8> {
        let Ticket { pending, session } = ticket;
        let output = pending.salts.output(draft.output());
        let receipt = Receipt { report: self.report, subject: pending.subject, status, output };
        if let Some(session) = session.and_then(|session| session.after(&receipt)) {
            self.sessions.put(session);
        }
        draft.seal(&signed::sign(&receipt, &self.keys.signing), &pending.reply_key, rng)
    }
}

/// Deployments and their function keys, by hash.
#[derive(Default)]
pub struct Deployments(BTreeMap<Digest, (SignedDeployment, PrivateKey)>);

impl Deployments {
    pub fn get(&self, hash: &Digest) -> Result<&SignedDeployment> {
        Ok(&self.0.get(hash).ok_or(TrustError::UnknownDeployment)?.0)
    }

    /// A deployment, and what opens a message with header `H` that is sealed to its function key.
    pub fn receiver<H: Format>(
        &self,
        hash: &Digest,
        enc: &[u8; 32],
    ) -> Result<(&SignedDeployment, Receiver)> {
        let (deployment, key) = self.0.get(hash).ok_or(TrustError::UnknownDeployment)?;
        Ok((deployment, envelope::receiver::<H>(key, hash, enc)?))
    }
}

/// The sessions that wait for a call.
#[derive(Default)]
pub struct Sessions(BTreeMap<SessionId, Session>);

impl Sessions {
    pub fn get(&self, id: &SessionId) -> Result<&Session> {
        self.0.get(id).ok_or(TrustError::UnknownSession)
    }

    pub fn take(&mut self, id: &SessionId) -> Result<Session> {
        self.0.remove(id).ok_or(TrustError::UnknownSession)
    }

    fn put(&mut self, session: Session) {
        self.0.insert(session.id(), session);
    }
}
