//! The service as a host on one interface's network.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::{Duration, Instant};

use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetFrame, EthernetProtocol,
    HardwareAddress, IpCidr, IpProtocol, Ipv4Packet, TcpPacket,
};

use super::Mmds;
use super::connection::{Connection, PORT};
use super::link::{Clock, Link, MAC, Outbox};
use crate::counts::Count;
use crate::device::Turn;

/// One more replaces the connection that has been silent for longest.
const MAX_CONNECTIONS: usize = 30;
/// Whatever state a guest gets TCP into, its timers cannot keep the thread busy.
const SHORTEST_TIMER: Duration = Duration::from_millis(10);

pub struct Endpoint {
    mmds: Arc<Mmds>,
    interface: Interface,
    clock: Clock,
    /// The last is the one that spoke last.
    connections: Vec<Connection>,
    outbox: Outbox,
}

impl Endpoint {
    pub fn new(mmds: Arc<Mmds>) -> Self {
        let (clock, mut outbox) = (Clock(Instant::now()), Outbox::default());
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = mmds.seed;
        let mut link = Link { input: None, guest: MAC, outbox: &mut outbox };
        let mut interface = Interface::new(config, &mut link, clock.at(clock.0));
        interface
            .update_ip_addrs(|all| all.extend([IpCidr::new(mmds.config.address().into(), 32)]));
        Self { mmds, interface, clock, connections: Vec::new(), outbox }
    }

    /// Whether the frame that begins with `start` must be kept from the tap.
    ///
    /// A host may strip VLAN tags, so they hide nothing. If they go on past `start`, they may be
    /// hiding the address.
    pub fn claims(&self, start: &[u8], is_whole: bool) -> bool {
        let mut rest = start.get(2 * size_of::<EthernetAddress>()..).unwrap_or_default();
        while let [0x81, 0x00, _, _, inner @ ..] | [0x88, 0xa8, _, _, inner @ ..] = rest {
            rest = inner;
        }
        let destination = match rest {
            [0x08, 0x00, ipv4 @ ..] => ipv4.get(16..20),
            [0x08, 0x06, arp @ ..] => arp.get(24..28),
            [_, _, _, _, ..] => return false,
            _ => None,
        };
        destination.map_or(!is_whole, |address| address == self.mmds.config.address().octets())
    }

    /// Takes a frame that it has claimed.
    pub fn take(&mut self, frame: &[u8], turn: &Turn) {
        turn.counts.count(Count::MmdsFramesIn);
        let outcome = EthernetFrame::new_checked(frame).and_then(|frame| match frame.ethertype() {
            EthernetProtocol::Arp => self.take_arp(frame.payload()),
            EthernetProtocol::Ipv4 => self.take_ipv4(frame.src_addr(), frame.payload(), turn),
            _ => Err(smoltcp::wire::Error),
        });
        if outcome.is_err() {
            turn.counts.count(Count::MmdsMalformed);
        }
    }

    /// Whether a frame waits for the guest. If none does, the device gets a turn when one may.
    pub fn has_frame(&mut self, turn: &mut Turn) -> bool {
        if self.outbox.0.is_empty() {
            self.poll(turn);
        }
        !self.outbox.0.is_empty()
    }

    /// The next frame for the guest, with its virtio header.
    pub fn next_frame(&mut self) -> Option<Vec<u8>> {
        self.outbox.0.pop_front()
    }

    fn take_arp(&mut self, packet: &[u8]) -> smoltcp::wire::Result<()> {
        let request = ArpRepr::parse(&ArpPacket::new_checked(packet)?)?;
        if let ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Request,
            source_hardware_addr: guest,
            source_protocol_addr,
            ..
        } = request
        {
            let reply = ArpRepr::EthernetIpv4 {
                operation: ArpOperation::Reply,
                source_hardware_addr: MAC,
                source_protocol_addr: self.mmds.config.address(),
                target_hardware_addr: guest,
                target_protocol_addr: source_protocol_addr,
            };
            self.outbox.post((guest, EthernetProtocol::Arp), reply.buffer_len(), |room| {
                reply.emit(&mut ArpPacket::new_unchecked(room));
            });
        }
        Ok(())
    }

    fn take_ipv4(
        &mut self,
        guest: EthernetAddress,
        bytes: &[u8],
        turn: &Turn,
    ) -> smoltcp::wire::Result<()> {
        let packet = Ipv4Packet::new_checked(bytes)?;
        if packet.next_header() != IpProtocol::Tcp {
            turn.counts.count(Count::MmdsOtherProtocols);
            return Ok(());
        }
        let segment = TcpPacket::new_checked(packet.payload())?;
        let mut connection = self.find(packet.src_addr(), guest, &segment, turn);
        if let Some(lost) = connection.take_if(|it| !it.is_plausible(segment.seq_number())) {
            self.connections.push(lost);
            return Err(smoltcp::wire::Error);
        }
        turn.counts.count(Count::MmdsSegmentsIn);
        // Given no socket, smoltcp answers with a reset.
        let mut none = SocketSet::new(Vec::new());
        let sockets = connection.as_mut().map_or(&mut none, |it| &mut it.sockets);
        let mut link = Link { input: Some(bytes), guest, outbox: &mut self.outbox };
        self.interface.poll_ingress_single(self.clock.at(turn.now), &mut link, sockets);
        match connection {
            Some(it) if it.is_listening() => turn.counts.count(Count::ConnectionsEnded),
            it => self.connections.extend(it),
        }
        Ok(())
    }

    /// Takes a segment's connection out of the list, or makes the one that it opens.
    fn find(
        &mut self,
        source: Ipv4Addr,
        guest: EthernetAddress,
        segment: &TcpPacket<&[u8]>,
        turn: &Turn,
    ) -> Option<Connection> {
        if segment.dst_port() != PORT {
            return None;
        }
        let (peer, sequence) =
            (SocketAddrV4::new(source, segment.src_port()), segment.seq_number());
        let index = self.connections.iter().position(|it| it.peer == peer);
        let known = index.map(|index| self.connections.remove(index));
        if !segment.syn() || known.as_ref().is_some_and(|it| it.opened_with == sequence) {
            return known;
        }
        let is_full = self.connections.len() == MAX_CONNECTIONS;
        if known.or_else(|| is_full.then(|| self.connections.remove(0))).is_some() {
            turn.counts.count(Count::ConnectionsEnded);
        }
        turn.counts.count(Count::ConnectionsOpened);
        Some(Connection::new(peer, guest, sequence))
    }

    /// Lets each connection answer what it has been sent.
    fn poll(&mut self, turn: &mut Turn) {
        let now = self.clock.at(turn.now);
        self.connections.retain_mut(|connection| {
            connection.serve(&self.mmds, turn);
            let mut link = Link { input: None, guest: connection.guest, outbox: &mut self.outbox };
            self.interface.poll(now, &mut link, &mut connection.sockets);
            if connection.is_over() {
                turn.counts.count(Count::ConnectionsEnded);
            } else if let Some(delay) = self.interface.poll_delay(now, &connection.sockets) {
                turn.wake_at(turn.now + SHORTEST_TIMER.max(delay.into()));
            }
            !connection.is_over()
        });
    }
}
