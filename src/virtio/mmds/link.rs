//! The wire between the guest and smoltcp.
//!
//! smoltcp sees only IP. An answer goes to the Ethernet address that asked, so there is no table
//! of neighbours, and a guest may reach the service by way of any gateway.

use std::collections::VecDeque;
use std::time::Instant;

use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::wire::{ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame, EthernetProtocol};

use crate::net::HEADER_SIZE;

/// Firecracker's, which guests may have been told.
pub const MAC: EthernetAddress = EthernetAddress([0x06, 0x01, 0x23, 0x45, 0x67, 0x01]);
const MTU: usize = 1500;
const MAX_WAITING_FRAMES: usize = 128;

/// Frames that wait for the guest to have room, each behind an empty virtio header.
#[derive(Default)]
pub struct Outbox(pub VecDeque<Vec<u8>>);

impl Outbox {
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_WAITING_FRAMES
    }

    /// Adds a frame whose `len` bytes of payload `fill` writes, unless there is no room.
    pub fn post<T>(
        &mut self,
        (guest, protocol): (EthernetAddress, EthernetProtocol),
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> T,
    ) -> T {
        let mut bytes = vec![0; HEADER_SIZE + ETHERNET_HEADER_LEN + len];
        let mut frame = EthernetFrame::new_unchecked(&mut bytes[HEADER_SIZE..]);
        frame.set_src_addr(MAC);
        frame.set_dst_addr(guest);
        frame.set_ethertype(protocol);
        let result = fill(frame.payload_mut());
        if !self.is_full() {
            self.0.push_back(bytes);
        }
        result
    }
}

/// The wire for one call into smoltcp.
pub struct Link<'a> {
    /// A packet from the guest.
    pub input: Option<&'a [u8]>,
    pub guest: EthernetAddress,
    pub outbox: &'a mut Outbox,
}

/// smoltcp's time.
#[derive(Clone, Copy)]
pub struct Clock(pub Instant);

impl Clock {
    pub fn at(self, now: Instant) -> smoltcp::time::Instant {
        smoltcp::time::Instant::ZERO + now.saturating_duration_since(self.0).into()
    }
}

impl phy::Device for Link<'_> {
    type RxToken<'a>
        = Packet<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Room<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Packet<'_>, Room<'_>)> {
        Some((Packet(self.input.take()?), Room(self.guest, self.outbox)))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<Room<'_>> {
        (!self.outbox.is_full()).then_some(Room(self.guest, self.outbox))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, MTU);
        // The guest may leave its checksums to the device, and memory spoils nothing.
        capabilities.checksum.tcp = Checksum::Tx;
        capabilities
    }
}

pub struct Packet<'a>(&'a [u8]);

impl phy::RxToken for Packet<'_> {
    fn consume<T, F: FnOnce(&[u8]) -> T>(self, read: F) -> T {
        read(self.0)
    }
}

pub struct Room<'a>(EthernetAddress, &'a mut Outbox);

impl phy::TxToken for Room<'_> {
    fn consume<T, F: FnOnce(&mut [u8]) -> T>(self, len: usize, fill: F) -> T {
        self.1.post((self.0, EthernetProtocol::Ipv4), len, fill)
    }
}
