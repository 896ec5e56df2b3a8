//! The device with which a guest has the VMM log how long it took to boot.

use std::time::{Duration, Instant};

use super::MmioDevice;

/// Its second address. Under SEV-SNP, Linux lets no process reach a device's memory.
pub const PORT: u16 = 0x3f0;
/// What the guest writes when it is up.
const BOOTED: u8 = 123;

pub struct BootTimer {
    started: Instant,
    cpu_time_at_start: Duration,
}

impl BootTimer {
    pub fn start() -> Self {
        Self { started: Instant::now(), cpu_time_at_start: cpu_time() }
    }
}

impl MmioDevice for BootTimer {
    fn read(&self, _offset: u64, _data: &mut [u8]) {}

    fn write(&self, offset: u64, data: &[u8]) {
        if offset == 0 && data == [BOOTED] {
            let (wall, cpu) = (self.started.elapsed(), cpu_time() - self.cpu_time_at_start);
            log::info!(
                "Guest-boot-time = {:>6} us {} ms, {:>6} CPU us {} CPU ms",
                wall.as_micros(),
                wall.as_millis(),
                cpu.as_micros(),
                cpu.as_millis(),
            );
        }
    }
}

/// The processor time of all the process's threads.
fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: The kernel writes one `timespec`, which is the local.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
