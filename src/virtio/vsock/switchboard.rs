//! All of a device's connections: opening them, finding them, taking turns and ending them.

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind::WouldBlock;
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use super::connection::{Connection, Phase};
use super::host::{Caller, Listener};
use super::packet::{Header, Ports, STREAM, op};
use crate::buffers::Buffers;
use crate::counts::Count;
use crate::device::Turn;

const MAX_CONNECTIONS: usize = 1023;
/// With this many resets owed, the guest's packets wait until it has taken some.
const MAX_RESETS: usize = 256;
/// How long the guest has to accept a connection, or to close one that the host has closed.
const TIMEOUT: Duration = Duration::from_secs(2);
/// A connection from the host gets a port from here to twice this.
const FIRST_HOST_PORT: u32 = 1 << 30;

#[derive(Default)]
pub struct Switchboard {
    callers: BTreeMap<RawFd, Caller>,
    connections: BTreeMap<Ports, Connection>,
    by_socket: BTreeMap<RawFd, Ports>,
    /// The connections with news for the guest, in the order of their turns.
    line: VecDeque<Ports>,
    resets: VecDeque<(Ports, Header)>,
    deadlines: BTreeMap<Ports, Instant>,
    pub calls_made: u32,
}

impl Switchboard {
    pub fn takes_packets(&self) -> bool {
        self.resets.len() < MAX_RESETS
    }

    pub fn has_news(&self) -> bool {
        !self.resets.is_empty() || !self.line.is_empty()
    }

    /// Accepts programs on the host. Returns whether more may be waiting.
    pub fn accept(&mut self, listener: &Listener, turn: &mut Turn) -> bool {
        for _ in 0..MAX_CONNECTIONS {
            match listener.accept() {
                Ok(socket) if self.has_room() && turn.watcher.watch(&socket).is_ok() => {
                    self.callers.insert(socket.as_raw_fd(), Caller::new(socket));
                }
                Ok(_) => turn.complain(format_args!("has too many connections to take another")),
                Err(cause) if cause.kind() == WouldBlock => return false,
                Err(cause) => {
                    turn.complain(format_args!("cannot accept a connection: {cause}"));
                    turn.wake_at(turn.now + TIMEOUT);
                    return true;
                }
            }
        }
        turn.wake_at(turn.now);
        true
    }

    /// Takes note that a socket has input, or room for output.
    pub fn socket_is_ready(&mut self, fd: RawFd, turn: &Turn) {
        if let Some(&ports) = self.by_socket.get(&fd) {
            self.connections.entry(ports).and_modify(|known| known.socket_has_input = true);
            self.review(ports, turn);
        } else if let Some(mut caller) = self.callers.remove(&fd) {
            match caller.port() {
                Ok(guest) => {
                    let ports = self.free_ports(guest);
                    self.add(ports, Connection::new(caller.socket, Phase::Requesting), turn);
                }
                Err(cause) if cause.kind() == WouldBlock => drop(self.callers.insert(fd, caller)),
                Err(_) => {}
            }
        }
    }

    /// Takes a packet that the guest has sent to the host.
    pub fn take_packet(
        &mut self,
        header: &Header,
        data: &mut Buffers,
        listener: &Listener,
        turn: &Turn,
    ) {
        let ports = Ports { host: header.destination_port.get(), guest: header.source_port.get() };
        let is_stream = header.socket_type == STREAM;
        let known = self.connections.get_mut(&ports);
        let is_new = known.is_none();
        if let Some(connection) = known.filter(|it| is_stream && it.phase != Phase::Abandoned) {
            match connection.take_packet(header, data) {
                Ok(()) => self.review(ports, turn),
                Err(_) => self.end(ports, turn),
            }
        } else if is_stream
            && is_new
            && header.op == op::REQUEST
            && self.has_room()
            && let Ok(socket) = listener.dial(ports.host)
            && turn.watcher.watch(&socket).is_ok()
        {
            let mut connection = Connection::new(socket, Phase::Responding);
            connection.take_request(header);
            self.add(ports, connection, turn);
        } else if header.op != op::RESET {
            // In another type than the packet's, it would end a stream that has the same ports.
            let reset = Header { socket_type: header.socket_type, ..Header::new(op::RESET) };
            self.resets.push_back((ports, reset));
        }
    }

    /// The next packet for the guest. Its data goes to `room`.
    pub fn next_packet(&mut self, room: &mut Buffers, turn: &Turn) -> Option<(Ports, Header)> {
        if let Some(reset) = self.resets.pop_front() {
            return Some(reset);
        }
        let ports = self.line.pop_front()?;
        let header = self.connections.get_mut(&ports)?.next_packet(room);
        self.review(ports, turn);
        Some((ports, header?))
    }

    /// Ends the connections for which the guest has taken too long.
    pub fn end_overdue(&mut self, turn: &Turn) {
        while let Some((&ports, _)) = self.deadlines.iter().find(|(_, time)| **time <= turn.now) {
            self.end(ports, turn);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.values().min().copied()
    }

    fn has_room(&self) -> bool {
        self.callers.len() + self.connections.len() < MAX_CONNECTIONS
    }

    fn free_ports(&mut self, guest: u32) -> Ports {
        loop {
            let ports = Ports { host: FIRST_HOST_PORT + self.calls_made % FIRST_HOST_PORT, guest };
            self.calls_made = self.calls_made.wrapping_add(1);
            if !self.connections.contains_key(&ports) {
                return ports;
            }
        }
    }

    fn add(&mut self, ports: Ports, connection: Connection, turn: &Turn) {
        turn.counts.count(Count::ConnectionsOpened);
        self.by_socket.insert(connection.socket.as_raw_fd(), ports);
        self.connections.insert(ports, connection);
        self.review(ports, turn);
    }

    /// Does what follows from any change to a connection.
    fn review(&mut self, ports: Ports, turn: &Turn) {
        let Some(connection) = self.connections.get_mut(&ports) else { return };
        if connection.flush(turn.watcher).is_err() || connection.is_finished() {
            return self.end(ports, turn);
        }
        if connection.has_news() && !self.line.contains(&ports) {
            self.line.push_back(ports);
        }
        if connection.waits_for_guest() {
            self.deadlines.entry(ports).or_insert(turn.now + TIMEOUT);
        } else {
            self.deadlines.remove(&ports);
        }
    }

    fn end(&mut self, ports: Ports, turn: &Turn) {
        self.deadlines.remove(&ports);
        self.line.retain(|&other| other != ports);
        let Some(connection) = self.connections.remove(&ports) else { return };
        turn.counts.count(Count::ConnectionsEnded);
        self.by_socket.remove(&connection.socket.as_raw_fd());
        // In these phases the guest knows of no connection.
        if !matches!(connection.phase, Phase::Requesting | Phase::Abandoned) {
            self.resets.push_back((ports, connection.with_credit(Header::new(op::RESET))));
        }
    }
}
