//! VMs under SEV-SNP, and the monitor's routes.

use hushfire_images::{MONITOR, VERIFIER};
use hushfire_protocol::trust::Evidence;
use hushfire_sev::Report;
use hushfire_vmm::confidential::LaunchInputs;
use hushfire_vmm::config::VmConfig;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::harness::{Directory, require_kvm, skip};
use crate::{guests, platform};

const SIMULATED_EXAMPLE: &str = include_str!("../../configs/monitor-simulated.json");
const HARDWARE_EXAMPLE: &str = include_str!("../../configs/monitor.json");

fn confidential() -> Value {
    json!({
        "boot-source": {"kernel_image_path": "monitor.bzImage"},
        "sev-config": {"snp": true, "simulate": platform::is_simulated()},
    })
}

fn with_monitor() -> Directory {
    Directory::new().with("monitor.bzImage", MONITOR)
}

fn sha256sum(bytes: &[u8]) -> String {
    format!("{}  file\n", hex::encode(Sha256::digest(bytes)))
}

#[test]
fn snp_is_refused_on_a_host_without_it() {
    require_kvm!();
    let Err(why) = hushfire_sev::probe(&kvm_ioctls::Kvm::new().unwrap()) else {
        return skip("this host has SEV-SNP");
    };
    let example = serde_json::from_str(HARDWARE_EXAMPLE).unwrap();
    with_monitor().boot(&example).assert_failed(1, &why.to_string());

    let vmm = with_monitor().spawn(&[]);
    let mut client = vmm.connect();
    let mut config = confidential();
    config["sev-config"]["simulate"] = json!(false);
    client.start(&config).assert_fault(&why.to_string());
    assert_eq!(client.get("/")["state"], "Not started");
}

#[test]
fn a_kernel_has_its_console_and_reset_line_through_the_ghcb() {
    require_kvm!();
    let code = [guests::open_ghcb(), guests::print_and_reset_through_ghcb(), guests::pvalidate()];
    let kernel = guests::bz_image("6.12", &code);
    let mut config = confidential();
    config["boot-source"]["kernel_image_path"] = json!("kernel");
    config["machine-config"] = json!({"vcpu_count": 1, "mem_size_mib": 20});
    let ended = Directory::new().with("kernel", kernel).boot(&config);
    assert!(ended.output().ends_with(b"\n\x60!"), "{ended:?}");
}

#[test]
fn a_snapshot_of_an_empty_monitor_is_refused() {
    require_kvm!();
    let vmm = with_monitor().spawn(&[]);
    let mut client = vmm.connect();
    client.start(&confidential()).assert_done();
    client.snapshot("Full", "s".as_ref()).assert_fault("holds no deployment");
    client.snapshot("Diff", "s".as_ref()).assert_fault("always `Full`");
}

#[test]
fn a_snapshot_of_a_confidential_kernel_is_refused() {
    require_kvm!();
    let kernel = guests::bz_image("6.12", &[guests::halt(), guests::pvalidate()]);
    let mut config = confidential();
    config["boot-source"]["kernel_image_path"] = json!("kernel");
    let vmm = Directory::new().with("kernel", kernel).spawn(&[]);
    let mut client = vmm.connect();
    client.start(&config).assert_done();
    client.snapshot("Full", "s".as_ref()).assert_fault("confidential");
}

#[test]
fn a_kernel_without_snp_support_is_refused() {
    require_kvm!();
    let mut config = confidential();
    config["boot-source"]["kernel_image_path"] = json!("kernel");
    for kernel in [guests::bz_image("6.12", &[guests::halt()]), guests::elf(&[guests::halt()])] {
        let ended = Directory::new().with("kernel", kernel).boot(&config);
        ended.assert_failed(1, "the kernel has no SEV-SNP support");
    }
}

#[test]
fn the_monitor_takes_no_device() {
    require_kvm!();
    let mut config = confidential();
    config["vsock"] = json!({"guest_cid": 3, "uds_path": "v.sock"});
    with_monitor().boot(&config).assert_failed(1, "`vsock` is not possible with the trusted");
}

#[test]
fn a_stale_hash_is_named_as_the_cause() {
    require_kvm!();
    let files = || {
        let hashes =
            with_monitor().with("kernel", sha256sum(MONITOR)).with("stale", sha256sum(b"old"));
        hashes.with("initrd.img", "new").with("initrd", Sha256::digest("new"))
    };
    let config = |kernel_hash: &str, initrd_hash: &str| {
        let mut config = confidential();
        config["boot-source"]["initrd_path"] = json!("initrd.img");
        config["sev-config"]["kernel_hash_path"] = json!(kernel_hash);
        config["sev-config"]["initrd_hash_path"] = json!(initrd_hash);
        config
    };
    files().boot(&config("stale", "initrd")).assert_failed(1, "the kernel does not match its hash");
    files().boot(&config("kernel", "stale")).assert_failed(1, "the initrd does not match its hash");
    files().boot(&config("initrd.img", "initrd")).assert_failed(1, "must hold one SHA-256");

    let vmm = files().spawn(&[]);
    let mut client = vmm.connect();
    client.start(&config("stale", "initrd")).assert_fault("the kernel does not match its hash");
    client.start(&config("kernel", "initrd")).assert_done();
}

#[test]
fn the_report_states_what_was_configured() {
    require_kvm!();
    let directory = with_monitor().with("verifier", VERIFIER);
    let config = json!({
        "boot-source": {"kernel_image_path": directory.path("monitor.bzImage"), "boot_args": "x"},
        "machine-config": {"vcpu_count": 2, "mem_size_mib": 200},
        "sev-config": {
            "snp": true, "simulate": platform::is_simulated(), "policy": 0x30001, "host_data": "Ab".repeat(32),
            "firmware_path": directory.path("verifier"),
        },
    });
    let vmm = directory.spawn(&[]);
    let mut client = vmm.connect();
    client.start(&config).assert_done();
    let answer = client.ask("GET /monitor/attestation", "");
    assert!(answer.head.contains("Content-Type: application/octet-stream"));

    let report = Report::parse(&Evidence::parse(&answer.body).unwrap().report).unwrap();
    let inputs = LaunchInputs::read(&VmConfig::from_json(config.to_string().as_bytes()).unwrap());
    assert_eq!(*report.digest(), inputs.unwrap().plan().unwrap().digest());
    assert_eq!((report.policy(), report.host_data()), (0x30001, &[0xab; 32]));
}

#[test]
fn the_monitor_goes_on_after_what_it_refuses() {
    require_kvm!();
    let directory = with_monitor().with("vm.json", SIMULATED_EXAMPLE);
    let vmm = directory.spawn(&["--config-file", "vm.json"]);
    let mut client = vmm.connect();
    let evidence = client.ask("GET /monitor/attestation", "");
    assert_eq!(evidence.status, 200);

    for request in [
        "PUT /monitor/deployments",
        "PUT /monitor/functions",
        "POST /monitor/sessions",
        "POST /monitor/calls?timeout_ms=60000",
    ] {
        for len in [1, 3 << 20] {
            assert!(client.ask(request, vec![0xff; len]).json(400)["fault_message"].is_string());
        }
    }
    client
        .ask(&format!("DELETE /monitor/sessions/{}", "00".repeat(16)), "")
        .assert_fault("session");
    client.put("/monitor/zygotes", &json!({"path": "vm.json"})).assert_fault("not a zygote image");
    client.ask("POST /monitor/zygotes", vec![0xff; 3 << 20]).assert_fault("not a zygote image");
    assert_eq!(vmm.connect().ask("GET /monitor/attestation", "").body, evidence.body);
}
