//! Snapshots in jails, with seccomp on.

use std::fs;
use std::os::unix::fs::chown;
use std::path::Path;

use serde_json::json;

use crate::harness::{require_kvm, skip};
use crate::jail::{GID, UID, with_base};
use crate::{fault_handler, guests};

#[test]
fn a_snapshot_moves_from_one_jail_to_another() {
    require_kvm!();
    with_base(|base| {
        let [a, b] = [("a", ""), ("b", "--resource-limit fsize=16777216")]
            .map(|(id, flags)| base.start(id, &mut base.jailer(id, flags)));
        let (name, mut client) = (Path::new("/s"), a.connect());
        fs::write(a.root.join("kernel"), guests::elf(&[guests::halt()])).unwrap();
        let machine = json!({"vcpu_count": 1, "mem_size_mib": 18, "track_dirty_pages": true});
        let source = json!({"kernel_image_path": "kernel"});
        client.start(&json!({"boot-source": source, "machine-config": machine})).assert_done();
        client.set_state("Paused");
        client.snapshot("Full", name).assert_done();
        client.snapshot("Diff", name).assert_done();

        if let Some(why) = fault_handler::obstacle() {
            return skip(&why);
        }
        fs::hard_link(a.root.join("s"), b.root.join("s")).unwrap();
        fault_handler::spawn(&b.root.join("sock"), &a.root.join("s.mem"));
        chown(b.root.join("sock"), Some(UID), Some(GID)).unwrap();
        let (mut client, backend) =
            (b.connect(), json!({"backend_type": "Uffd", "backend_path": "sock"}));
        client.restore(name, json!({"mem_backend": backend})).assert_done();
        client.set_state("Paused");
        client.snapshot("Full", name).assert_fault("the limit on a file's size");
    });
}
