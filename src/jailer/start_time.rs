//! How the jailer tells the VMM when it began, so that the VMM can report their time together.

use clap::Args;

use crate::sys;

/// The monotonic clock and this process's CPU clock, in microseconds.
#[derive(Clone, Copy)]
pub(crate) struct Clocks {
    wall: u64,
    cpu: u64,
}

impl Clocks {
    pub fn now() -> Self {
        let wall = sys::microseconds(libc::CLOCK_MONOTONIC);
        Self { wall, cpu: sys::microseconds(libc::CLOCK_PROCESS_CPUTIME_ID) }
    }
}

/// The VMM's flags for it.
#[derive(Args)]
pub struct StartTime {
    /// The monotonic clock when the jailer began
    #[arg(long, value_name = "MICROSECONDS")]
    start_time_us: Option<u64>,
    /// This process's CPU clock when the jailer began
    #[arg(long, value_name = "MICROSECONDS")]
    start_time_cpu_us: Option<u64>,
    /// The CPU time that the jailer used in another process
    #[arg(long, value_name = "MICROSECONDS", default_value_t = 0)]
    parent_cpu_time_us: u64,
}

impl StartTime {
    /// The flags for a VMM that is this process or, if `forks`, a descendant of it.
    pub(crate) fn flags(started: Clocks, forks: bool) -> impl Iterator<Item = String> {
        // A child's CPU clock starts again from zero.
        let (cpu, parent) =
            if forks { (0, Clocks::now().cpu - started.cpu) } else { (started.cpu, 0) };
        let flags = [
            ("--start-time-us", started.wall),
            ("--start-time-cpu-us", cpu),
            ("--parent-cpu-time-us", parent),
        ];
        flags.into_iter().flat_map(|(flag, value)| [flag.to_owned(), value.to_string()])
    }

    /// The wall and CPU microseconds since then. Each is 0 if its flag is absent.
    pub fn elapsed(&self) -> (u64, u64) {
        let now = Clocks::now();
        let cpu = now.cpu.saturating_add(self.parent_cpu_time_us);
        let since = |now: u64, start: Option<u64>| start.map_or(0, |it| now.saturating_sub(it));
        (since(now.wall, self.start_time_us), since(cpu, self.start_time_cpu_us))
    }
}
