//! Our Firecracker or the stock one, with a plain guest that only says that it has started.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use hushfire_client::VmOptions;
use serde_json::json;
use tempfile::TempDir;

use crate::sample::timed;

/// What the guest writes to its console. No UTF-8 holds it, so none of Firecracker's logs do.
pub const GREETING: u8 = 0xFF;
const GREET: [u8; 7] = [
    0x66, 0xBA, 0xF8, 0x03, // mov dx, 0x3F8
    0xB0, GREETING, // mov al, GREETING
    0xEE,     // out dx, al
];
const RESET_ON_INPUT: [u8; 13] = [
    0x66, 0xBA, 0xFD, 0x03, // mov dx, the console's line status
    0xEC, // in al, dx
    0xA8, 0x01, // test al, data ready
    0x74, 0xFB, // jz to the in
    0xB0, 0xFE, // mov al, the keyboard controller's reset command
    0xE6, 0x64, // out 0x64, al
];
const HALT: [u8; 3] = [
    0xF4, // hlt
    0xEB, 0xFD, // jmp to the hlt
];
/// The fastest way in.
const FLAGS: [&str; 3] = ["--no-api", "--config-file", "config.json"];
const LOAD_ADDRESS: u64 = 16 << 20;

/// A `firecracker` program, ready to boot that guest.
pub struct PlainVm {
    pub program: PathBuf,
    memory_mib: u32,
    files: TempDir,
}

impl PlainVm {
    pub fn ours(memory_mib: u32) -> Result<Self> {
        Self::new(VmOptions::firecracker_beside_us()?, memory_mib)
    }

    /// With the program that `STOCK_FIRECRACKER` names, if any.
    pub fn stock(memory_mib: u32) -> Result<Option<Self>> {
        stock_program().map(|program| Self::new(program, memory_mib)).transpose()
    }

    fn new(program: PathBuf, memory_mib: u32) -> Result<Self> {
        let files = tempfile::tempdir()?;
        fs::write(files.path().join("kernel"), guest(&[&GREET[..], &HALT].concat()))?;
        let config = json!({
            "boot-source": { "kernel_image_path": "kernel" },
            "drives": [],
            "machine-config": { "vcpu_count": 1, "mem_size_mib": memory_mib },
        });
        fs::write(files.path().join("config.json"), config.to_string())?;
        Ok(Self { program, memory_mib, files })
    }

    pub fn time_to_first_instruction(&self) -> Result<Duration> {
        self.boot(self.command(), |_, time| Ok(time))
    }

    /// The same, from `exec` of the `jailer` beside the program, which needs root.
    pub fn time_through_jailer(&self) -> Result<Duration> {
        // Beside the program, so that each side copies within one file system.
        let base = tempfile::tempdir_in(self.program.parent().unwrap_or(&self.program))?;
        let root = base.path().join("firecracker/vm/root");
        fs::create_dir_all(&root)?;
        for name in ["kernel", "config.json"] {
            fs::copy(self.files.path().join(name), root.join(name))?;
        }
        let mut jailer = Command::new(self.program.with_file_name("jailer"));
        jailer.args(["--id", "vm", "--uid", "65534", "--gid", "65534", "--exec-file"]);
        jailer.arg(&self.program).arg("--chroot-base-dir").arg(base.path()).arg("--").args(FLAGS);
        self.boot(jailer, |_, time| Ok(time))
    }

    /// From telling a guest to reset until the process is reaped.
    pub fn time_to_exit(&self) -> Result<Duration> {
        self.boot(self.command(), |child, _| {
            // Until then, a VM's end also waits for grace periods that its creation began in KVM.
            thread::sleep(Duration::from_millis(50));
            let (status, time) = timed(|| {
                child.stdin.as_mut().expect("it is piped").write_all(b"x")?;
                Ok(child.wait()?)
            })?;
            ensure!(status.success(), "{:?} ended with {status}", self.program);
            Ok(time)
        })
    }

    /// The same VM, with a guest that resets the machine at its first byte of input.
    pub fn resetting(self) -> Result<Self> {
        fs::write(
            self.files.path().join("kernel"),
            guest(&[&GREET[..], &RESET_ON_INPUT, &HALT].concat()),
        )?;
        Ok(self)
    }

    /// The bytes that are resident once the guest has halted, its RAM aside.
    pub fn memory_overhead(&self) -> Result<usize> {
        let maps = self.boot(self.command(), |child, _| {
            Ok(fs::read_to_string(format!("/proc/{}/smaps", child.id()))?)
        })?;
        let values = |key| maps.lines().filter_map(move |line| line.strip_prefix(key));
        let bytes = |key| {
            let kibibytes =
                values(key).filter_map(|it| it.trim().strip_suffix(" kB")?.parse().ok());
            kibibytes.map(|kibibytes: usize| kibibytes << 10)
        };
        // Both programs map RAM without reserving it, in pieces of whole large pages.
        let unreserved =
            values("VmFlags:").map(|flags| flags.contains(" nr") && flags.contains(" wr"));
        let (mut ram, mut overhead) = (0, 0);
        for ((size, resident), unreserved) in bytes("Size:").zip(bytes("Rss:")).zip(unreserved) {
            if unreserved && size.is_multiple_of(2 << 20) {
                ram += size;
            } else {
                overhead += resident;
            }
        }
        ensure!(ram >> 20 == self.memory_mib as usize, "cannot tell the guest's RAM from the rest");
        Ok(overhead)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(FLAGS).current_dir(&self.files);
        command
    }

    /// Looks at the process once its guest has started.
    fn boot<T>(
        &self,
        mut command: Command,
        look: impl FnOnce(&mut Child, Duration) -> Result<T>,
    ) -> Result<T> {
        let program = self.program.display();
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut said = Vec::new();
        let (mut child, time) = timed(|| {
            let mut child = command.spawn().with_context(|| format!("cannot start {program}"))?;
            let console = child.stdout.as_mut().expect("it is piped");
            BufReader::new(console).read_until(GREETING, &mut said)?;
            Ok(child)
        })?;
        let seen = look(&mut child, time);
        child.kill()?;
        child.wait()?;
        let log = String::from_utf8_lossy(&said);
        ensure!(said.ends_with(&[GREETING]), "{program} did not start its guest: {log}");
        seen
    }
}

/// The name of a row's peer.
pub fn peer_name<T>(stock: &Option<T>) -> &'static str {
    match stock {
        Some(_) => "stock Firecracker",
        None => "no peer: STOCK_FIRECRACKER is not set",
    }
}

/// The program that `STOCK_FIRECRACKER` names, if any.
pub fn stock_program() -> Option<PathBuf> {
    env::var_os("STOCK_FIRECRACKER").filter(|it| !it.is_empty()).map(PathBuf::from)
}

/// An ELF executable for x86-64 whose one segment is `code`.
pub fn guest(code: &[u8]) -> Vec<u8> {
    const HEADER_SIZE: u64 = 64;
    const SEGMENT_HEADER_SIZE: u64 = 56;
    let code_size = code.len() as u64;
    let fields = [
        (libc::ET_EXEC.into(), 2),
        (libc::EM_X86_64.into(), 2),
        (libc::EV_CURRENT.into(), 4),
        (LOAD_ADDRESS, 8),        // e_entry
        (HEADER_SIZE, 8),         // e_phoff
        (0, 8),                   // e_shoff
        (0, 4),                   // e_flags
        (HEADER_SIZE, 2),         // e_ehsize
        (SEGMENT_HEADER_SIZE, 2), // e_phentsize
        (1, 2),                   // e_phnum
        (0, 6),                   // no sections
        (libc::PT_LOAD.into(), 4),
        ((libc::PF_R | libc::PF_X).into(), 4),
        (HEADER_SIZE + SEGMENT_HEADER_SIZE, 8), // p_offset
        (LOAD_ADDRESS, 8),                      // p_vaddr
        (LOAD_ADDRESS, 8),                      // p_paddr
        (code_size, 8),                         // p_filesz
        (code_size, 8),                         // p_memsz
        (1, 8),                                 // p_align
    ];
    // 64 bits, little-endian, version 1.
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    for (value, size) in fields {
        file.extend(&u64::to_le_bytes(value)[..size]);
    }
    file.extend(code);
    file
}
