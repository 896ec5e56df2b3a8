//! One boot of Linux, timed by when each line of the VMM's output arrives.

use std::fs;
use std::io::{self, BufRead, BufReader, PipeReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::{entry, our_program};

pub const MEMORY_MIB: u32 = 256;
/// The bounce buffers are as few as SEVeriFast's.
pub const ARGUMENTS: &str = "console=ttyS0 quiet reboot=k panic=-1 pci=off i8042.noaux \
    i8042.dumbkbd swiotlb=512 -- sh -c \"echo init runs; sleep 9999\"";

#[derive(Clone, Copy)]
pub enum Milestone {
    PreEncryptionStart,
    PreEncryptionDone,
    /// Only a [`Boot::to_entry`] tells of it.
    KernelEntry,
    Init,
}

impl Milestone {
    fn words(self) -> &'static str {
        match self {
            Self::PreEncryptionStart => "Pre-encryption start",
            Self::PreEncryptionDone => "Pre-encryption done",
            Self::KernelEntry => entry::LAST_WORDS,
            Self::Init => "init runs",
        }
    }
}

/// A file that `cargo xtask kernel` built.
pub fn part(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../kernels/out").join(name)
}

pub fn is_simulated() -> bool {
    !hushfire_host::has_snp()
}

/// A VMM and its configuration. Hashes are made ahead of time.
pub struct Boot {
    program: PathBuf,
    files: TempDir,
}

impl Boot {
    pub fn plain(program: PathBuf, kernel: &Path, initrd: &Path) -> Result<Self> {
        Self::new(program, &fs::read(kernel)?, initrd, 1, None)
    }

    pub fn confidential(kernel: &Path, initrd: &Path, vcpus: u8) -> Result<Self> {
        Self::verified(&fs::read(kernel)?, initrd, vcpus)
    }

    /// The same, but the kernel's first instruction ends the VM.
    pub fn to_entry(kernel: &Path, initrd: &Path, vcpus: u8) -> Result<Self> {
        Self::verified(&entry::terminating(fs::read(kernel)?)?, initrd, vcpus)
    }

    fn verified(kernel: &[u8], initrd: &Path, vcpus: u8) -> Result<Self> {
        let sev = json!({
            "snp": true,
            "simulate": is_simulated(),
            "kernel_hash_path": "kernel.hash",
            "initrd_hash_path": "initrd.hash",
        });
        Self::new(our_program()?, kernel, initrd, vcpus, Some(sev))
    }

    fn new(
        program: PathBuf,
        kernel: &[u8],
        initrd: &Path,
        vcpus: u8,
        sev: Option<Value>,
    ) -> Result<Self> {
        // Copies, since the lab is slow to read the host's files.
        let files = tempfile::tempdir()?;
        for (name, bytes) in [("kernel", kernel), ("initrd", &fs::read(initrd)?)] {
            fs::write(files.path().join(name), bytes)?;
            fs::write(files.path().join(name).with_extension("hash"), Sha256::digest(bytes))?;
        }
        let copy = files.path().join("firecracker");
        fs::copy(&program, &copy).with_context(|| format!("cannot copy {program:?}"))?;
        let mut config = json!({
            "boot-source":
                {"kernel_image_path": "kernel", "initrd_path": "initrd", "boot_args": ARGUMENTS},
            "drives": [],
            "machine-config": {"vcpu_count": vcpus, "mem_size_mib": MEMORY_MIB},
        });
        if let Some(sev) = sev {
            config["sev-config"] = sev;
        }
        fs::write(files.path().join("config.json"), config.to_string())?;
        Ok(Self { program: copy, files })
    }

    pub fn start(&self) -> Result<Running> {
        let mut command = Command::new(&self.program);
        command.args(["--no-api", "--config-file", "config.json"]).current_dir(&self.files);
        Running::start(command)
    }
}

/// A VMM's process, until this is dropped.
pub struct Running {
    child: Child,
    output: BufReader<PipeReader>,
    started: Instant,
}

impl Running {
    pub fn start(mut command: Command) -> Result<Self> {
        let (output, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let started = Instant::now();
        let child = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
        Ok(Self { child, output: BufReader::new(output), started })
    }

    /// From `exec`. Milestones have to be asked for in their order.
    pub fn time_to(&mut self, milestone: Milestone) -> Result<Duration> {
        self.time_to_words(milestone.words())
    }

    pub fn time_to_words(&mut self, words: &str) -> Result<Duration> {
        let mut said = Vec::new();
        loop {
            let start = said.len();
            let has_more = self.output.read_until(b'\n', &mut said)? > 0;
            ensure!(has_more, "the VMM never said `{words}`:\n{}", String::from_utf8_lossy(&said));
            if String::from_utf8_lossy(&said[start..]).contains(words) {
                return Ok(self.started.elapsed());
            }
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
