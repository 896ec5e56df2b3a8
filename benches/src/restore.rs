//! From the request that loads a snapshot to the restored guest's first console byte.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::api_process::Process;
use crate::firecracker::{GREETING, PlainVm, guest, peer_name};
use crate::report::{Row, Unit};
use crate::sample::{Schedule, timed};

const MEMORY_MIB: u32 = 256;
const CODE: [u8; 9] = [
    0x66, 0xBA, 0xF8, 0x03, // mov dx, 0x3F8
    0xB0, GREETING, // mov al, GREETING
    0xEE,     // out dx, al
    0xEB, 0xFD, // jmp to the out
];

pub fn snapshot_restore() -> Result<Row> {
    let stock = PlainVm::stock(MEMORY_MIB)?;
    let ours = Snapshot::new(&PlainVm::ours(MEMORY_MIB)?)?;
    let peer = stock.as_ref().map(Snapshot::new).transpose()?;
    let summaries = Schedule { turns: 100, samples: 1 }
        .run(|| ours.time_to_restore(), peer.as_ref().map(|peer| || peer.time_to_restore()))?;
    Ok(Row { unit: Unit::Milliseconds, ..Row::timing(summaries, peer_name(&stock)) })
}

/// A program, and its own snapshot of a guest that has a drive and writes to its console for ever.
struct Snapshot {
    program: PathBuf,
    files: TempDir,
}

impl Snapshot {
    fn new(vm: &PlainVm) -> Result<Self> {
        let snapshot = Self { program: vm.program.clone(), files: tempfile::tempdir()? };
        fs::write(snapshot.files.path().join("kernel"), guest(&CODE))?;
        let mut process = snapshot.spawn(Stdio::null())?;
        let drive = json!({"drive_id": "a", "path_on_host": "kernel", "is_root_device": false});
        for (method, route, body) in [
            ("PUT", "/boot-source", json!({"kernel_image_path": "kernel"})),
            ("PUT", "/machine-config", json!({"vcpu_count": 1, "mem_size_mib": MEMORY_MIB})),
            ("PUT", "/drives/a", drive),
            ("PUT", "/actions", json!({"action_type": "InstanceStart"})),
            ("PATCH", "/vm", json!({"state": "Paused"})),
            ("PUT", "/snapshot/create", json!({"snapshot_path": "s", "mem_file_path": "m"})),
        ] {
            process.ask(method, route, &body)?;
        }
        Ok(snapshot)
    }

    fn time_to_restore(&self) -> Result<Duration> {
        let backend = json!({"backend_type": "File", "backend_path": "m"});
        let body = json!({"snapshot_path": "s", "mem_backend": backend, "resume_vm": true});
        let (mut process, mut said) = (self.spawn(Stdio::piped())?, Vec::new());
        let (_, time) = timed(|| {
            process.ask("PUT", "/snapshot/load", &body)?;
            let console = process.child.stdout.as_mut().expect("it is piped");
            Ok(BufReader::new(console).read_until(GREETING, &mut said)?)
        })?;
        ensure!(said.ends_with(&[GREETING]), "{:?} did not restore its guest", self.program);
        Ok(time)
    }

    fn spawn(&self, console: Stdio) -> Result<Process> {
        Process::spawn(&self.program, (self.files.path(), "api.sock"), console)
    }
}
