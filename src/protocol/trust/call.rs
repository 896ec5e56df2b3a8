//! Step 4: a caller seals a request, to the function key or in a [session](super::Session).

use alloc::vec::Vec;

use hpke::HpkeError;
use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};

use super::envelope::{self, Encrypt, Envelope};
use super::gate::{Deployments, Sessions};
use super::keys::{Secret, random};
use super::reply::ReplyKey;
use super::wire::{self, Format};
use super::{Pending, Result, Salts, Session, SessionId, SignedDeployment, Subject, Target};
use crate::Digest;
use crate::trustlet::MAX_DATA_SIZE;

/// All that the host can read of a call.
#[derive(Serialize, Deserialize)]
pub enum Route {
    Sessionless { deployment: Digest, enc: [u8; 32] },
    InSession { id: SessionId, number: u64 },
}

impl Format for Route {
    const LABEL: &'static str = "sealed call";
}

/// What precedes the input in the plaintext.
#[derive(Serialize, Deserialize)]
struct Preamble<'a> {
    /// Empty in a session, whose handshake chose the function.
    function: &'a str,
    unix_nanos: u64,
    nonce: [u8; 32],
    salts: Salts,
}

impl Format for Preamble<'_> {
    const LABEL: &'static str = "request";
}

impl Preamble<'_> {
    /// Both ends work out from the request what its receipt has to say.
    fn pending(&self, input: &[u8], channel: Channel) -> Result<Pending> {
        wire::within(MAX_DATA_SIZE, "input", input.len())?;
        let Channel { target, history, reply_key } = channel;
        let Self { unix_nanos, nonce, salts, .. } = *self;
        let subject = Subject { target, nonce, unix_nanos, history, input: salts.input(input) };
        Ok(Pending { subject, salts, reply_key })
    }
}

/// What both ends know from the way that a call is sealed.
pub struct Channel {
    pub target: Target,
    pub history: Option<Digest>,
    pub reply_key: ReplyKey,
}

impl Channel {
    /// RFC 9458, section 4.4: the reply's key comes from the request's HPKE context.
    fn sessionless(
        target: Target,
        enc: [u8; 32],
        export: impl FnOnce(&[u8], &mut [u8]) -> core::result::Result<(), HpkeError>,
    ) -> Self {
        let mut secret = Secret::default();
        export(&wire::labelled("reply secret", &()), &mut *secret)
            .expect("a key is within HKDF's limit");
        Self { target, history: None, reply_key: ReplyKey { secret, context: enc } }
    }
}

/// What a caller asks of a function.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The function's input.
    pub input: &'a [u8],
    /// The caller's time, in nanoseconds since 1970. The function's clock starts there.
    pub unix_nanos: u64,
}

impl Request<'_> {
    /// A call that any monitor with `deployment` can serve, as often as the host likes.
    pub fn seal(
        &self,
        deployment: &SignedDeployment,
        function: &str,
        rng: &mut impl CryptoRng,
    ) -> Result<(Vec<u8>, Pending)> {
        let target = deployment.target(function)?;
        let key = &deployment.policy().function_key;
        let (enc, mut sender) = envelope::sender::<Route>(key, &target.deployment, rng)?;
        let channel = Channel::sessionless(target, enc, |info, out| sender.export(info, out));
        let route = Route::Sessionless { deployment: target.deployment, enc };
        self.seal_on(&route, function, channel, &mut sender, rng)
    }

    pub(super) fn seal_on(
        &self,
        route: &Route,
        function: &str,
        channel: Channel,
        key: &mut impl Encrypt,
        rng: &mut impl CryptoRng,
    ) -> Result<(Vec<u8>, Pending)> {
        // One draw, since a host's generator costs a system call each time.
        let fresh: [[u8; 32]; 3] = zerocopy::transmute!(random::<96>(rng));
        let [nonce, input, output] = fresh;
        let salts = Salts { input, output };
        let preamble = Preamble { function, unix_nanos: self.unix_nanos, nonce, salts };
        let pending = preamble.pending(self.input, channel)?;
        Ok((envelope::seal(route, &[&wire::encode(&preamble), self.input], key)?, pending))
    }
}

/// An authentic call, as the monitor has it.
pub struct Call<'a> {
    /// The function to run.
    pub target: Target,
    /// The session whose state it may see.
    pub session: Option<SessionId>,
    /// The caller's input and time.
    pub request: Request<'a>,
    /// What the reply needs. It does not borrow the message.
    pub ticket: Ticket,
}

/// The right to answer one call. It holds the call's session, which ends if it is dropped.
pub struct Ticket {
    pub(super) pending: Pending,
    pub(super) session: Option<Session>,
}

impl<'a> Call<'a> {
    /// The other end of [`Request::seal`] and [`Session::seal`].
    pub(super) fn open(
        message: &'a mut [u8],
        deployments: &Deployments,
        sessions: &mut Sessions,
    ) -> Result<Self> {
        let (route, envelope) = Envelope::split::<Route>(message)?;
        let (preamble, input, channel, session) = match route {
            Route::Sessionless { deployment, enc } => {
                let (deployment, mut receiver) =
                    deployments.receiver::<Route>(&deployment, &enc)?;
                let (preamble, input): (Preamble, _) =
                    wire::decode_prefix(envelope.open(&mut receiver)?)?;
                let target = deployment.target(preamble.function)?;
                let export = |info: &[u8], out: &mut [u8]| receiver.export(info, out);
                (preamble, input, Channel::sessionless(target, enc, export), None)
            }
            Route::InSession { id, number } => {
                let (mut key, channel) = sessions.get(&id)?.turn(number)?;
                let (preamble, input) = wire::decode_prefix(envelope.open(&mut key)?)?;
                (preamble, input, channel, Some(id))
            }
        };
        let pending = preamble.pending(input, channel)?;
        // From here the call counts as run: the session returns only with its next number.
        let session = session.map(|id| sessions.take(&id)).transpose()?;
        Ok(Self {
            target: pending.subject.target,
            session: session.as_ref().map(Session::id),
            request: Request { input, unix_nanos: preamble.unix_nanos },
            ticket: Ticket { pending, session },
        })
    }
}
