//! `hushfire hash`, and what `measure` makes of its files.

use std::fs;
use std::process::Command;

use hushfire_images::MONITOR;
use serde_json::{Value, json};

use crate::common::{fails, succeeds};
use crate::harness::Directory;
use crate::within;

fn files(sev_config: Value) -> Directory {
    let config = json!({
        "boot-source": {"kernel_image_path": "kernel", "initrd_path": "initrd.img"},
        "sev-config": sev_config,
    });
    Directory::new()
        .with("kernel", MONITOR)
        .with("initrd.img", "1")
        .with("vm.json", config.to_string())
}

fn hashed_in(kernel: &str, initrd: &str) -> Directory {
    files(json!({"snp": true, "kernel_hash_path": kernel, "initrd_hash_path": initrd}))
}

#[test]
fn a_hash_file_holds_what_sha256sum_prints() {
    let directory = files(Value::Null);
    let written = succeeds(&mut within(&directory, "hash kernel initrd.img"));
    assert_eq!(written, "kernel.sha256\ninitrd.img.sha256\n");
    for name in ["kernel", "initrd.img"] {
        let expected = succeeds(Command::new("sha256sum").arg(directory.path(name)));
        let found = fs::read_to_string(directory.path(&format!("{name}.sha256"))).unwrap();
        assert_eq!(found, format!("{}\n", &expected[..64]));
    }
}

#[test]
fn hash_files_do_not_change_the_digest_and_a_stale_one_is_named() {
    let measure = |directory| within(directory, "measure vm.json");
    let (without, directory) = (files(json!({"snp": true})), hashed_in("k", "i").with("i", ""));
    assert_eq!(succeeds(&mut within(&directory, "hash --config vm.json")), "k\ni\n");
    let digest = succeeds(&mut measure(&directory));
    assert_eq!(digest, succeeds(&mut measure(&without)));

    fs::write(directory.path("initrd.img"), "2").unwrap();
    fails(&mut measure(&directory), 2, &["the initrd does not match its hash", "hushfire hash"]);
    succeeds(&mut within(&directory, "hash --config vm.json"));
    assert_ne!(succeeds(&mut measure(&directory)), digest);
}

#[test]
fn a_mistake_changes_no_file() {
    for (directory, arguments, cause) in [
        (hashed_in("k", "initrd.img"), "--config vm.json", "is not replaced"),
        (hashed_in("kernel", "i"), "--config vm.json", "is not replaced"),
        (hashed_in("k", "."), "--config vm.json", "not a regular file"),
        (hashed_in("k", "k"), "--config vm.json", "the same file"),
        (hashed_in("no/k", "i"), "--config vm.json", "cannot write \"no/k\""),
        (files(json!({"snp": true})), "--config vm.json", "neither `kernel_hash_path`"),
        (files(Value::Null), "kernel missing", "\"missing\""),
        (files(Value::Null), "kernel --config vm.json", "cannot be used with"),
        (files(Value::Null), "", "required"),
    ] {
        fails(&mut within(&directory, &format!("hash {arguments}")), 2, &[cause]);
        assert_eq!(fs::read_dir(directory.path("")).unwrap().count(), 3);
        assert_eq!(fs::read(directory.path("kernel")).unwrap(), MONITOR);
        assert_eq!(fs::read(directory.path("initrd.img")).unwrap(), b"1");
    }
}
