//! Snapshots that cannot be written, or must not be loaded.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::harness::{Directory, require_kvm, skip};
use crate::snapshots::Vm;

#[test]
fn a_damaged_or_foreign_snapshot_is_refused_and_a_good_one_may_follow() {
    require_kvm!();
    let (files, mut original) = (Directory::new(), Vm::paused(false));
    let [good, other, bad] = ["good", "other", "bad"].map(|name| files.path(name));
    original.client.snapshot("Full", &good).assert_done();
    original.client.snapshot("Full", &other).assert_done();
    let state = fs::read(&good).unwrap();
    let changed = |at: usize| [&state[..at], &[state[at] ^ 2], &state[at + 1..]].concat();
    let stock = [&[0][..], &0x0710_1984_8664_0000u64.to_le_bytes(), &[9; 99]].concat();

    let mut vm = Vm::empty();
    fs::hard_link(files.path("good.mem"), files.path("bad.mem")).unwrap();
    for (contents, cause) in [
        (vec![], "cut short"),
        (state[..20].to_vec(), "cut short"),
        (state[..state.len() - 1].to_vec(), "cut short"),
        (changed(state.len() / 2), "checksum"),
        (b"{}".to_vec(), "not a snapshot's state file"),
        (stock, "it is Firecracker's"),
        (fs::read(&other).unwrap(), "belongs to another snapshot"),
        (changed(8), "its version is v3.0.0, and this release loads only v1.0.0"),
    ] {
        fs::write(&bad, contents).unwrap();
        vm.client.restore(&bad, json!({})).assert_fault(cause);
    }
    let run = |arguments: &[&str]| Directory::new().spawn(arguments).wait();
    assert_eq!(run(&["--snapshot-version"]).output(), b"v1.0.0\n");
    assert_eq!(run(&["--describe-snapshot", good.to_str().unwrap()]).output(), b"v1.0.0\n");
    assert_eq!(run(&["--describe-snapshot", bad.to_str().unwrap()]).output(), b"v3.0.0\n");
    run(&["--describe-snapshot", "stdout"]).assert_failed(1, "cut short");

    fs::write(files.path("other.mem"), [0; 4096]).unwrap();
    vm.client.restore(&other, json!({})).assert_fault("cut short: it has 4096 bytes");
    for (changes, cause) in [
        (json!({"mem_backend": null}), "exactly one of"),
        (json!({"mem_file_path": "m"}), "exactly one of"),
        (json!({"huge_pages": "2M"}), "needs the `Uffd` back end"),
        (json!({"vsock_override": {"uds_path": "v"}}), "no vsock device"),
        (
            json!({"network_overrides": [{"iface_id": "x", "host_dev_name": "y"}]}),
            "interface \"x\"",
        ),
    ] {
        vm.client.restore(&good, changes).assert_fault(cause);
    }
    vm.client.snapshot("Full", &bad).assert_fault("before starting");
    vm.client.restore(&good, json!({})).assert_done();
    vm.client.restore(&good, json!({})).assert_fault("after starting");
    vm.client.snapshot("Full", &bad).assert_fault("must be paused");
    vm.swap(b'a', b'b');
    vm.client.snapshot("Full", &files.path("same.mem")).assert_fault("the same file");
    vm.client.snapshot("Full", &files.path("absent/s")).assert_fault("No such file");
    fs::create_dir(files.path("directory")).unwrap();
    vm.client.snapshot("Full", &files.path("directory")).assert_fault("not a regular file");

    let mut vm = Vm::empty();
    vm.client.put("/entropy", &json!({})).assert_done();
    vm.client.restore(&good, json!({})).assert_fault("is configured");
    vm.client.put("/sev-config", &json!({"snp": true, "simulate": true})).assert_done();
    vm.client.restore(&good, json!({})).assert_fault("configured as confidential");
}

#[test]
fn a_failed_create_spares_the_older_snapshot_and_the_record_of_dirty_pages() {
    require_kvm!();
    // SAFETY: The call takes no pointer. It moves only this thread and the processes it starts.
    if unsafe { libc::unshare(libc::CLONE_NEWNS) } != 0 {
        return skip(format!("cannot make a namespace: {}", std::io::Error::last_os_error()));
    }
    let files = Directory::new();
    let run = |line: &str| {
        let status = Command::new("sh").args(["-ec", line]).current_dir(files.path("")).status();
        assert!(status.unwrap().success(), "{line}");
    };
    run("mount --make-rprivate /; mkdir disk; mount -t tmpfs -o size=24m tmpfs disk");
    let (name, mut vm) = (files.path("disk/s"), Vm::paused(true));
    vm.client.snapshot("Full", &name).assert_done();
    vm.swap(b'a', b'b');
    for kind in ["Full", "Diff"] {
        vm.client.snapshot(kind, &name).assert_fault("No space left on device");
    }
    assert_eq!(fs::read_dir(files.path("disk")).unwrap().count(), 2);
    Vm::restored(&name, json!({})).swap(b'a', b'x');

    // A mount point cannot be replaced, so this stops between the two files, as a kill might.
    run("mount -o remount,size=48m disk; mount --bind disk/s.mem disk/s.mem");
    let old_len = fs::metadata(&name).unwrap().len();
    vm.client.snapshot("Full", &name).assert_fault("busy");
    assert!(fs::metadata(&name).unwrap().len() > old_len * 3 / 2);
    Vm::restored(&name, json!({})).swap(b'a', b'x');

    run("umount disk/s.mem");
    vm.client.snapshot("Diff", &name).assert_done();
    Vm::restored(&name, json!({})).swap(b'b', b'x');
    run("umount --lazy disk");
}
