//! `hushfire measure` against `measure.py`, which is built on the `sev-snp-measure` package.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use hushfire_images::{MONITOR, VERIFIER};
use hushfire_vmm::confidential::LaunchInputs;
use hushfire_vmm::config::VmConfig;
use serde_json::json;
use zerocopy::IntoBytes;

use crate::common::succeeds;
use crate::harness::{Directory, skip};
use crate::within;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn measure_agrees_with_sev_snp_measure() {
    let python = hushfire_host::cache_directory().unwrap().join("python-tools/bin/python");
    let linux = Path::new(ROOT).join("kernels/out/bzImage");
    let has_package = Command::new(&python).args(["-c", "import sevsnpmeasure"]).output();
    if !has_package.is_ok_and(|it| it.status.success()) || !linux.exists() {
        return skip("`cargo xtask test` has not installed sev-snp-measure and built Linux");
    }
    let two_pages = [VERIFIER, &[0x90; 4096]].concat();
    let directory = Directory::new().with("monitor", MONITOR).with("initrd", "an initrd");
    let directory = directory.with("one page", VERIFIER).with("two pages", &two_pages[..5000]);
    let monitor = directory.path("monitor");

    let mut digests = HashSet::new();
    // The verifier maps at least 4 GiB, and for Linux all RAM, which skips the fourth GiB.
    for (kernel, verifier, vcpu_count, mem_size_mib, mapped_gib) in [
        (&monitor, "one page", 1, 32, 4),
        (&monitor, "one page", 2, 32, 4),
        (&monitor, "two pages", 3, 16384, 4),
        (&linux, "one page", 1, 128, 4),
        (&linux, "one page", 1, 129, 4),
        (&linux, "two pages", 2, 3072, 4),
        (&linux, "one page", 4, 3073, 5),
        (&linux, "one page", 7, 8192, 9),
        (&linux, "one page", 32, 255 << 10, 256),
    ] {
        for simulate in [false, true] {
            let verifier = directory.path(verifier);
            let config = json!({
                "boot-source": {"kernel_image_path": kernel, "initrd_path": directory.path("initrd")},
                "machine-config": {"vcpu_count": vcpu_count, "mem_size_mib": mem_size_mib},
                "sev-config": {"snp": true, "simulate": simulate, "firmware_path": verifier},
            });
            fs::write(directory.path("vm.json"), config.to_string()).unwrap();
            let ours = succeeds(&mut within(&directory, "measure vm.json"));

            // The manifest is Hushfire's own format. Every boot has the verifier check it.
            let inputs =
                LaunchInputs::read(&VmConfig::from_file(&directory.path("vm.json")).unwrap());
            let manifest = directory.path("manifest");
            fs::write(&manifest, inputs.unwrap().plan().unwrap().manifest().as_bytes()).unwrap();
            // A monitor has one more vCPU, for maintenance.
            let measured_vcpus = vcpu_count + u32::from(*kernel == monitor);
            let numbers = [measured_vcpus, mapped_gib, hushfire_sev::c_bit(simulate).into()];
            let theirs = succeeds(
                Command::new(&python)
                    .arg(Path::new(ROOT).join("tests/attestation/measure.py"))
                    .args([verifier, manifest])
                    .args(numbers.map(|number: u32| number.to_string())),
            );
            assert_eq!(ours, theirs, "{config}");
            assert!(digests.insert(ours), "another launch has the digest of {config}");
        }
    }
}
