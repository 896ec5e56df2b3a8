//! The caller: sends private input, and believes only a reply with a good receipt.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hushfire_protocol::trust::{
    self, Handshake, Monitor, Payload, Pending, PendingInSession, Phase, Reply, Request,
    SignedDeployment, TrustError,
};

use crate::{Error, Message, Transport, TransportError, rng, unix_nanos};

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
    pub fn new(deployment: impl Into<Arc<SignedDeployment>>, monitor: Monitor) -> Self {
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
        let start = Instant::now();
        let (mut sealed, pending) = self.seal(function, input)?;
        self.finish(node, start, &mut sealed, |answer| pending.open(answer, &self.monitor))
    }

    /// The first half of [`Caller::call`], for those who carry the message themselves.
    pub fn seal<'a>(
        &self,
        function: &str,
        input: impl Into<Payload<'a>>,
    ) -> Result<(Vec<u8>, Pending), Error> {
        seal(&self.deployment, function, input)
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
        Ok(Session { caller: self.clone(), id: keys.id(), keys: Some(keys), unsent: None })
    }

    /// Sends a call that was begun at `start`, and opens its answer.
    fn finish(
        &self,
        node: &mut impl Transport,
        start: Instant,
        sealed: &mut Vec<u8>,
        open: impl FnOnce(Vec<u8>) -> Result<Reply, TrustError>,
    ) -> Result<Reply, Error> {
        let sent = Instant::now();
        let answer = node.exchange(Message::Call { sealed, timeout: self.timeout })?;
        *sealed = Vec::new();
        timed(start, sent, || Ok(open(answer)?))
    }
}

/// A sessionless call, which is for no monitor in particular.
pub(crate) fn seal<'a>(
    deployment: &SignedDeployment,
    function: &str,
    input: impl Into<Payload<'a>>,
) -> Result<(Vec<u8>, Pending), Error> {
    Ok(request(input).seal(deployment, function, &mut rng())?)
}

/// Opens an answer that has just come, and adds the caller's own times to its profile.
pub(crate) fn timed(
    start: Instant,
    sent: Instant,
    open: impl FnOnce() -> Result<Reply, Error>,
) -> Result<Reply, Error> {
    let answered = Instant::now();
    let mut reply = open()?;
    let profile = &mut reply.profile;
    profile.add(Phase::Carrying, (answered - sent).saturating_sub(profile.total()));
    profile.add(Phase::Sealing, sent - start);
    profile.add(Phase::Checking, answered.elapsed());
    Ok(reply)
}

/// Forward-secret calls that share the function's state, and that each run at most once.
pub struct Session {
    caller: Caller,
    id: trust::SessionId,
    /// `None` once it has ended.
    keys: Option<trust::Session>,
    /// A call that a monitor did not run, because it had migrated.
    unsent: Option<(Vec<u8>, PendingInSession)>,
}

impl Session {
    /// Makes the next call. An error ends the session, and so does a crash or an abort.
    ///
    /// The exception is [`TransportError::Moved`], after which [`Session::follow`] makes the call.
    pub fn call<'a>(
        &mut self,
        node: &mut impl Transport,
        input: impl Into<Payload<'a>>,
    ) -> Result<Reply, Error> {
        let (start, keys) = (Instant::now(), self.keys.take().ok_or(TrustError::UnknownSession)?);
        self.send(node, start, keys.seal(&request(input), &mut rng())?)
    }

    /// Goes on in the monitor that this one has migrated to, which `caller` has attested.
    ///
    /// A call that was not run is sent there as it was sealed, so it still runs at most once.
    pub fn follow(
        &mut self,
        node: &mut impl Transport,
        caller: &Caller,
    ) -> Result<Option<Reply>, Error> {
        self.caller = caller.clone();
        self.unsent.take().map(|call| self.send(node, Instant::now(), call)).transpose()
    }

    fn send(
        &mut self,
        node: &mut impl Transport,
        start: Instant,
        (mut sealed, pending): (Vec<u8>, PendingInSession),
    ) -> Result<Reply, Error> {
        let mut pending = Some(pending);
        let result = self.caller.finish(node, start, &mut sealed, |answer| {
            let pending = pending.take().expect("a call has one answer");
            let (reply, keys) = pending.open(answer, &self.caller.monitor)?;
            self.keys = keys;
            Ok(reply)
        });
        if let Err(Error::Transport(TransportError::Moved)) = result {
            self.unsent = pending.map(|pending| (sealed, pending));
        }
        result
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
