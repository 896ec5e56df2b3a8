//! One TCP connection from the guest, which carries one request after another.

use std::net::SocketAddrV4;

use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::wire::{EthernetAddress, TcpSeqNumber};

use super::Mmds;
use super::http::{self, MAX_REQUEST_SIZE};
use crate::device::Turn;

pub const PORT: u16 = 80;
const SEND_BUFFER_SIZE: usize = 16 << 10;
/// Far more than any window of ours, and far less than half of the sequence numbers.
const PLAUSIBLE_DISTANCE: u32 = 1 << 20;

pub struct Connection {
    pub peer: SocketAddrV4,
    pub guest: EthernetAddress,
    /// The sequence number of the guest's SYN.
    pub opened_with: TcpSeqNumber,
    /// Its one socket, in the form that smoltcp polls.
    pub sockets: SocketSet<'static>,
    handle: SocketHandle,
    /// About the sequence number of the next byte for `input`.
    position: TcpSeqNumber,
    input: Vec<u8>,
    /// The last response, and how much of it the socket has taken.
    output: (Vec<u8>, usize),
    is_ending: bool,
}

impl Connection {
    /// A connection that awaits the SYN with this sequence number.
    pub fn new(peer: SocketAddrV4, guest: EthernetAddress, opened_with: TcpSeqNumber) -> Self {
        let buffer = |size| SocketBuffer::new(vec![0; size]);
        let mut socket = Socket::new(buffer(MAX_REQUEST_SIZE), buffer(SEND_BUFFER_SIZE));
        // It fails only for port 0, or a socket in use.
        let _ = socket.listen(PORT);
        socket.set_ack_delay(None);
        socket.set_nagle_enabled(false);
        // An answer does not get past a router in the guest.
        socket.set_hop_limit(Some(1));
        let mut sockets = SocketSet::new(Vec::with_capacity(1));
        let handle = sockets.add(socket);
        let (position, (input, output, is_ending)) = (opened_with, Default::default());
        Self { peer, guest, opened_with, sockets, handle, position, input, output, is_ending }
    }

    /// Whether smoltcp may see a segment. Its arithmetic panics if two sequence numbers that it
    /// takes to be close are half of their range apart.
    pub fn is_plausible(&self, sequence: TcpSeqNumber) -> bool {
        sequence.0.wrapping_sub(self.position.0).unsigned_abs() < PLAUSIBLE_DISTANCE
    }

    /// Whether it needs nothing more. One that a reset made listen again must not serve another SYN,
    /// because it keeps the old sequence numbers.
    pub fn is_over(&self) -> bool {
        matches!(self.state(), State::Closed | State::Listen | State::TimeWait)
    }

    pub fn is_listening(&self) -> bool {
        self.state() == State::Listen
    }

    /// Answers the requests that have arrived, for as long as the socket takes the responses.
    pub fn serve(&mut self, mmds: &Mmds, turn: &Turn) {
        let socket = self.sockets.get_mut::<Socket>(self.handle);
        while socket.may_send() {
            let (response, sent) = &mut self.output;
            *sent += socket.send_slice(&response[*sent..]).unwrap_or(0);
            if *sent < response.len() {
                return;
            }
            if self.is_ending {
                return socket.close();
            }
            let room = &mut [0; MAX_REQUEST_SIZE][self.input.len()..];
            let len = socket.recv_slice(room).unwrap_or(0);
            self.input.extend_from_slice(&room[..len]);
            self.position += len;
            match http::answer(mmds, &self.input, turn) {
                Some(exchange) => {
                    self.input.drain(..exchange.request_size);
                    (self.output, self.is_ending) = ((exchange.response, 0), exchange.is_last);
                }
                None if socket.may_recv() => return,
                None => self.is_ending = true,
            }
        }
    }

    fn state(&self) -> State {
        self.sockets.get::<Socket>(self.handle).state()
    }
}
