//! What is counted, under Firecracker's names where it has them.

use std::io::{self, Write};
use std::time::Instant;

use hushfire_virtio::Tally;

use super::line::write_group;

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
    deprecated_api { DeprecatedRequests: deprecated_http_api_calls }
    get_api_requests {
        GetInstanceInfo: instance_info_count,
        GetMachineConfig: machine_cfg_count,
        GetMmds: mmds_count,
        GetVersion: vmm_version_count,
    }
    i8042 { KeyboardResets: reset_count }
    latencies_us {
        FullSnapshot: full_create_snapshot, DiffSnapshot: diff_create_snapshot,
        LoadSnapshot: load_snapshot, Pause: pause_vm, Resume: resume_vm,
    }
    logger { MissedLogLines: missed_log_count, MissedMetrics: missed_metrics_count }
    monitor {
        WorkerWakes: worker_wakes, WorkerCpuTime: worker_cpu_us,
        MaintenanceCpuTime: maintenance_cpu_us, ReclaimedBytes: reclaimed_bytes,
    }
    patch_api_requests {
        PatchMachineConfig: machine_cfg_count, PatchMachineConfigFails: machine_cfg_fails,
        PatchDrive: drive_count, PatchDriveFails: drive_fails,
        PatchMmds: mmds_count, PatchMmdsFails: mmds_fails,
        PatchNetwork: network_count, PatchNetworkFails: network_fails,
    }
    put_api_requests {
        PutActions: actions_count, PutActionsFails: actions_fails,
        PutBootSource: boot_source_count, PutBootSourceFails: boot_source_fails,
        PutDrive: drive_count, PutDriveFails: drive_fails,
        PutLogger: logger_count, PutLoggerFails: logger_fails,
        PutMachineConfig: machine_cfg_count, PutMachineConfigFails: machine_cfg_fails,
        PutMetrics: metrics_count, PutMetricsFails: metrics_fails,
        PutMmds: mmds_count, PutMmdsFails: mmds_fails,
        PutNetwork: network_count, PutNetworkFails: network_fails,
        PutVsock: vsock_count, PutVsockFails: vsock_fails,
    }
    seccomp { SeccompFaults: num_faults }
    signals {
        Sigbus: sigbus, Sighup: sighup, Sigill: sigill, Sigpipe: sigpipe,
        Sigsegv: sigsegv, Sigxcpu: sigxcpu, Sigxfsz: sigxfsz,
    }
    snp {
        SnpExits: exits, PagesValidated: pages_validated,
        PageStateChanges: page_state_changes, AmdSpCommands: amd_sp_commands,
    }
    uart { SerialReads: read_count, SerialWrites: write_count, SerialLosses: missed_write_count }
    vcpu {
        ExitIoIn: exit_io_in, ExitIoOut: exit_io_out,
        ExitMmioRead: exit_mmio_read, ExitMmioWrite: exit_mmio_write,
    }
    vmm { Panics: panic_count }
    workers {
        WorkerFloor: floor, WorkerCeiling: ceiling, BootedWorkers: booted, BusyWorkers: busy,
        QueuedRequests: queued,
    }
}

static VALUES: Tally<COUNT> = Tally::zero();

impl Counter {
    pub fn add(self, amount: u64) {
        VALUES.add(self as usize, amount);
    }

    /// For a number that is a level, and not a count.
    pub fn set(self, value: u64) {
        VALUES.set(self as usize, value);
    }

    /// Does `work`, and records how many microseconds it took if it succeeds.
    pub fn time<T, E>(self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let started = Instant::now();
        work().inspect(|_| self.set(started.elapsed().as_micros() as u64))
    }
}

/// The counts since the last line that was written.
pub struct Counts([u64; COUNT]);

impl Counts {
    pub fn read() -> Self {
        Self(VALUES.read())
    }

    /// Writes their part of a line. It does not allocate.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        GROUPS.iter().try_for_each(|(key, counters)| {
            write_group(out, key, counters.iter().map(|&(it, name)| (name, self.0[it as usize])))
        })
    }

    /// Leaves these out of the next line. Times and levels are not counts, and stay.
    pub fn retire(&mut self) {
        let staying =
            GROUPS.iter().filter(|it| matches!(it.0, "api_server" | "latencies_us" | "workers"));
        staying.flat_map(|(_, group)| *group).for_each(|&(it, _)| self.0[it as usize] = 0);
        VALUES.retire(&self.0);
    }
}
