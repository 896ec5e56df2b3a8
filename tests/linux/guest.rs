//! A Linux guest that runs a shell script.

use std::fs;
use std::io::{BufRead, BufReader, Cursor, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use cpio::NewcBuilder;
use serde_json::{Value, json};

use crate::harness::{Directory, Ended, Firecracker, PATIENCE, eventually};

pub const BOOT_ARGS: &str = "console=ttyS0 quiet reboot=k panic=-1 i8042.noaux i8042.dumbkbd";

/// Skips the rest of a test, and says so, where Linux cannot boot.
macro_rules! require_linux {
    () => {
        $crate::harness::require_kvm!();
        if !$crate::guest::has_hardware_virtualisation() {
            return $crate::harness::skip("Linux cannot boot on a software KVM; it can in the lab");
        }
    };
}
pub(crate) use require_linux;

pub fn has_hardware_virtualisation() -> bool {
    let processor = fs::read_to_string("/proc/cpuinfo").unwrap();
    processor.split_whitespace().any(|flag| flag == "svm" || flag == "vmx")
}

/// A file that `cargo xtask kernel` built. It is in the cache, and must not be written.
pub fn part(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("kernels/out").join(name);
    assert!(path.exists(), "{path:?} is missing: run `cargo xtask kernel`");
    path
}

/// A VM that boots the initrd of [`with_script`].
pub fn config() -> Value {
    json!({
        "boot-source": {
            "kernel_image_path": part("vmlinux"),
            "initrd_path": "initrd",
            "boot_args": BOOT_ARGS,
        },
        "machine-config": {"vcpu_count": 1, "mem_size_mib": 128},
    })
}

/// The same under SEV-SNP, with 4 MiB of bounce buffers: sharing each page is an exit.
pub fn confidential_config() -> Value {
    let mut config = config();
    config["boot-source"]["boot_args"] = json!(format!("{BOOT_ARGS} swiotlb=2048"));
    config["sev-config"] =
        json!({"snp": true, "simulate": crate::common::platform::is_simulated()});
    config
}

/// A directory whose `initrd` runs `script` with `sh -e`, and then ends the VM.
pub fn with_script(script: &str) -> Directory {
    with_files(script, [])
}

/// The same, with more files in the guest's root directory. Each may be a program.
pub fn with_files(script: &str, files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Directory {
    Directory::new().with("initrd", initrd(script, files))
}

pub fn initrd(script: &str, files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Vec<u8> {
    // Linux unpacks one archive after another.
    let initramfs = fs::read(part("initramfs.cpio")).unwrap();
    let entries = files.into_iter().chain([("script".to_owned(), script.into())]);
    let entries = entries.map(|(name, bytes)| {
        (NewcBuilder::new(&name).mode(libc::S_IFREG | 0o700), Cursor::new(bytes))
    });
    cpio::write_cpio(entries, initramfs).unwrap()
}

/// Connects to a guest's vsock port.
pub fn dial(socket: &Path, port: u32) -> BufReader<UnixStream> {
    // On a busy machine, the guest can miss the two seconds that it has to answer.
    eventually("the guest to accept", || {
        let mut stream = BufReader::new(UnixStream::connect(socket).unwrap());
        stream.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
        stream.get_mut().write_all(format!("CONNECT {port}\n").as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_line(&mut answer).unwrap();
        answer.starts_with("OK 10737418").then_some(stream)
    })
}

impl Firecracker {
    /// What the console and the log have said so far.
    pub fn output(&self) -> String {
        text(&fs::read(self.directory.path("stdout")).unwrap())
    }

    #[track_caller]
    pub fn await_output(&mut self, expected: &str) {
        eventually(&format!("{expected:?} on the console"), || {
            (self.output().contains(expected) || self.child.try_wait().unwrap().is_some())
                .then_some(())
        });
        assert!(self.output().contains(expected), "no {expected:?} in:\n{}", self.output());
    }

    pub fn type_in(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }
}

impl Ended {
    /// The console of a guest whose script succeeded.
    #[track_caller]
    pub fn console(&self) -> String {
        let console = text(self.output());
        assert!(console.contains("init: exit status 0\n"), "the guest failed:\n{console}");
        console
    }
}

fn text(console: &[u8]) -> String {
    String::from_utf8_lossy(console).replace('\r', "")
}
