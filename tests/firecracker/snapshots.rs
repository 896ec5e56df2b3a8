//! Snapshots of guests of a few instructions.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{Client, Directory, Firecracker, eventually, require_kvm, skip};
use crate::{fault_handler, guests};

const GENERATION_ID: usize = 0xd_fff0;

/// A VM whose guest is [`guests::remember`], unless it was given another.
pub struct Vm {
    pub vmm: Firecracker,
    pub client: Client,
}

impl Vm {
    pub fn empty() -> Self {
        let vmm = Directory::new().spawn(&["--level", "Off"]);
        Self { client: vmm.connect(), vmm }
    }

    pub fn boot(code: &[u8], track_dirty_pages: bool) -> Self {
        let mut vm = Self::empty();
        fs::write(vm.vmm.directory.path("kernel"), guests::elf(&[code])).unwrap();
        let machine =
            json!({"vcpu_count": 2, "mem_size_mib": 18, "track_dirty_pages": track_dirty_pages});
        let source = json!({"kernel_image_path": "kernel"});
        vm.client.start(&json!({"boot-source": source, "machine-config": machine})).assert_done();
        vm
    }

    /// A paused VM whose guest remembers `a`.
    pub fn paused(track_dirty_pages: bool) -> Self {
        let mut vm = Self::boot(guests::remember(), track_dirty_pages);
        vm.tell(b'a');
        vm.client.set_state("Paused");
        vm
    }

    #[track_caller]
    pub fn restored(name: &Path, changes: Value) -> Self {
        let mut vm = Self::empty();
        vm.client.restore(name, changes).assert_done();
        vm
    }

    /// Checks that the guest remembers `old`, has it remember `new`, and pauses it.
    #[track_caller]
    pub fn swap(&mut self, old: u8, new: u8) {
        self.client.set_state("Resumed");
        assert_eq!(self.tell(new).as_bytes(), [old; guests::REMEMBERED_PLACES]);
        self.client.set_state("Paused");
    }

    fn tell(&mut self, byte: u8) -> String {
        let start = self.console().len();
        self.vmm.child.stdin.as_mut().unwrap().write_all(&[byte]).unwrap();
        eventually("the guest's report", || {
            assert_eq!(self.vmm.child.try_wait().unwrap(), None);
            Some(String::from_utf8_lossy(self.console()[start..].strip_suffix(b"\n")?).into())
        })
    }

    fn console(&self) -> Vec<u8> {
        fs::read(self.vmm.directory.path("stdout")).unwrap()
    }
}

#[test]
fn copies_of_a_guest_go_on_from_its_snapshot_each_with_a_new_generation() {
    require_kvm!();
    let (files, mut original) = (Directory::new(), Vm::paused(false));
    let name = files.path("first");
    original.client.snapshot("Full", &name).assert_done();
    original.swap(b'a', b'b');

    let mut paused = Vm::restored(&name, json!({"resume_vm": false}));
    assert_eq!(paused.client.get("/")["state"], "Paused");
    assert_eq!(paused.client.get("/vm/config"), original.client.get("/vm/config"));
    paused.client.snapshot("Full", &files.path("second")).assert_done();
    paused.swap(b'a', b'c');
    let older_fields = json!({"mem_backend": null, "mem_file_path": files.path("second.mem")});
    let mut running = Vm::empty();
    let answer = running.client.restore(&files.path("second"), older_fields);
    assert!(answer.status == 204 && answer.head.contains("Deprecation: true"), "{}", answer.head);
    assert_eq!(running.client.get("/")["state"], "Running");
    running.swap(b'a', b'd');

    let [first, second] = ["first.mem", "second.mem"]
        .map(|name| fs::read(files.path(name)).unwrap()[GENERATION_ID..][..16].to_vec());
    assert!(first != second && first != [0; 16]);
}

#[test]
fn no_port_access_is_lost_or_repeated() {
    require_kvm!();
    let (files, mut vm, mut console) = (Directory::new(), Vm::boot(guests::count(), false), vec![]);
    for _ in 0..4 {
        eventually("the guest to count", || (vm.console().len() > 100).then_some(()));
        vm.client.set_state("Paused");
        vm.client.snapshot("Full", &files.path("s")).assert_done();
        console.extend(vm.console());
        vm = Vm::restored(&files.path("s"), json!({}));
    }
    assert!(console.windows(2).all(|pair| pair[1] == pair[0].wrapping_add(1)));
}

#[test]
fn a_diff_holds_what_changed_and_merges_into_its_base() {
    require_kvm!();
    let (files, mut vm) = (Directory::new(), Vm::paused(true));
    let [merged, full, layer] = ["merged", "full", "layer"].map(|name| files.path(name));
    // The first has the kernel, and so needs no base.
    vm.client.snapshot("Diff", &merged).assert_done();
    let mut from_base = Vm::restored(&merged, json!({"resume_vm": false}));
    vm.swap(b'a', b'b');
    vm.client.snapshot("Diff", &merged).assert_done();
    from_base.swap(b'a', b'x');

    let mut vm = Vm::restored(&merged, json!({"enable_diff_snapshots": true}));
    assert_eq!(vm.client.get("/machine-config")["track_dirty_pages"], true);
    vm.swap(b'b', b'c');
    vm.client.snapshot("Diff", &merged).assert_done();
    vm.client.snapshot("Full", &full).assert_done();
    let [merged, full_memory] = [merged, full.clone()].map(|name| {
        let mut memory = fs::read(name.with_extension("mem")).unwrap();
        let stamp = GENERATION_ID - 16..GENERATION_ID;
        memory[stamp].fill(0);
        memory
    });
    assert!(merged == full_memory);

    vm.swap(b'c', b'd');
    vm.client.snapshot("Diff", &layer).assert_done();
    let metadata = fs::metadata(layer.with_extension("mem")).unwrap();
    assert!(metadata.len() == 18 << 20 && metadata.blocks() * 512 < 1 << 20, "{metadata:?}");
    let base = json!({"mem_backend": null, "mem_file_path": full.with_extension("mem")});
    Vm::empty().client.restore(&layer, base.clone()).assert_fault("still to be merged");
    let mut overlaid = fs::read(full.with_extension("mem")).unwrap();
    let pages = fs::read(layer.with_extension("mem")).unwrap();
    for (old, new) in overlaid.chunks_mut(4096).zip(pages.chunks(4096)) {
        if new != [0; 4096] {
            old.copy_from_slice(new);
        }
    }
    fs::write(full.with_extension("mem"), overlaid).unwrap();
    Vm::restored(&layer, base).swap(b'd', b'e');
}

#[test]
fn a_handler_supplies_the_pages_that_the_guest_touches() {
    require_kvm!();
    if let Some(why) = fault_handler::obstacle() {
        return skip(&why);
    }
    let files = Directory::new();
    // Without tracking, a diff has every page.
    Vm::paused(false).client.snapshot("Diff", &files.path("s")).assert_done();
    let uffd = json!({"mem_backend": {"backend_type": "Uffd", "backend_path": files.path("sock")}});
    let mut vm = Vm::empty();
    vm.client.restore(&files.path("s"), uffd.clone()).assert_fault("page-fault handler");
    let handler = fault_handler::spawn(&files.path("sock"), &files.path("s.mem"));
    vm.client.restore(&files.path("s"), uffd).assert_done();
    vm.swap(b'a', b'b');
    drop(vm);
    assert!((3..100).contains(&handler.join().unwrap()));
}
