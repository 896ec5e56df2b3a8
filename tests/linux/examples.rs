//! The examples in `configs/`, as a user runs them from the repository's root.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::guest::{self, require_linux};
use crate::harness::{Directory, Firecracker};

fn repository() -> Directory {
    let directory = Directory::new();
    for name in ["configs", "kernels"] {
        symlink(Path::new(env!("CARGO_MANIFEST_DIR")).join(name), directory.path(name)).unwrap();
    }
    directory
}

fn run(example: &str) -> Firecracker {
    repository().spawn(&["--no-api", "--config-file", example])
}

#[test]
fn linux_gives_a_shell() {
    require_linux!();
    let mut vmm = run("configs/linux.json");
    vmm.await_output("/ # ");
    vmm.type_in("echo $((6 * 7)) on $(nproc); exit\n");
    let console = vmm.wait().console();
    assert!(console.contains("42 on 2\n"), "{console}");
}

#[test]
fn linux_bzimage_runs_a_command() {
    require_linux!();
    let console = run("configs/linux-bzimage.json").wait().console();
    assert!(console.contains("Linux 6.12."), "{console}");
}

#[test]
fn linux_drive_has_its_root_on_a_drive() {
    require_linux!();
    let console = run("configs/linux-drive.json").wait().console();
    assert!(console.contains("/dev/root / ext4 ro"), "{console}");
}

#[test]
fn linux_snp_says_that_snp_is_active() {
    require_linux!();
    let console = run("configs/linux-snp.json").wait().console();
    assert!(console.contains("AMD SEV SEV-ES SEV-SNP\n"), "{console}");
}

#[test]
fn linux_verity_boots_from_its_root_drive_unless_the_host_changes_it() {
    require_linux!();
    let hash = fs::read_to_string(guest::part("rootfs.roothash")).unwrap();
    let example = include_str!("../../configs/linux-verity.json").replace("ROOT_HASH", &hash);
    let mut config = serde_json::from_str(&example).unwrap();
    let console = repository().boot(&config).console();
    assert!(console.contains("root\n/dev/root / ext4 ro"), "{console}");

    let mut drive = fs::read(guest::part("rootfs.ext4")).unwrap();
    let in_init = memchr::memmem::find(&drive, b"# Runs /script").unwrap();
    drive[in_init + 2] = b'r';
    config["drives"][0]["path_on_host"] = "changed".into();
    let ended = repository().with("changed", drive).boot(&config);
    let console = String::from_utf8_lossy(ended.output());
    assert!(console.contains("is corrupted") && !console.contains("init: exit"), "{console}");
}
