//! The caller's end of a [tunnel](hushfire_protocol::tunnel) to a service.
//!
//! One thread does all. Each call carries what every client has sent meanwhile, so the cost of
//! sealing it and checking its receipt is shared among them.

mod client;

use std::collections::BTreeMap;
use std::io;
use std::net::TcpListener;
use std::time::Duration;

use hushfire_protocol::tunnel::{
    self, ENDED, Greeting, Kind, MAX_FRAME_DATA, Report, SAVING, STARTING,
};
use rand_core::Rng;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use zerocopy::{FromBytes, IntoBytes};

use self::client::Client;
use super::{Remote, RemoteSession};
use crate::{Error, Payload, Status, TransportError, rng};

/// So that a call stays within its limit. Further ones wait to be accepted.
const MAX_CLIENTS: usize = 512;

/// What a service is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// It does not listen yet.
    Starting,
    /// It does.
    Listening,
    /// It has a child process, or its volume is being saved.
    Saving,
    /// It has ended, well or for this reason. The next client starts it again.
    Ended(Option<String>),
}

/// Carries the connections of one listener to one service.
pub struct Tunnel {
    session: Option<RemoteSession>,
    remote: Remote,
    function: String,
    pass: [u8; 32],
    greeting: Greeting,
    listener: TcpListener,
    clients: BTreeMap<u64, Client>,
    client_count: u64,
    /// How long it may wait before the next call. `None` if only a client calls for one.
    rest: Option<Duration>,
    buffer: Vec<u8>,
}

impl Tunnel {
    /// To the service `function` of `remote`, which its first turn starts if need be.
    pub fn new(
        remote: Remote,
        function: &str,
        pass: [u8; 32],
        listener: TcpListener,
    ) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self {
            session: None,
            remote,
            function: function.into(),
            pass,
            greeting: Greeting { tunnel: rng().next_u64() },
            listener,
            clients: BTreeMap::new(),
            client_count: 0,
            rest: Some(Duration::ZERO),
            buffer: vec![0; MAX_FRAME_DATA],
        })
    }

    /// Waits until a client has something to say or the service is due, and makes
    /// one call. Gives the service's state, and what it has printed.
    ///
    /// After an error it is not known what has arrived, so every client is cut off. Then, as after
    /// the service's end, a turn makes no call unless a new client comes within `patience`.
    pub fn turn(&mut self, patience: Duration) -> Result<Option<(State, Vec<u8>)>, Error> {
        let (mut input, known) =
            ([&self.pass, self.greeting.as_bytes()].concat(), self.client_count);
        self.gather(&mut input, self.rest.unwrap_or(patience))
            .map_err(TransportError::Connection)?;
        if self.rest.is_none() && self.client_count == known {
            return Ok(None);
        }
        let turn = self.call(&input);
        if let Err(_) | Ok((State::Ended(_), _)) = turn {
            // The service forgets the connections of a tunnel that falls silent.
            (self.greeting.tunnel, self.rest) = (rng().next_u64(), None);
            self.clients.values_mut().for_each(|client| client.receive(Kind::Close, &[]));
            self.clients.retain(|_, client| !client.is_over());
            self.close();
        }
        turn.map(Some)
    }

    /// Ends its session. The service stays as it is.
    pub fn close(&mut self) {
        // If that fails, the node ends the session once it is idle.
        let _ = self.session.take().map(RemoteSession::close);
    }

    fn gather(&mut self, input: &mut Vec<u8>, timeout: Duration) -> io::Result<()> {
        let mut arrivals = PollFlags::empty();
        arrivals.set(PollFlags::IN, self.clients.len() < MAX_CLIENTS);
        let clients = self.clients.values().map(|it| PollFd::new(&it.stream, it.interest()));
        let mut watched: Vec<_> = clients.chain([PollFd::new(&self.listener, arrivals)]).collect();
        match poll(&mut watched, Timespec::try_from(timeout).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let mut events = watched.iter().map(PollFd::revents).collect::<Vec<_>>().into_iter();
        self.clients.retain(|&number, client| {
            let say = |kind, data: &[u8]| tunnel::append(input, number, kind, data);
            client.send(events.next().unwrap_or(PollFlags::empty()), &mut self.buffer, say)
        });
        let has_arrivals = events.next().is_some_and(|events| !events.is_empty());
        while has_arrivals
            && self.clients.len() < MAX_CLIENTS
            && let Ok(client) = self.listener.accept().and_then(|(stream, _)| Client::new(stream))
        {
            self.client_count += 1;
            self.clients.insert(self.client_count, client);
            tunnel::append(input, self.client_count, Kind::Open, &[]);
        }
        Ok(())
    }

    fn call(&mut self, input: &[u8]) -> Result<(State, Vec<u8>), Error> {
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(self.remote.open_session(Some(&self.function), None)?),
        };
        let reply = session.reply_to(Payload::raw(input))?;
        if reply.status() != Status::Succeeded {
            let why = String::from_utf8_lossy(reply.output()).into();
            return Ok((State::Ended(Some(why)), reply.log().into()));
        }
        let (Report { rest, state }, frames) = Report::read_from_prefix(reply.output())
            .or(Err(TransportError::Garbled("it is not a service's".into())))?;
        for (number, kind, data) in tunnel::frames(frames) {
            self.clients.get_mut(&number).into_iter().for_each(|it| it.receive(kind, data));
        }
        self.clients.retain(|_, client| !client.is_over());
        self.rest = Some(Duration::from_nanos(rest));
        let state = match state {
            STARTING => State::Starting,
            SAVING => State::Saving,
            ENDED => State::Ended(None),
            _ => State::Listening,
        };
        Ok((state, reply.log().into()))
    }
}
