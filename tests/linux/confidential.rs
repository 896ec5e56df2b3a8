//! Linux's own SEV-SNP code, unmodified, against the simulator or the hardware.

use std::fs;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::time::SystemTime;

use hushfire_lab::Lab;
use hushfire_sev::{Expected, Report};
use hushfire_vmm::confidential::LaunchInputs;
use hushfire_vmm::config::VmConfig;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::boot::assert_says;
use crate::common::{assert_counts_within, platform};
use crate::devices::{assert_echoes, drive, noise, start};
use crate::guest::{self, require_linux};
use crate::harness::{
    Directory, PATIENCE, enter_network_with_tap, eventually, shell, skip, sum_of_metric,
};

/// Asks for a report and a key, through Linux's driver.
const ATTEST: &str = "
    dmesg | grep 'Features active'
    mount -t configfs config /sys/kernel/config
    mkdir /sys/kernel/config/tsm/report/test
    cd /sys/kernel/config/tsm/report/test
    printf %064d 0 >inblob
    echo report $(od -An -v -tx1 outblob | tr -d ' \n')
    echo key $(/derived-key)
    echo key $(/derived-key)";

/// The lab's emulator hides XSETBV from KVM, which then reports the wrong XSAVE size.
const COMPLAINTS: &str = "
    dmesg | grep -E 'ACPI.*(Error|Warning)|Firmware Bug|WARNING|unchecked MSR' |
        grep -v fpu/xstate || echo no complaints";

fn derived_key_program() -> (String, Vec<u8>) {
    ("derived-key".to_owned(), fs::read(guest::part("derived-key")).unwrap())
}

/// The digest of the VM that `config` describes in `directory`.
fn expected_digest(directory: &Directory, mut config: Value) -> [u8; 48] {
    config["boot-source"]["initrd_path"] = json!(directory.path("initrd"));
    let config = VmConfig::from_json(config.to_string().as_bytes()).unwrap();
    LaunchInputs::read(&config).unwrap().plan().unwrap().digest()
}

/// Checks what [`ATTEST`] printed.
#[track_caller]
fn assert_attests(console: &str, digest: [u8; 48]) {
    assert_says(console, &["Features active: AMD SEV SEV-ES SEV-SNP\n", "no complaints\n"]);
    let values = |name| {
        let lines = console.lines().filter_map(|line| line.strip_prefix(name));
        lines.map(|value| hex::decode(value).unwrap()).collect::<Vec<_>>()
    };
    let expected = Expected::new(digest, [b'0'; 64]);
    let report = Report::parse(&values("report ")[0]).unwrap();
    platform::root().verify(&report, &expected, SystemTime::now()).unwrap();
    let keys = values("key ");
    assert!(keys[0] == keys[1] && keys[0].len() == 32 && keys[0] != [0; 32], "{keys:x?}");
}

#[test]
fn our_bzimage_attests_with_three_vcpus_and_memory_past_4_gib() {
    require_linux!();
    let mut config = guest::confidential_config();
    config["boot-source"]["kernel_image_path"] = json!(guest::part("bzImage"));
    config["machine-config"] = json!({"vcpu_count": 3, "mem_size_mib": 3136});
    let script = format!(
        "cd /sys/devices/system/cpu
        echo 0 >cpu2/online
        echo 1 >cpu2/online
        echo online $(cat online)
        grep RAM /proc/iomem
        {ATTEST} {COMPLAINTS}"
    );
    let directory = guest::with_files(&script, [derived_key_program()]);
    let digest = expected_digest(&directory, config.clone());
    let arguments = ["--no-api", "--boot-timer", "--config-file", "vm.json"];
    let console = directory.with("vm.json", config.to_string()).spawn(&arguments).wait().console();
    assert_attests(&console, digest);
    assert_says(&console, &["online 0-2\n", "100000000-103ffffff : System RAM\n"]);

    let stages =
        ["Pre-encryption start", "Pre-encryption done", "Guest-boot-time", "Debug code 0x41"];
    let places = stages.map(|stage| console.find(stage).expect(stage));
    assert!(places.is_sorted(), "{console}");
}

#[test]
fn debians_kernel_attests_and_reads_a_drive() {
    require_linux!();
    let debian = Lab::kernel_directory().unwrap();
    let names =
        "configfs tsm crypto_null gf128mul ghash-generic gcm sev-guest virtio_mmio virtio_blk";
    let module =
        |name| (format!("{name}.ko"), fs::read(debian.join(format!("{name}.ko"))).unwrap());
    let script = format!(
        "for module in {names}; do insmod /$module.ko; done
        echo $(nproc) processors, $(head -c 5 /dev/vda)
        {ATTEST} {COMPLAINTS}"
    );
    let files = names.split(' ').map(module).chain([derived_key_program()]);
    let directory = guest::with_files(&script, files).with("disk", format!("{:4096}", "hello"));
    let mut config = guest::confidential_config();
    config["boot-source"]["kernel_image_path"] = json!(debian.join("vmlinuz"));
    config["machine-config"] = json!({"vcpu_count": 2, "mem_size_mib": 256});
    config["drives"] = json!([drive("disk", "Sync")]);
    let digest = expected_digest(&directory, config.clone());
    let console = directory.boot(&config).console();
    assert_attests(&console, digest);
    assert_says(&console, &["2 processors, hello\n"]);
}

#[test]
fn a_vmlinux_uses_drives_a_tap_and_vsock_through_the_default_bounce_buffers() {
    require_linux!();
    if let Err(why) = enter_network_with_tap() {
        return skip(format!("cannot make a network namespace with a tap: {why}"));
    }
    shell("ip address add 10.0.0.1/24 dev tap0; ip link set tap0 up");
    let script = "
        dmesg | grep 'IO TLB: mapped'
        dd if=/dev/vda of=/dev/vdb bs=256k iflag=direct conv=fsync
        ip address add 10.0.0.2/24 dev eth0
        ip link set eth0 up
        echo dialling
        vsock connect 53 cat
        nc 10.0.0.1 7 -e cat
        echo done
        read never";
    let directory = guest::with_script(script).with("source", noise());
    let directory = directory.with("copy", vec![0; noise().len()]);
    let vsock = UnixListener::bind(directory.path("v.sock_53")).unwrap();
    let tcp = TcpListener::bind("10.0.0.1:7").unwrap();
    vsock.set_nonblocking(true).and(tcp.set_nonblocking(true)).unwrap();

    let mut config = guest::confidential_config();
    config["boot-source"]["boot_args"] = json!(guest::BOOT_ARGS);
    config["machine-config"]["mem_size_mib"] = json!(192);
    config["drives"] = json!([drive("source", "Sync"), drive("copy", "Async")]);
    config["network-interfaces"] = json!([{"iface_id": "eth0", "host_dev_name": "tap0"}]);
    config["vsock"] = json!({"guest_cid": 3, "uds_path": "v.sock"});
    let (mut vmm, mut client) = start(directory, &config);
    vmm.await_output("dialling\n");
    assert_says(&vmm.output(), &["(64MB)\n"]);
    client.ask("PATCH /vm", r#"{"state": "Paused"}"#).assert_done();
    client.ask("PATCH /vm", r#"{"state": "Resumed"}"#).assert_done();

    let (stream, _) = eventually("the guest's vsock", || vsock.accept().ok());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_echoes(&stream, &stream);
    drop(stream);
    let (stream, _) = eventually("the guest's TCP", || tcp.accept().ok());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_echoes(&stream, &stream);
    drop(stream);
    vmm.await_output("done\n");
    assert!(fs::read(vmm.directory.path("copy")).unwrap() == noise());
}

#[test]
fn a_zstd_bzimage_boots_from_its_hash_file_and_without_acpi() {
    require_linux!();
    let kernel = guest::part("bzImage.zstd");
    let mut config = guest::confidential_config();
    let arguments = config["boot-source"]["boot_args"].as_str().unwrap();
    config["boot-source"]["boot_args"] = json!(format!("{arguments} acpi=off noapic nosmp"));
    config["boot-source"]["kernel_image_path"] = json!(kernel);
    config["sev-config"]["kernel_hash_path"] = json!("hash");
    let hash = Sha256::digest(fs::read(kernel).unwrap());
    guest::with_script("test -e /dev/sev-guest").with("hash", hash).boot(&config).console();
}

/// With `--nocapture`, it prints a row of the table of counts in docs/performance.md.
#[test]
fn a_boot_stays_within_its_counts() {
    require_linux!();
    let files = Directory::new();
    let mut config = guest::confidential_config();
    config["boot-source"]["boot_args"] = json!(format!("{} swiotlb=512", guest::BOOT_ARGS));
    config["boot-source"]["kernel_image_path"] = json!(guest::part("bzImage"));
    config["machine-config"]["mem_size_mib"] = json!(256);
    config["metrics"] = json!({"metrics_path": files.path("metrics")});
    guest::with_script("").boot(&config).console();
    let metrics = fs::read(files.path("metrics")).unwrap();
    let counts = ["exits", "pages_validated", "page_state_changes", "amd_sp_commands"]
        .map(|name| sum_of_metric(&metrics, &format!("/snp/{name}")));
    assert!(counts[0] > 0 && counts[3] > 0, "{counts:?}");
    assert_counts_within("linux-boot", counts, [5_000, 67_000, 600, 8]);
}

#[test]
fn a_stale_hash_file_stops_the_boot() {
    require_linux!();
    for (kernel, part) in [("bzImage", "kernel"), ("vmlinux", "kernel"), ("bzImage", "initrd")] {
        let mut config = guest::confidential_config();
        config["boot-source"]["kernel_image_path"] = json!(guest::part(kernel));
        config["sev-config"][format!("{part}_hash_path")] = json!("stale");
        let ended = guest::with_script("").with("stale", Sha256::digest("old")).boot(&config);
        ended.assert_failed(1, &format!("the {part} does not match its hash"));
        ended.assert_failed(1, &format!("`{part}_hash_path`"));
    }
}
