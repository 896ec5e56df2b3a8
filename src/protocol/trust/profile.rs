//! Where one call's time went.
//!
//! It travels in every reply, sealed and at a fixed size, so asking for it shows the host nothing.
//! It is not signed: the monitor's clock runs at whatever rate the host likes.

use core::time::Duration;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What a call can be busy with, in the order of their first turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The caller hashes and seals the request.
    Sealing,
    /// The rest of the round trip: both ways, any queue, and the monitor's sealing of the reply.
    Carrying,
    /// The monitor copies, decrypts and hashes the request.
    Opening,
    /// It forks, resolves page faults, checks blocks of the image, and copies input and output.
    Memory,
    /// The function runs, with its system calls and the ways into and out of its trustlet.
    Function,
    /// The host reads blocks, runs errands, or lets the function sleep.
    Host,
    /// The caller opens the reply and checks its receipt.
    Checking,
}

/// The time in each [`Phase`]. The monitor counts its own, and the caller adds the others.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Profile {
    nanos: [u64; Phase::Checking as usize + 1],
    /// How often the function left its trustlet: for a fault, a monitor call or CPUID.
    pub traps: u64,
    /// How often the monitor turned to the host, beside the request and the reply.
    pub exits: u64,
}

impl Profile {
    /// The time in `phase`.
    pub fn time(&self, phase: Phase) -> Duration {
        Duration::from_nanos(self.nanos[phase as usize])
    }

    /// The time in all of them.
    pub fn total(&self) -> Duration {
        self.nanos.into_iter().map(Duration::from_nanos).sum()
    }

    /// Counts more time in `phase`.
    pub fn add(&mut self, phase: Phase, time: Duration) {
        let nanos = &mut self.nanos[phase as usize];
        *nanos = nanos.saturating_add(time.as_nanos() as u64);
    }
}
