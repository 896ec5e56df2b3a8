//! Sessions: forward-secret calls to one function in one monitor, each run at most once.
//!
//! ```text
//! caller   Hello: deployment, function, the monitor's report hash, an ephemeral key   →
//!       ←  Welcome, signed: the hello's hash, the target, an ephemeral key            monitor
//! ```
//!
//! Both ends then hold the same [`Session`]. A call consumes it, and only that call's receipt gives
//! it back, so neither end can use a number twice. A caller's process can still be forked, or
//! restored from a snapshot, so a call's key depends on a fresh nonce as well as on its number.

use alloc::boxed::Box;
use alloc::vec::Vec;

use ed25519_dalek::SigningKey;
use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};
use x25519_dalek::{EphemeralSecret, PublicKey};

use super::call::{Channel, Route};
use super::envelope::{self, OneTimeKey};
use super::gate::Deployments;
use super::keys::{Secret, random};
use super::reply::ReplyKey;
use super::signed::{self, Signable};
use super::wire::{self, Format};
use super::{
    Monitor, Pending, Receipt, Reply, Request, Result, SignedDeployment, Target, TrustError,
};
use crate::Digest;

/// A session's public name.
pub type SessionId = [u8; 16];

#[derive(Serialize, Deserialize)]
pub(super) struct Hello<'a> {
    pub deployment: Digest,
    function: &'a str,
    report: Digest,
    ephemeral: [u8; 32],
}

impl Format for Hello<'_> {
    const LABEL: &'static str = "session hello";
}

#[derive(Serialize, Deserialize)]
struct Welcome {
    hello: Digest,
    target: Target,
    ephemeral: [u8; 32],
}

impl Format for Welcome {
    const LABEL: &'static str = "session welcome";
}

impl Signable for Welcome {
    const MAX_SIZE: usize = 512;
}

fn hash_hello(message: &[u8]) -> Digest {
    wire::hash("hello hash", &(), message)
}

fn session_target(deployment: &SignedDeployment, name: &str) -> Result<Target> {
    match deployment.chain(name) {
        Some(_) => Err(TrustError::ChainInSession),
        None => deployment.entry(name),
    }
}

/// A caller that waits for the monitor's welcome.
pub struct Handshake {
    secret: EphemeralSecret,
    hello: Digest,
    target: Target,
}

impl Handshake {
    /// The message that asks `monitor` for a session with `function`.
    pub fn start(
        deployment: &SignedDeployment,
        function: &str,
        monitor: &Monitor,
        rng: &mut impl CryptoRng,
    ) -> Result<(Vec<u8>, Self)> {
        deployment.policy().check_realm("monitor", monitor.keys.realm)?;
        let target = session_target(deployment, function)?;
        let secret = EphemeralSecret::random_from_rng(rng);
        let message = wire::encode(&Hello {
            deployment: target.deployment,
            function,
            report: monitor.report,
            ephemeral: PublicKey::from(&secret).to_bytes(),
        });
        let hello = hash_hello(&message);
        Ok((message, Self { secret, hello, target }))
    }

    /// Checks that `monitor` answered this very hello.
    pub fn finish(self, welcome: &[u8], monitor: &Monitor) -> Result<Session> {
        let welcome: Welcome = signed::verify(welcome, |_| Ok(monitor.verifying))?;
        if (welcome.hello, welcome.target) != (self.hello, self.target) {
            return Err(TrustError::Mismatch("handshake"));
        }
        Session::agree(self.secret, welcome.ephemeral, &welcome)
    }
}

/// A session between two calls.
#[derive(Serialize, Deserialize)]
pub struct Session {
    id: SessionId,
    target: Target,
    /// Boxed, so that moving the session in and out of a table leaves no copy there.
    secret: Box<Secret>,
    next: u64,
    /// The running hash of the handshake and of every receipt since.
    history: Digest,
}

impl Session {
    /// The other end of [`Handshake`], in the monitor with this `report` hash and `key`.
    pub(super) fn accept(
        message: &[u8],
        deployments: &Deployments,
        report: &Digest,
        key: &SigningKey,
        rng: &mut impl CryptoRng,
    ) -> Result<(Vec<u8>, Self)> {
        let hello: Hello = wire::decode(message)?;
        if hello.report != *report {
            return Err(TrustError::OtherMonitor);
        }
        let secret = EphemeralSecret::random_from_rng(rng);
        let welcome = Welcome {
            hello: hash_hello(message),
            target: session_target(&deployments.get(&hello.deployment)?.signed, hello.function)?,
            ephemeral: PublicKey::from(&secret).to_bytes(),
        };
        let session = Self::agree(secret, hello.ephemeral, &welcome)?;
        Ok((signed::sign(&welcome, key), session))
    }

    fn agree(ours: EphemeralSecret, theirs: [u8; 32], welcome: &Welcome) -> Result<Self> {
        let history = wire::hash("session transcript", welcome, &[]);
        let kdf = envelope::agree(ours, theirs, &history)?;
        let id = *envelope::expand(&kdf, &wire::labelled("session identifier", &()));
        let secret = Box::new(envelope::expand(&kdf, &wire::labelled("session secret", &())));
        Ok(Self { id, target: welcome.target, secret, next: 0, history })
    }

    /// Its public name.
    pub fn id(&self) -> SessionId {
        self.id
    }

    pub(super) fn target(&self) -> &Target {
        &self.target
    }

    /// How many calls it has had.
    pub(super) fn calls(&self) -> u64 {
        self.next
    }

    /// Not `Clone`, since only the monitor's table may have a copy without using up a number.
    pub(super) fn duplicate(&self) -> Self {
        Self { secret: self.secret.clone(), ..*self }
    }

    /// The session's next call.
    pub fn seal(
        self,
        request: &Request,
        rng: &mut impl CryptoRng,
    ) -> Result<(Vec<u8>, PendingInSession)> {
        let nonce = random(rng);
        let (mut key, channel) = self.turn(self.next, &nonce)?;
        let route = Route::InSession { id: self.id, number: self.next, nonce };
        let (message, pending) = request.seal_on(&route, "", channel, &mut key, rng)?;
        Ok((message, PendingInSession { pending, session: self }))
    }

    /// Refuses any call but the one that is due.
    pub(super) fn expect(&self, number: u64) -> Result<()> {
        if number != self.next {
            return Err(TrustError::OutOfTurn { expected: self.next, found: number });
        }
        Ok(())
    }

    /// The keys of call `number`, if it is the one that is due.
    pub(super) fn turn(&self, number: u64, nonce: &[u8; 32]) -> Result<(OneTimeKey, Channel)> {
        self.expect(number)?;
        let key =
            OneTimeKey::derive(&self.secret, &wire::labelled("session call", &(number, nonce)));
        let reply_key = ReplyKey { secret: Secret::clone(&self.secret), context: self.history };
        Ok((
            key,
            Channel {
                target: self.target,
                history: Some(self.history),
                earlier_calls: number,
                reply_key,
            },
        ))
    }

    /// The session after a call. It ends with a call that lost the function's state.
    pub(super) fn after(self, receipt: &Receipt) -> Option<Self> {
        let history = wire::hash("session history", receipt, &[]);
        let next = self.next.checked_add(1)?;
        receipt.status.ran_to_its_end().then_some(Self { next, history, ..self })
    }
}

/// A caller that waits for a reply in a session.
pub struct PendingInSession {
    pending: Pending,
    session: Session,
}

impl PendingInSession {
    /// As [`Pending::open`]. Gives the session back, unless the call crashed or was aborted.
    pub fn open(self, message: Vec<u8>, monitor: &Monitor) -> Result<(Reply, Option<Session>)> {
        let reply = self.pending.open(message, monitor)?;
        let session = self.session.after(reply.receipt());
        Ok((reply, session))
    }
}
