//! The network device (section 5.1), which joins the guest to a tap.

mod config;
mod receiver;
mod tap;
mod terms;
mod transmitter;

use std::fs::File;
use std::io::{self, ErrorKind::WouldBlock};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use virtio_bindings::virtio_ids::VIRTIO_ID_NET;
use virtio_bindings::virtio_net::*;

pub use self::config::{InterfaceConfig, InterfaceUpdate, MacAddress};
use self::receiver::Receiver;
use self::terms::Terms;
use crate::counts::Count;
use crate::device::{Device, Fault, Identity, Turn, features};
use crate::mmds::{Endpoint, Mmds};
use crate::queue::{Chain, Queue};
use crate::rate_limiter::RateLimiter;

const RECEIVE_QUEUE: usize = 0;
const TRANSMIT_QUEUE: usize = 1;
/// The bytes that precede each frame.
pub const HEADER_SIZE: usize = size_of::<virtio_net_hdr_v1>();
/// An Ethernet header with a VLAN tag.
const LINK_HEADER_SIZE: usize = 18;
/// That of the largest IPv6 packet.
const MAX_FRAME_SIZE: usize = HEADER_SIZE + LINK_HEADER_SIZE + 40 + 65_535;
/// Section 5.1.4.1.
const MIN_MTU: u16 = 68;

const MERGED_BUFFERS: u64 = features(&[VIRTIO_NET_F_MRG_RXBUF]);
const OFFLOADS: u64 = features(&[
    VIRTIO_NET_F_CSUM,
    VIRTIO_NET_F_HOST_TSO4,
    VIRTIO_NET_F_HOST_TSO6,
    VIRTIO_NET_F_HOST_UFO,
    VIRTIO_NET_F_GUEST_CSUM,
    VIRTIO_NET_F_GUEST_TSO4,
    VIRTIO_NET_F_GUEST_TSO6,
    VIRTIO_NET_F_GUEST_UFO,
]);

/// Why a network interface cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The address is malformed.
    #[error("{0:?} is not a MAC address such as 06:00:ac:10:00:02")]
    MacAddress(String),
    /// The MTU is too small.
    #[error("`mtu` must be at least {MIN_MTU}")]
    Mtu,
    /// The tap does not exist.
    #[error("there is no tap named {0:?} in this network namespace: `ip tuntap add` makes one")]
    NoTap(String),
    /// The host has no taps that we may use.
    #[error("cannot open /dev/net/tun: {0}")]
    Tun(io::Error),
    /// The tap exists, and is not for us.
    #[error("cannot attach to the tap {0:?}: {1}")]
    Attach(String, String),
}

/// A network interface.
pub struct Net {
    id: String,
    mac: Option<MacAddress>,
    terms: Terms,
    tap: File,
    /// False only if the tap was empty when it was last read, and has not signalled since.
    tap_has_frames: bool,
    /// The driver's features, until the tap has been told of them.
    new_features: Option<u64>,
    mmds: Option<Box<Endpoint>>,
    receiver: Receiver,
    receive_limiter: RateLimiter,
    transmit_limiter: RateLimiter,
    chain: Chain,
}

impl Net {
    /// Attaches to the tap that `config` names.
    pub fn new(config: &InterfaceConfig) -> Result<Self, Error> {
        config.check()?;
        tap::open(&config.host_dev_name).map(|tap| Self::on(tap, config))
    }

    /// An interface on a tap that is open already.
    pub fn on(tap: File, config: &InterfaceConfig) -> Self {
        Self {
            id: config.iface_id.clone(),
            mac: config.guest_mac,
            terms: Terms { features: 0, mtu: config.mtu },
            tap,
            tap_has_frames: true,
            new_features: None,
            mmds: None,
            receiver: Receiver::default(),
            receive_limiter: RateLimiter::new(config.rx_rate_limiter),
            transmit_limiter: RateLimiter::new(config.tx_rate_limiter),
            chain: Chain::default(),
        }
    }

    /// Puts the metadata service on this interface, if its configuration lists it.
    pub fn offering(mut self, mmds: Option<&Arc<Mmds>>) -> Self {
        let mmds = mmds.filter(|mmds| mmds.is_offered_on(&self.id));
        self.mmds = mmds.map(|mmds| Box::new(Endpoint::new(Arc::clone(mmds))));
        self
    }

    /// Changes the limits.
    pub fn update(&mut self, update: &InterfaceUpdate) {
        self.receive_limiter.update(update.rx_rate_limiter);
        self.transmit_limiter.update(update.tx_rate_limiter);
    }

    fn transmit(&mut self, queue: &mut Queue, turn: &mut Turn) -> Result<(), Fault> {
        while self.transmit_limiter.admits(turn, Count::Throttles) && queue.pop(&mut self.chain)? {
            self.transmit_limiter.charge(self.chain.readable.len());
            transmitter::send(&mut self.chain.readable, &self.tap, self.mmds.as_deref_mut(), turn)?;
            queue.complete(self.chain.head, 0)?;
        }
        Ok(())
    }

    fn receive(&mut self, queue: &mut Queue, turn: &mut Turn) -> Result<(), Fault> {
        // The service goes first: it says little, and a flood on the tap must not silence it.
        while (self.mmds.as_mut().is_some_and(|mmds| mmds.has_frame(turn)) || self.tap_has_frames)
            && self.receive_limiter.admits(turn, Count::ReceiveThrottles)
        {
            let Some(room) = self.receiver.room(queue, &mut self.chain)? else {
                turn.counts.count(Count::NoRoom);
                break;
            };
            let len = match self.mmds.as_mut().and_then(|mmds| mmds.next_frame()) {
                Some(frame) if room.store(0, &frame[..]).is_ok() => {
                    turn.counts.transfer(Count::MmdsFramesOut, Count::MmdsBytesOut, frame.len());
                    frame.len()
                }
                Some(_) => {
                    turn.counts.count(Count::MmdsFramesLost);
                    continue;
                }
                None => match room.read_from(&self.tap) {
                    Ok(len @ 1..) => match self.terms.objection(room, len)? {
                        None => len,
                        // It has used no buffer, so only this ends a turn in a flood of them.
                        Some(why) => {
                            turn.complain(format_args!("has dropped a frame that {why}"));
                            turn.wake_at(turn.now);
                            break;
                        }
                    },
                    Err(cause) if cause.kind() != WouldBlock => return Err(cause.into()),
                    _ => {
                        self.tap_has_frames = false;
                        break;
                    }
                },
            };
            turn.counts.transfer(Count::ToGuest, Count::BytesToGuest, len);
            self.receive_limiter.charge(len);
            self.receiver.deliver(len, queue)?;
        }
        Ok(())
    }
}

impl Device for Net {
    fn identity(&self) -> Identity {
        let mac = u64::from(self.mac.is_some()) << VIRTIO_NET_F_MAC;
        let mtu = u64::from(self.terms.mtu.is_some()) << VIRTIO_NET_F_MTU;
        Identity {
            name: format!("network interface {:?}", self.id),
            kind: VIRTIO_ID_NET,
            features: OFFLOADS | MERGED_BUFFERS | mac | mtu,
            queue_count: 2,
            source: Some(self.tap.as_raw_fd()),
        }
    }

    fn config_space(&self) -> Vec<u8> {
        let unused_status_and_queue_pairs = [0; 4];
        let mtu = self.terms.mtu.unwrap_or(0).to_le_bytes();
        [&self.mac.unwrap_or_default().0[..], &unused_status_and_queue_pairs, &mtu].concat()
    }

    fn activate(&mut self, features: u64) {
        self.terms.features = features;
        self.receiver = Receiver::new(features & MERGED_BUFFERS != 0);
        (self.new_features, self.tap_has_frames) = (Some(features), true);
    }

    fn serve(&mut self, queues: &mut [Queue], turn: &mut Turn) -> Result<(), Fault> {
        if let Some(features) = self.new_features.take()
            && let Err(cause) = tap::set_offloads(&self.tap, features)
        {
            turn.complain(format_args!("cannot set its tap's offloads: {cause}"));
        }
        self.tap_has_frames |= turn.ready == Some(self.tap.as_raw_fd());
        self.transmit(&mut queues[TRANSMIT_QUEUE], turn)?;
        self.receive(&mut queues[RECEIVE_QUEUE], turn)
    }

    fn reset(&mut self) {
        self.receiver = Receiver::default();
    }

    fn release(&mut self, queue: usize) {
        if queue == RECEIVE_QUEUE {
            self.reset();
        }
    }

    fn limiters(&mut self) -> Vec<&mut RateLimiter> {
        vec![&mut self.receive_limiter, &mut self.transmit_limiter]
    }
}
