//! What a driver has agreed to receive (sections 5.1.4.1 and 5.1.6.4.1).
//!
//! A tap knows nothing of the guest's MTU, vouches for checksums unasked, and keeps the frames that
//! it queued under an earlier driver's offloads.

use virtio_bindings::virtio_net::*;

use super::{HEADER_SIZE, LINK_HEADER_SIZE};
use crate::buffers::Buffers;
use crate::device::Fault;

pub struct Terms {
    pub features: u64,
    pub mtu: Option<u16>,
}

impl Terms {
    /// Fits the header of the `len` bytes in `room` to the driver, or says why it cannot have them.
    pub fn objection(&self, room: &Buffers, len: usize) -> Result<Option<&'static str>, Fault> {
        let mut start = [0; 2];
        room.load_into(&mut start)?;
        let [flags, segmentation] = start.map(u32::from);
        let segmentation = segmentation & !VIRTIO_NET_HDR_GSO_ECN;

        let needed = match segmentation {
            VIRTIO_NET_HDR_GSO_TCPV4 => Some(VIRTIO_NET_F_GUEST_TSO4),
            VIRTIO_NET_HDR_GSO_TCPV6 => Some(VIRTIO_NET_F_GUEST_TSO6),
            VIRTIO_NET_HDR_GSO_UDP => Some(VIRTIO_NET_F_GUEST_UFO),
            VIRTIO_NET_HDR_GSO_UDP_L4 => Some(VIRTIO_NET_F_GUEST_USO4),
            _ if flags & VIRTIO_NET_HDR_F_NEEDS_CSUM != 0 => Some(VIRTIO_NET_F_GUEST_CSUM),
            _ => None,
        };
        if needed.is_some_and(|feature| !self.has(feature)) {
            return Ok(Some("needs an offload that its driver has declined"));
        }
        if segmentation == VIRTIO_NET_HDR_GSO_NONE && self.exceeds_mtu(len) {
            return Ok(Some("is larger than its `mtu`"));
        }
        if !self.has(VIRTIO_NET_F_GUEST_CSUM) {
            room.store(0, &0u8)?;
        }
        Ok(None)
    }

    fn exceeds_mtu(&self, len: usize) -> bool {
        let mtu = self.mtu.filter(|_| self.has(VIRTIO_NET_F_MTU));
        mtu.is_some_and(|mtu| len > HEADER_SIZE + LINK_HEADER_SIZE + usize::from(mtu))
    }

    fn has(&self, feature: u32) -> bool {
        self.features >> feature & 1 == 1
    }
}
