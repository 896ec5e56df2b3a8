//! The caller: sends private input, and believes only a reply with a good receipt.

use std::sync::Arc;
use std::time::Duration;

use hushfire_protocol::trust::{
    self, Handshake, Monitor, Payload, Pending, Reply, Request, SignedDeployment, TrustError,
};

use crate::{Error, Message, Transport, rng, unix_nanos};

/// Calls the functions of one pinned deployment in one attested monitor.
#[derive(Clone, Debug)]
pub struct Caller {
    deployment: Arc<SignedDeployment>,
    monitor: Monitor,
    timeout: Duration,
}

impl Caller {
    /// How long a call may take, unless [`Caller::with_timeout`] says otherwise.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

    /// A caller of a `monitor` that was attested against `deployment`.
    pub fn new(deployment: SignedDeployment, monitor: Monitor) -> Self {
        Self { deployment: deployment.into(), monitor, timeout: Self::DEFAULT_TIMEOUT }
    }

    /// Asks the host to abort calls that take longer than `timeout`.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The monitor that has to sign its receipts.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Calls a function or a chain from a clean state. The host can run this more than once.
    pub fn call<'a>(
        &self,
        node: &mut impl Transport,
        function: &str,
        input: impl Into<Payload<'a>>,
    ) -> Result<Reply, Error> {
        let (sealed, pending) = self.seal(function, input)?;
        Ok(pending.open(self.send(node, sealed)?, &self.monitor)?)
    }

    /// The first half of [`Caller::call`], for those who carry the message themselves.
    pub fn seal<'a>(
        &self,
        function: &str,
        input: impl Into<Payload<'a>>,
    ) -> Result<(Vec<u8>, Pending), Error> {
        Ok(request(input).seal(&self.deployment, function, &mut rng())?)
    }

    /// Opens a session with `function`.
    pub fn open_session(
        &self,
        node: &mut impl Transport,
        function: &str,
    ) -> Result<Session, Error> {
        let (hello, handshake) =
            Handshake::start(&self.deployment, function, &self.monitor, &mut rng())?;
        let welcome = node.exchange(Message::OpenSession(&hello))?;
        let keys = handshake.finish(&welcome, &self.monitor)?;
        Ok(Session { caller: self.clone(), id: keys.id(), keys: Some(keys) })
    }

    fn send(&self, node: &mut impl Transport, sealed: Vec<u8>) -> Result<Vec<u8>, Error> {
        Ok(node.exchange(Message::Call { sealed: &sealed, timeout: self.timeout })?)
    }
}

/// Forward-secret calls that share the function's state, and that each run at most once.
pub struct Session {
    caller: Caller,
    id: trust::SessionId,
    /// `None` once it has ended.
    keys: Option<trust::Session>,
}

impl Session {
    /// Makes the next call. An error ends the session, and so does a crash or an abort.
    pub fn call<'a>(
        &mut self,
        node: &mut impl Transport,
        input: impl Into<Payload<'a>>,
    ) -> Result<Reply, Error> {
        let keys = self.keys.take().ok_or(TrustError::UnknownSession)?;
        let (sealed, pending) = keys.seal(&request(input), &mut rng())?;
        let (reply, keys) = pending.open(self.caller.send(node, sealed)?, &self.caller.monitor)?;
        self.keys = keys;
        Ok(reply)
    }

    /// Asks the monitor to erase the session's key and state. It refuses if it already has.
    pub fn close(self, node: &mut impl Transport) -> Result<(), Error> {
        node.exchange(Message::CloseSession(self.id))?;
        Ok(())
    }
}

fn request<'a>(input: impl Into<Payload<'a>>) -> Request<'a> {
    Request { input: input.into(), unix_nanos: unix_nanos() }
}
