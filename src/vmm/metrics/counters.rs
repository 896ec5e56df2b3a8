//! What is counted, under Firecracker's names.

use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

macro_rules! counters {
    ($($group:ident { $($variant:ident: $name:ident),+ $(,)? })+) => {
        /// A number in the metrics.
        #[derive(Clone, Copy)]
        pub enum Counter { $($($variant,)+)+ }

        const GROUPS: &[(&str, &[(Counter, &str)])] =
            &[$((stringify!($group), &[$((Counter::$variant, stringify!($name)),)+]),)+];
        const COUNT: usize = [$($(Counter::$variant,)+)+].len();
    };
}

counters! {
    api_server { StartupTime: process_startup_time_us, StartupCpuTime: process_startup_time_cpu_us }
    get_api_requests {
        GetInstanceInfo: instance_info_count,
        GetMachineConfig: machine_cfg_count,
        GetVersion: vmm_version_count,
    }
    i8042 { KeyboardResets: reset_count }
    logger { MissedLogLines: missed_log_count, MissedMetrics: missed_metrics_count }
    patch_api_requests {
        PatchMachineConfig: machine_cfg_count, PatchMachineConfigFails: machine_cfg_fails,
        PatchDrive: drive_count, PatchDriveFails: drive_fails,
        PatchNetwork: network_count, PatchNetworkFails: network_fails,
    }
    put_api_requests {
        PutActions: actions_count, PutActionsFails: actions_fails,
        PutBootSource: boot_source_count, PutBootSourceFails: boot_source_fails,
        PutDrive: drive_count, PutDriveFails: drive_fails,
        PutLogger: logger_count, PutLoggerFails: logger_fails,
        PutMachineConfig: machine_cfg_count, PutMachineConfigFails: machine_cfg_fails,
        PutMetrics: metrics_count, PutMetricsFails: metrics_fails,
        PutNetwork: network_count, PutNetworkFails: network_fails,
        PutVsock: vsock_count, PutVsockFails: vsock_fails,
    }
    seccomp { SeccompFaults: num_faults }
    signals {
        Sigbus: sigbus, Sighup: sighup, Sigill: sigill, Sigpipe: sigpipe,
        Sigsegv: sigsegv, Sigxcpu: sigxcpu, Sigxfsz: sigxfsz,
    }
    uart { SerialReads: read_count, SerialWrites: write_count, SerialLosses: missed_write_count }
    vcpu {
        ExitIoIn: exit_io_in, ExitIoOut: exit_io_out,
        ExitMmioRead: exit_mmio_read, ExitMmioWrite: exit_mmio_write,
    }
}

static VALUES: [AtomicU64; COUNT] = [const { AtomicU64::new(0) }; COUNT];

impl Counter {
    pub fn add(self, amount: u64) {
        VALUES[self as usize].fetch_add(amount, Relaxed);
    }
}

/// The counts since the last line that was written.
pub struct Counts([u64; COUNT]);

impl Counts {
    pub fn read() -> Self {
        Self(VALUES.each_ref().map(|value| value.load(Relaxed)))
    }

    /// Writes one line of JSON. It does not allocate.
    pub fn write(&self, out: &mut impl Write, timestamp_ms: u128) -> io::Result<()> {
        write!(out, "{{\"utc_timestamp_ms\":{timestamp_ms}")?;
        for (group, counters) in GROUPS {
            write!(out, ",\"{group}\":")?;
            for (index, &(counter, name)) in counters.iter().enumerate() {
                let separator = if index == 0 { '{' } else { ',' };
                write!(out, "{separator}\"{name}\":{}", self.0[counter as usize])?;
            }
            write!(out, "}}")?;
        }
        writeln!(out, "}}")
    }

    /// Leaves these out of the next line. The two times are not counts, and stay.
    pub fn retire(&mut self) {
        self.0[Counter::StartupTime as usize] = 0;
        self.0[Counter::StartupCpuTime as usize] = 0;
        for (value, &reported) in VALUES.iter().zip(&self.0) {
            value.fetch_sub(reported, Relaxed);
        }
    }
}
