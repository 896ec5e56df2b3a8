//! The table in `docs/porting.md`.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::guests;
use crate::harness::{Directory, Ended, require_kvm};

/// Runs a VM as SEVeriFast's scripts do, after one change to its configuration.
fn run(kernel: &[u8], section: &str, field: &str, value: Value) -> Ended {
    let mut config = json!({
        "boot-source": {"kernel_image_path": "kernel", "initrd_path": "initrd"},
        "drives": [],
        "machine-config": {"vcpu_count": 1, "mem_size_mib": 20, "smt": false},
        "sev-config": {
            "snp": true, "simulate": true, "policy": 0x30000, "firmware_path": "verifier",
            "kernel_hash_path": "kernel.hash", "initrd_hash_path": "initrd.hash",
        },
        "balloon": null, "network-interfaces": [], "vsock": null,
        "logger": null, "metrics": null, "mmds-config": null,
    });
    match field {
        "" => config[section] = value,
        _ => config[section][field] = value,
    }
    let directory = (Directory::new().with("vm.json", config.to_string()))
        .with("kernel", kernel)
        .with("kernel.hash", Sha256::digest(kernel))
        .with("initrd", "an initrd")
        .with("initrd.hash", Sha256::digest("an initrd"))
        .with("verifier", hushfire_images::VERIFIER)
        .with("snp-fw.bin", [0; 13 << 10]);
    let flags = "--no-api --config-file vm.json --level Info --boot-timer --no-seccomp";
    directory.spawn(&flags.split(' ').collect::<Vec<_>>()).wait()
}

#[test]
fn its_other_settings_fail_with_their_replacement() {
    require_kvm!();
    let kernel = guests::bz_image("6.12", &[guests::triple_fault()]);
    for (section, field, value, replacement) in [
        ("machine-config", "hugepages", json!(true), r#"`"huge_pages": "Transparent"`"#),
        ("sev-config", "session_path", json!("launch_blob.bin"), "`hushfire broker`"),
        ("sev-config", "dh_cert", json!("godh.cert"), "`hushfire broker`"),
        ("sev-config", "policy", json!(5), "leave `policy` out, or make it 196608 (0x30000)"),
        ("sev-config", "policy", json!(0xb0000), "allows debugging"),
        ("sev-config", "snp", json!(false), "`snp` is false: make it true"),
        ("sev-config", "firmware_path", json!("snp-fw.bin"), "Without `firmware_path`"),
    ] {
        run(&kernel, section, field, value).assert_failed(1, replacement);
    }
}
