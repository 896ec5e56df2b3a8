//! What a device has done, for the metrics.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Something that a device counts. Each kind of device uses some of these.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "most names say it")]
pub enum Count {
    /// Turns that a doorbell gave it.
    Doorbells,
    /// Turns that its host file gave it.
    SourceEvents,
    /// Times that it stopped until a reset.
    Faults,
    Interrupts,
    ConfigInterrupts,
    /// Turns that its limiter ended, except in the direction of `ReceiveThrottles`.
    Throttles,
    ReceiveThrottles,
    /// Requests, frames or packets that took data to the guest.
    ToGuest,
    BytesToGuest,
    /// Those that took data from it.
    FromGuest,
    BytesFromGuest,
    /// Requests or frames that were refused as they stood.
    Invalid,
    /// Those that the host failed.
    HostFailures,
    /// Turns that ended because the driver gave no room for input.
    NoRoom,
    Flushes,
    /// New files for a drive.
    Updates,
    ConnectionsOpened,
    ConnectionsEnded,
    Inflations,
    Deflations,
    Reports,
    MmdsFramesIn,
    MmdsSegmentsIn,
    MmdsMalformed,
    MmdsOtherProtocols,
    MmdsFramesOut,
    MmdsBytesOut,
    MmdsFramesLost,
    MmdsNoToken,
    MmdsBadToken,
}

impl Count {
    /// How many there are.
    pub const KINDS: usize = Self::MmdsBadToken as usize + 1;
}

/// One device's counts.
pub type Counts = Tally<{ Count::KINDS }>;

impl Counts {
    /// Counts one.
    pub fn count(&self, count: Count) {
        self.add(count as usize, 1);
    }

    /// Counts a transfer, and its bytes.
    pub(crate) fn transfer(&self, transfers: Count, bytes: Count, len: usize) {
        self.count(transfers);
        self.add(bytes as usize, len as u64);
    }
}

/// Numbers that some threads raise while another reports them. None of this waits or allocates.
pub struct Tally<const N: usize>([AtomicU64; N]);

impl<const N: usize> Tally<N> {
    /// All zeros.
    pub const fn zero() -> Self {
        Self([const { AtomicU64::new(0) }; N])
    }

    /// Raises one.
    pub fn add(&self, index: usize, amount: u64) {
        self.0[index].fetch_add(amount, Relaxed);
    }

    /// Replaces one.
    pub fn set(&self, index: usize, value: u64) {
        self.0[index].store(value, Relaxed);
    }

    /// Their values now.
    pub fn read(&self) -> [u64; N] {
        self.0.each_ref().map(|value| value.load(Relaxed))
    }

    /// Takes away what was read and has been reported.
    pub fn retire(&self, reported: &[u64; N]) {
        for (value, &reported) in self.0.iter().zip(reported) {
            value.fetch_sub(reported, Relaxed);
        }
    }
}
