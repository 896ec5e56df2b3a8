//! One stream between a port of the guest and a Unix socket.
//!
//! Either side opens it with a request, which the other answers. Then each may send only as much
//! as the other has said that it can hold (section 5.10.6.3). Bytes go straight between the socket
//! and guest memory; only those that the socket will not take yet wait in a backlog. Each
//! direction is shut down by itself, and a reset ends the connection.

use std::collections::VecDeque;
use std::io::{self, ErrorKind::WouldBlock};
use std::net::Shutdown;
use std::num::Wrapping;

use socket2::Socket;

use super::packet::{Header, done, op};
use crate::buffers::Buffers;
use crate::event_loop::Watcher;

/// The guest's credit, which bounds the backlog.
pub const BUFFER_SIZE: usize = 64 << 10;
/// How much credit is worth a packet of its own. Linux stops only when it has none.
const CREDIT_STEP: usize = BUFFER_SIZE / 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// The host has connected, and the guest is to be asked.
    Requesting,
    AwaitingResponse,
    /// The guest has connected, and is to be answered.
    Responding,
    Open,
    /// The guest has reset it, and only the backlog is left to deliver.
    Abandoned,
}

/// The guest has broken the protocol, or the host has gone before the connection opened.
pub struct Broken;

pub struct Connection {
    pub socket: Socket,
    pub phase: Phase,
    /// False only if the socket was empty when it was last read, and has not signalled since.
    pub socket_has_input: bool,
    backlog: VecDeque<u8>,
    awaits_room: bool,
    /// What each side will do no more, and how much of the host's part the guest knows.
    guest_done: u32,
    host_done: u32,
    host_done_told: u32,
    /// Bytes to the guest: how many it can hold, was sent, and has passed on.
    guest_buffer_size: u32,
    sent: Wrapping<u32>,
    guest_forwarded: Wrapping<u32>,
    /// Bytes from the guest: how many were passed on, and how many of those it knows of.
    forwarded: Wrapping<u32>,
    forwarded_told: Wrapping<u32>,
    credit_requested: bool,
}

impl Connection {
    pub fn new(socket: Socket, phase: Phase) -> Self {
        Self {
            socket,
            phase,
            socket_has_input: true,
            backlog: VecDeque::new(),
            awaits_room: false,
            guest_done: 0,
            host_done: 0,
            host_done_told: 0,
            guest_buffer_size: 0,
            sent: Wrapping(0),
            guest_forwarded: Wrapping(0),
            forwarded: Wrapping(0),
            forwarded_told: Wrapping(0),
            credit_requested: false,
        }
    }

    /// Whether nothing more can pass, because the guest has closed its end.
    pub fn is_finished(&self) -> bool {
        self.guest_done == done::BOTH && self.backlog.is_empty()
    }

    /// Whether all that is left is for the guest to accept or to close.
    pub fn waits_for_guest(&self) -> bool {
        matches!(self.phase, Phase::Requesting | Phase::AwaitingResponse)
            || self.host_done_told == done::BOTH
    }

    /// Takes a packet from the guest.
    pub fn take_packet(&mut self, header: &Header, data: &mut Buffers) -> Result<(), Broken> {
        self.guest_buffer_size = header.buffer_size.get();
        self.guest_forwarded = Wrapping(header.forwarded.get());
        match (self.phase, header.op.get()) {
            (_, op::RESET) => (self.phase, self.guest_done) = (Phase::Abandoned, done::BOTH),
            (Phase::AwaitingResponse, op::RESPONSE) => {
                let line = format!("OK {}\n", header.destination_port);
                send(&self.socket, line.as_bytes()).map_err(|_| Broken)?;
                self.phase = Phase::Open;
            }
            (Phase::Open, op::DATA) if self.guest_done & done::SENDING == 0 => {
                return self.forward(data, header.len.get() as usize);
            }
            (Phase::Open, op::SHUTDOWN) => self.guest_done |= header.flags.get() & done::BOTH,
            (Phase::Open, op::CREDIT_REQUEST) => self.credit_requested = true,
            (Phase::Open, op::CREDIT_UPDATE) => {}
            _ => return Err(Broken),
        }
        Ok(())
    }

    /// Takes the credit in the request that opened the connection.
    pub fn take_request(&mut self, header: &Header) {
        self.guest_buffer_size = header.buffer_size.get();
    }

    /// Gives the socket what it will take of the backlog, and then the guest's shutdown.
    pub fn flush(&mut self, watcher: &Watcher) -> io::Result<()> {
        while !self.backlog.is_empty() {
            let result = send(&self.socket, self.backlog.as_slices().0);
            match self.account(result, self.backlog.as_slices().0.len()) {
                0 => break,
                count => drop(self.backlog.drain(..count)),
            }
        }
        if self.guest_done & done::SENDING != 0 && self.backlog.is_empty() {
            self.socket.shutdown(Shutdown::Write)?;
        }
        if self.awaits_room == self.backlog.is_empty() {
            self.awaits_room = !self.awaits_room;
            watcher.watch_output(&self.socket, self.awaits_room)?;
        }
        Ok(())
    }

    /// Whether [`Self::next_packet`] is worth a call.
    pub fn has_news(&self) -> bool {
        match self.phase {
            Phase::Requesting | Phase::Responding => true,
            Phase::AwaitingResponse | Phase::Abandoned => false,
            Phase::Open => {
                self.may_read() || self.host_done != self.host_done_told || self.owes_credit()
            }
        }
    }

    /// The next packet for the guest, but for its addresses. Its data goes to `room`.
    pub fn next_packet(&mut self, room: &mut Buffers) -> Option<Header> {
        let header = match self.phase {
            Phase::Requesting => self.enter(Phase::AwaitingResponse, op::REQUEST),
            Phase::Responding => self.enter(Phase::Open, op::RESPONSE),
            Phase::Open => self.read(room).or_else(|| self.notice())?,
            Phase::AwaitingResponse | Phase::Abandoned => return None,
        };
        (self.forwarded_told, self.credit_requested) = (self.forwarded, false);
        Some(self.with_credit(header))
    }

    /// Every packet of a connection states the guest's credit, even its reset.
    pub fn with_credit(&self, header: Header) -> Header {
        let (buffer_size, forwarded) = ((BUFFER_SIZE as u32).into(), self.forwarded.0.into());
        Header { buffer_size, forwarded, ..header }
    }

    fn enter(&mut self, phase: Phase, op: u16) -> Header {
        self.phase = phase;
        Header::new(op)
    }

    fn forward(&mut self, data: &mut Buffers, len: usize) -> Result<(), Broken> {
        if len > data.len() || self.backlog.len() + len > BUFFER_SIZE {
            return Err(Broken);
        }
        data.truncate(len);
        if self.backlog.is_empty() {
            data.skip(self.account(data.send_to(&self.socket), len));
        }
        if !data.is_empty() {
            let mut rest = vec![0; data.len()];
            data.take_into(&mut rest).map_err(|_| Broken)?;
            self.backlog.reserve_exact(BUFFER_SIZE - self.backlog.len());
            self.backlog.extend(rest);
        }
        Ok(())
    }

    /// How many of `offered` bytes a write has dealt with. A closed peer's are thrown away.
    fn account(&mut self, written: io::Result<usize>, offered: usize) -> usize {
        let count = match written {
            Ok(count) => count,
            Err(error) if error.kind() == WouldBlock => 0,
            Err(_) => {
                self.host_done |= done::RECEIVING;
                offered
            }
        };
        self.forwarded += count as u32;
        count
    }

    fn read(&mut self, room: &mut Buffers) -> Option<Header> {
        if !self.may_read() {
            return None;
        }
        room.truncate(self.credit().min(BUFFER_SIZE));
        match room.read_from(&self.socket) {
            Ok(len @ 1..) => {
                self.sent += len as u32;
                return Some(Header { len: (len as u32).into(), ..Header::new(op::DATA) });
            }
            Err(error) if error.kind() == WouldBlock => {}
            // An empty write tells a peer that has closed from one that has only finished sending.
            _ if send(&self.socket, &[]).is_ok() => self.host_done |= done::SENDING,
            _ => self.host_done = done::BOTH,
        }
        self.socket_has_input = false;
        None
    }

    fn notice(&mut self) -> Option<Header> {
        if self.host_done != self.host_done_told {
            self.host_done_told = self.host_done;
            return Some(Header { flags: self.host_done.into(), ..Header::new(op::SHUTDOWN) });
        }
        self.owes_credit().then(|| Header::new(op::CREDIT_UPDATE))
    }

    fn may_read(&self) -> bool {
        self.socket_has_input && self.guest_done & done::RECEIVING == 0 && self.credit() > 0
    }

    fn credit(&self) -> usize {
        self.guest_buffer_size.saturating_sub((self.sent - self.guest_forwarded).0) as usize
    }

    fn owes_credit(&self) -> bool {
        self.credit_requested || (self.forwarded - self.forwarded_told).0 as usize >= CREDIT_STEP
    }
}

fn send(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    socket.send_with_flags(bytes, libc::MSG_NOSIGNAL)
}
