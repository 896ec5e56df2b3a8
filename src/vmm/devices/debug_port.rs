//! Port 0x80, at which a guest marks the stages of its boot in the log.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const PORT: u16 = 0x80;
/// Some kernels write to this port as a delay, and no guest may fill the host's disk.
const MAX_LINES: u64 = 256;

#[derive(Default)]
pub struct DebugPort {
    writes: AtomicU64,
}

impl DebugPort {
    pub fn write(&self, code: u8) {
        match self.writes.fetch_add(1, Relaxed) {
            0..MAX_LINES => log::info!("Debug code {code:#04x}"),
            MAX_LINES => log::info!("Further debug codes are not logged"),
            _ => {}
        }
    }
}
