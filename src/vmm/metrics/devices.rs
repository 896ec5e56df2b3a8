//! The virtio devices' counts, under Firecracker's names.

use std::io::{self, Write};
use std::sync::Arc;

use hushfire_virtio::Count::{self, *};
use hushfire_virtio::Counts;

use super::line::write_group;

type Names = &'static [(Count, &'static str)];

const BALLOON: Names = &[
    (Deflations, "deflate_count"),
    (Faults, "event_fails"),
    (Inflations, "inflate_count"),
    (Reports, "stats_updates_count"),
];
const BLOCK: Names = &[
    (Faults, "event_fails"),
    (HostFailures, "execute_fails"),
    (Flushes, "flush_count"),
    (Invalid, "invalid_reqs_count"),
    (Doorbells, "queue_event_count"),
    (Throttles, "rate_limiter_throttled_events"),
    (BytesToGuest, "read_bytes"),
    (ToGuest, "read_count"),
    (Updates, "update_count"),
    (BytesFromGuest, "write_bytes"),
    (FromGuest, "write_count"),
];
const ENTROPY: Names = &[
    (BytesToGuest, "entropy_bytes"),
    (ToGuest, "entropy_event_count"),
    (Faults, "entropy_event_fails"),
    (Throttles, "entropy_rate_limiter_throttled"),
];
const INTERRUPTS: Names = &[(ConfigInterrupts, "config_updates"), (Interrupts, "triggers")];
const MMDS: Names = &[
    (ConnectionsOpened, "connections_created"),
    (ConnectionsEnded, "connections_destroyed"),
    (MmdsFramesIn, "rx_accepted"),
    (MmdsMalformed, "rx_accepted_err"),
    (MmdsOtherProtocols, "rx_accepted_unusual"),
    (MmdsSegmentsIn, "rx_count"),
    (MmdsBadToken, "rx_invalid_token"),
    (MmdsNoToken, "rx_no_token"),
    (MmdsBytesOut, "tx_bytes"),
    (MmdsFramesOut, "tx_count"),
    (MmdsFramesLost, "tx_errors"),
    (MmdsFramesOut, "tx_frames"),
];
const NET: Names = &[
    (Faults, "event_fails"),
    (NoRoom, "no_rx_avail_buffer"),
    (BytesToGuest, "rx_bytes_count"),
    (ToGuest, "rx_count"),
    (ToGuest, "rx_packets_count"),
    (ReceiveThrottles, "rx_rate_limiter_throttled"),
    (SourceEvents, "rx_tap_event_count"),
    (HostFailures, "tap_write_fails"),
    (BytesFromGuest, "tx_bytes_count"),
    (FromGuest, "tx_count"),
    (Invalid, "tx_malformed_frames"),
    (FromGuest, "tx_packets_count"),
    (Throttles, "tx_rate_limiter_throttled"),
];
const VSOCK: Names = &[
    (ConnectionsOpened, "conns_added"),
    (ConnectionsEnded, "conns_removed"),
    (Faults, "muxer_event_fails"),
    (BytesToGuest, "rx_bytes_count"),
    (ToGuest, "rx_packets_count"),
    (BytesFromGuest, "tx_bytes_count"),
    (FromGuest, "tx_packets_count"),
];

/// The keys that hold a sum over devices.
const SUMS: [(&str, Names); 7] = [
    ("balloon", BALLOON),
    ("block", BLOCK),
    ("entropy", ENTROPY),
    ("interrupts", INTERRUPTS),
    ("mmds", MMDS),
    ("net", NET),
    ("vsock", VSOCK),
];

/// What a device is. An id needs no escaping in JSON.
pub enum Kind<'a> {
    Balloon,
    Block(&'a str),
    Entropy,
    Net(&'a str),
    Vsock,
}

/// A device in the metrics.
pub struct Device {
    /// The keys of the sums that it is part of.
    sums: &'static [&'static str],
    /// A drive or an interface also has a key to itself.
    own: Option<(String, Names)>,
    counts: Arc<Counts>,
    /// What the line that is being written says.
    reported: [u64; Count::KINDS],
}

impl Device {
    pub fn new(kind: Kind, counts: &Arc<Counts>) -> Self {
        let (sums, own): (&[_], _) = match kind {
            Kind::Balloon => (&["interrupts", "balloon"], None),
            Kind::Block(id) => (&["interrupts", "block"], Some((format!("block_{id}"), BLOCK))),
            Kind::Entropy => (&["interrupts", "entropy"], None),
            Kind::Net(id) => (&["interrupts", "mmds", "net"], Some((format!("net_{id}"), NET))),
            Kind::Vsock => (&["interrupts", "vsock"], None),
        };
        Self { sums, own, counts: Arc::clone(counts), reported: [0; _] }
    }

    /// Leaves what [`write`] wrote out of the next line.
    pub(super) fn retire(&self) {
        self.counts.retire(&self.reported);
    }
}

/// Writes the devices' part of a line. It does not allocate.
pub fn write(devices: &mut [Device], out: &mut impl Write) -> io::Result<()> {
    devices.iter_mut().for_each(|device| device.reported = device.counts.read());
    for (key, names) in SUMS {
        let members = devices.iter().filter(|device| device.sums.contains(&key));
        let sum = |count| members.clone().map(|device| device.reported[count as usize]).sum();
        write_group(out, key, names.iter().map(|&(count, name)| (name, sum(count))))?;
    }
    for Device { own, reported, .. } in devices {
        let Some((key, names)) = own else { continue };
        write_group(out, key, names.iter().map(|&(count, name)| (name, reported[count as usize])))?;
    }
    Ok(())
}
