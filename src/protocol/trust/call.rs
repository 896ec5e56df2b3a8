//! Step 4: a caller seals a request, to the function key or in a [session](super::Session).

use alloc::sync::Arc;
use alloc::vec::Vec;

use hpke::HpkeError;
use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};

use super::envelope::{self, Encrypt, Envelope};
use super::gate::{Deployments, Sessions};
use super::keys::{Secret, random};
use super::reply::ReplyKey;
use super::wire::{self, Format};
use super::{
    Encoding, Held, Payload, Pending, Result, Salts, Session, SessionId, SignedDeployment, Subject,
    Target,
};
use crate::Digest;
use crate::trustlet::MAX_DATA_SIZE;

/// All that the host can read of a call.
#[derive(Serialize, Deserialize)]
pub enum Route {
    Sessionless { deployment: Digest, enc: [u8; 32] },
    InSession { id: SessionId, number: u64, nonce: [u8; 32] },
}

/// Whether a sealed call says that it is in no session, which the host can read.
pub fn is_sessionless(message: &[u8]) -> bool {
    matches!(wire::decode_prefix(message), Ok((Route::Sessionless { .. }, _)))
}

impl Format for Route {
    const LABEL: &'static str = "sealed call";
}

/// What precedes the input in the plaintext.
#[derive(Serialize, Deserialize)]
struct Preamble<'a> {
    /// Empty in a session, whose handshake chose the function.
    function: &'a str,
    encoding: Encoding,
    unix_nanos: u64,
    nonce: [u8; 32],
    salts: Salts,
}

impl Format for Preamble<'_> {
    const LABEL: &'static str = "request";
}

impl<'a> Preamble<'a> {
    /// Parts a plaintext into its preamble and its input.
    fn split(plaintext: &'a mut [u8]) -> Result<(Self, &'a mut [u8])> {
        let input_len = wire::decode_prefix::<Preamble>(plaintext)?.1.len();
        let (preamble, input) = plaintext.split_at_mut(plaintext.len() - input_len);
        Ok((wire::decode(preamble)?, input))
    }

    /// Both ends work out from the request what its receipt has to say.
    fn pending(&self, input: &[u8], channel: Channel) -> Result<Pending> {
        wire::within(MAX_DATA_SIZE, "input", input.len())?;
        let Channel { target, history, earlier_calls, reply_key } = channel;
        let Self { encoding, unix_nanos, nonce, salts, .. } = *self;
        let input = salts.input(Payload { encoding, bytes: input });
        let subject =
            Subject { target, nonce, unix_nanos, history, earlier_calls, encoding, input };
        Ok(Pending { subject, salts, reply_key })
    }
}

/// What both ends know from the way that a call is sealed.
pub struct Channel {
    pub target: Target,
    pub history: Option<Digest>,
    pub earlier_calls: u64,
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
        Self {
            target,
            history: None,
            earlier_calls: 0,
            reply_key: ReplyKey { secret, context: enc },
        }
    }
}

/// What a caller asks of a function.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The function's input.
    pub input: Payload<'a>,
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
        let target = deployment.entry(function)?;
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
        let Self { input: Payload { encoding, bytes }, unix_nanos } = *self;
        let preamble = Preamble { function, encoding, unix_nanos, nonce, salts };
        let pending = preamble.pending(bytes, channel)?;
        Ok((envelope::seal(route, &[&wire::encode(&preamble), bytes], key)?, pending))
    }
}

/// An authentic call, as the monitor has it.
pub struct Call<'a> {
    /// The deployment that it is for.
    pub deployment: Arc<Held>,
    /// The function or chain to run.
    pub target: Target,
    /// The name that the caller asked for. It is empty in a session.
    pub name: &'a str,
    /// How the input is meant.
    pub encoding: Encoding,
    /// The input. It is writable so that a chain's progress can be decrypted in place.
    pub input: &'a mut [u8],
    /// The caller's time.
    pub unix_nanos: u64,
    /// What the reply needs. It does not borrow the message.
    pub ticket: Ticket,
}

/// The right to answer one call. It holds the call's session, which ends if it is dropped.
pub struct Ticket {
    pub(super) pending: Pending,
    pub(super) session: Option<Session>,
    /// A service's state is not its sessions', which therefore go on without any.
    pub(super) is_for_service: bool,
}

impl Ticket {
    /// Whether the call is in a session.
    pub fn has_session(&self) -> bool {
        self.session.is_some()
    }

    /// What the receipt will say of the call.
    pub fn subject(&self) -> &Subject {
        &self.pending.subject
    }
}

impl<'a> Call<'a> {
    /// The other end of [`Request::seal`] and [`Session::seal`].
    pub(super) fn open<State>(
        message: &'a mut [u8],
        deployments: &Deployments,
        sessions: &Sessions<State>,
    ) -> Result<(Self, Option<State>)> {
        let (route, envelope) = Envelope::split::<Route>(message)?;
        let (deployment, (preamble, input), channel, session, state) = match route {
            Route::Sessionless { deployment, enc } => {
                let deployment = deployments.get(&deployment)?;
                let mut receiver = deployment.receiver::<Route>(&enc)?;
                let plaintext = Preamble::split(envelope.open(&mut receiver)?)?;
                let target = deployment.signed.entry(plaintext.0.function)?;
                let export = |info: &[u8], out: &mut [u8]| receiver.export(info, out);
                (deployment, plaintext, Channel::sessionless(target, enc, export), None, None)
            }
            Route::InSession { id, number, nonce } => {
                let (mut key, channel) = sessions.turn(&id, number, &nonce)?;
                let (preamble, input) = Preamble::split(envelope.open(&mut key)?)?;
                // From here the call counts as run: the session returns only with its next number.
                let (session, state) = sessions.take(&id, number)?;
                let deployment = deployments.get(&channel.target.deployment)?;
                let plaintext = (Preamble { function: "", ..preamble }, input);
                (deployment, plaintext, channel, Some(session), state)
            }
        };
        let pending = preamble.pending(input, channel)?;
        let Preamble { function: name, encoding, unix_nanos, .. } = preamble;
        let target = pending.subject.target;
        let is_for_service = deployment.signed.reach(&target).service.is_some();
        let ticket = Ticket { pending, session, is_for_service };
        Ok((Self { deployment, target, name, encoding, input, unix_nanos, ticket }, state))
    }
}
