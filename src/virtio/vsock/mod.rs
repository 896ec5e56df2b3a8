//! The socket device (section 5.10), whose streams end in Unix sockets on the host.

mod connection;
mod host;
pub(crate) mod packet;
mod reset_event;
mod switchboard;

use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_ids::VIRTIO_ID_VSOCK;

use self::host::Listener;
use self::packet::{HEADER_SIZE, HOST_CID, Header};
use self::reset_event::ResetEvent;
use self::switchboard::Switchboard;
use crate::buffers::Buffers;
use crate::counts::Count;
use crate::device::{Device, Fault, Identity, Turn};
use crate::queue::{Chain, Queue};

const RECEIVE_QUEUE: usize = 0;
const TRANSMIT_QUEUE: usize = 1;
const EVENT_QUEUE: usize = 2;
const QUEUE_COUNT: usize = 3;

/// Why the socket device cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The guest's address is reserved.
    #[error("`guest_cid` must be from 3 to 4294967294")]
    Cid,
    /// The host's socket cannot be made.
    #[error("cannot create the vsock socket {0:?}: {1}")]
    Bind(PathBuf, io::Error),
}

/// The body of `PUT /vsock`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct VsockConfig {
    /// The guest's address.
    pub guest_cid: u32,
    /// Where to create the host's socket.
    pub uds_path: PathBuf,
    /// Means nothing. Older clients send it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vsock_id: Option<String>,
}

impl VsockConfig {
    /// Checks that the device could be made now.
    pub fn check(&self) -> Result<(), Error> {
        Vsock::new(self).map(drop)
    }
}

/// The socket device.
pub struct Vsock {
    guest_cid: u64,
    listener: Listener,
    /// False only if nobody was waiting at the last accept, and the socket has not signalled since.
    listener_has_callers: bool,
    switchboard: Switchboard,
    reset_event: ResetEvent,
    chain: Chain,
    room: Buffers,
}

impl Vsock {
    /// Creates the host's socket, which must not exist.
    pub fn new(config: &VsockConfig) -> Result<Self, Error> {
        let VsockConfig { guest_cid, uds_path, .. } = config;
        if !(3..u32::MAX).contains(guest_cid) {
            return Err(Error::Cid);
        }
        Ok(Self {
            guest_cid: u64::from(*guest_cid),
            listener: Listener::bind(uds_path).map_err(|why| Error::Bind(uds_path.clone(), why))?,
            listener_has_callers: true,
            switchboard: Switchboard::default(),
            reset_event: ResetEvent::None,
            chain: Chain::default(),
            room: Buffers::default(),
        })
    }

    fn transmit(&mut self, queue: &mut Queue, turn: &Turn) -> Result<(), Fault> {
        while self.switchboard.takes_packets() && queue.pop(&mut self.chain)? {
            let packet = &mut self.chain.readable;
            let header: Header = packet.take()?;
            turn.counts.transfer(Count::FromGuest, Count::BytesFromGuest, packet.len());
            if header.source_cid == self.guest_cid && header.destination_cid == HOST_CID {
                self.switchboard.take_packet(&header, packet, &self.listener, turn);
            }
            queue.complete(self.chain.head, 0)?;
        }
        Ok(())
    }

    fn receive(&mut self, queue: &mut Queue, turn: &Turn) -> Result<(), Fault> {
        while self.switchboard.has_news() && queue.pop(&mut self.chain)? {
            self.chain.writable.split_off(HEADER_SIZE, &mut self.room);
            if self.room.is_empty() {
                return Err(Fault::ShortBuffer);
            }
            let Some((ports, mut header)) = self.switchboard.next_packet(&mut self.room, turn)
            else {
                queue.unpop();
                continue;
            };
            (header.source_cid, header.source_port) = (HOST_CID.into(), ports.host.into());
            header.destination_cid.set(self.guest_cid);
            header.destination_port.set(ports.guest);
            self.chain.writable.store(0, &header)?;
            let len = header.len.get() as usize;
            turn.counts.transfer(Count::ToGuest, Count::BytesToGuest, len);
            queue.complete(self.chain.head, HEADER_SIZE + len)?;
        }
        Ok(())
    }
}

impl Device for Vsock {
    fn identity(&self) -> Identity {
        Identity {
            name: "vsock device".to_owned(),
            kind: VIRTIO_ID_VSOCK,
            features: 0,
            queue_count: QUEUE_COUNT,
            source: Some(self.listener.socket.as_raw_fd()),
        }
    }

    fn config_space(&self) -> Vec<u8> {
        self.guest_cid.to_le_bytes().to_vec()
    }

    fn activate(&mut self, _features: u64) {
        self.listener_has_callers = true;
    }

    fn serve(&mut self, queues: &mut [Queue], turn: &mut Turn) -> Result<(), Fault> {
        match turn.ready {
            Some(fd) if fd == self.listener.socket.as_raw_fd() => self.listener_has_callers = true,
            Some(fd) => self.switchboard.socket_is_ready(fd, turn),
            None => {}
        }
        if self.listener_has_callers {
            self.listener_has_callers = self.switchboard.accept(&self.listener, turn);
        }
        self.transmit(&mut queues[TRANSMIT_QUEUE], turn)?;
        self.switchboard.end_overdue(turn);
        let was_held_up = !self.switchboard.takes_packets();
        if self.reset_event.serve(&mut queues[EVENT_QUEUE], &mut self.chain, turn)? {
            self.receive(&mut queues[RECEIVE_QUEUE], turn)?;
        }
        if was_held_up && self.switchboard.takes_packets() {
            turn.wake_at(turn.now);
        }
        self.switchboard.next_deadline().into_iter().for_each(|time| turn.wake_at(time));
        Ok(())
    }

    fn reset(&mut self) {
        (self.switchboard, self.reset_event) = Default::default();
    }

    /// The guest keeps the sockets of old connections until they are closed, so new ones must not
    /// get their ports.
    fn save(&self) -> Vec<u64> {
        vec![self.switchboard.calls_made.into()]
    }

    fn restore(&mut self, saved: &[u64]) {
        self.switchboard.calls_made = saved.first().map_or(0, |&calls| calls as u32);
        self.reset_event = ResetEvent::Owed;
    }
}
