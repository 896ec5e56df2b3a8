//! One local connection of a tunnel.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use hushfire_protocol::tunnel::{Kind, MAX_FRAME_DATA};
use rustix::event::PollFlags;

pub struct Client {
    pub stream: TcpStream,
    /// What the service has said, and the client has yet to take.
    unsent: VecDeque<u8>,
    has_sent_all: bool,
    is_service_full: bool,
    /// [`Kind::End`] or [`Kind::Close`], to pass on after what is unsent.
    ending: Option<Kind>,
    is_broken: bool,
}

impl Client {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true).and(stream.set_nonblocking(true))?;
        let (unsent, has_sent_all, is_service_full, ending, is_broken) = Default::default();
        Ok(Self { stream, unsent, has_sent_all, is_service_full, ending, is_broken })
    }

    /// What to wait for.
    pub fn interest(&self) -> PollFlags {
        let (mut flags, is_closed) = (PollFlags::empty(), self.ending == Some(Kind::Close));
        flags.set(PollFlags::IN, !self.has_sent_all && !self.is_service_full && !is_closed);
        flags.set(PollFlags::OUT, !self.unsent.is_empty());
        flags
    }

    /// Gives `say` the frames for the next call, and says whether the connection goes on.
    pub fn send(
        &mut self,
        events: PollFlags,
        buffer: &mut [u8],
        mut say: impl FnMut(Kind, &[u8]),
    ) -> bool {
        self.is_broken |= events.intersects(PollFlags::ERR);
        if events.contains(PollFlags::IN) {
            match self.stream.read(buffer) {
                Ok(0) => {
                    self.has_sent_all = true;
                    say(Kind::End, &[]);
                }
                Ok(len) => say(Kind::Data, &buffer[..len]),
                Err(error) => self.is_broken |= error.kind() != ErrorKind::WouldBlock,
            }
        }
        self.is_service_full = false;
        self.flush();
        if self.is_broken {
            say(Kind::Close, &[]);
        } else if self.unsent.len() >= MAX_FRAME_DATA {
            say(Kind::Full, &[]);
        }
        !self.is_broken && !self.is_over()
    }

    /// Acts on a frame of a reply.
    pub fn receive(&mut self, kind: Kind, data: &[u8]) {
        match kind {
            Kind::Data => self.unsent.extend(data),
            Kind::Full => self.is_service_full = true,
            Kind::End | Kind::Close => self.ending = Some(kind),
            Kind::Open => {}
        }
        self.flush();
    }

    /// Whether the service has closed it, and the client has had all that came before.
    pub fn is_over(&self) -> bool {
        self.ending == Some(Kind::Close) && self.unsent.is_empty()
    }

    fn flush(&mut self) {
        while !self.unsent.is_empty() {
            match self.stream.write(self.unsent.as_slices().0) {
                Ok(len) => drop(self.unsent.drain(..len)),
                Err(error) => return self.is_broken |= error.kind() != ErrorKind::WouldBlock,
            }
        }
        if self.ending.take_if(|kind| *kind == Kind::End).is_some() {
            self.is_broken |= self.stream.shutdown(Shutdown::Write).is_err();
        }
    }
}
