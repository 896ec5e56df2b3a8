//! The log and the metrics.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::guests;
use crate::harness::{Directory, require_kvm, sum_of_metric as sum};

/// What is logged while a config file with an unknown key is read, without the time.
fn warning(flags: &[&str]) -> String {
    let directory = Directory::new().with("vm.json", r#"{"comment": 1}"#);
    let ended = directory.spawn(&[&["--config-file", "vm.json"], flags].concat()).wait();
    let log = String::from_utf8(ended.stdout).unwrap();
    log.split_once(' ').unwrap_or_default().1.to_owned()
}

#[test]
fn flags_choose_the_lines_and_what_they_show() {
    assert!(warning(&["--level", "wArNiNg", "--id", "a"]).starts_with("[a:main] Ignoring"));
    assert_eq!(warning(&["--level", "Error"]), "");
    assert_eq!(warning(&["--module", "hushfire_vmm::api"]), "");
    let flags = ["--module", "hushfire_vmm::config", "--show-level", "--show-log-origin"];
    let line = warning(&flags);
    assert!(line.starts_with("[anonymous-instance:main:WARN:src/vmm/config/"), "{line}");
    Directory::new().spawn(&["--level", "loud"]).wait().assert_failed(152, "\"loud\" is none of");
    Directory::new()
        .spawn(&["--log-path", "no/log"])
        .wait()
        .assert_failed(1, "\"no/log\": No such");
}

#[test]
fn a_config_file_names_the_log_and_the_metrics_and_both_see_the_end() {
    let files = Directory::new().with("log", "earlier\n");
    let config = json!({
        "boot-source": {"kernel_image_path": "absent"},
        "logger": {"log_path": files.path("log"), "show_level": true},
        "metrics": {"metrics_path": files.path("metrics")},
    });
    Directory::new().boot(&config).assert_failed(1, "cannot ");
    let log = fs::read_to_string(files.path("log")).unwrap();
    assert!(log.starts_with("earlier\n") && log.contains(":main:ERROR] cannot "), "{log}");
    let line: Value = serde_json::from_slice(&fs::read(files.path("metrics")).unwrap()).unwrap();
    assert!(line["utc_timestamp_ms"].as_u64().unwrap() > 1_700_000_000_000);
}

#[test]
fn the_api_directs_both_and_a_full_fifo_stops_nothing() {
    require_kvm!();
    let kernel = guests::bz_image("6.12", &[guests::pvalidate()]);
    let vmm = Directory::new().with("kernel", kernel).spawn(&["--start-time-us", "1"]);
    let fifo = vmm.directory.path("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let mut client = vmm.connect();
    client.put("/logger", &json!({"log_path": "other", "level": "loud"})).assert_fault("\"loud\"");
    client.put("/logger", &json!({"log_path": "log"})).assert_done();
    client.put("/logger", &json!({"show_level": true})).assert_done();
    // A line this long reaches a FIFO in pieces.
    let properties = json!({"quote\"": "a\nb", "long": "x".repeat(9000)});
    let metrics = json!({"metrics_path": "fifo", "emit_id": true, "properties": properties});
    client.put("/metrics", &metrics).assert_done();
    client.put("/metrics", &json!({"metrics_path": "other"})).assert_fault("already");
    let config = json!({
        "boot-source": {"kernel_image_path": "kernel"},
        "sev-config": {"snp": true, "simulate": true},
    });
    client.start(&config).assert_done();
    client.put("/logger", &json!({"level": "Off"})).assert_fault("after starting");
    let log = fs::read_to_string(vmm.directory.path("log")).unwrap();
    assert!(log.contains(":fc_api:WARN] SEV-SNP is simulated"), "{log}");
    assert!(!vmm.directory.path("other").exists());

    let mut flush = || client.put("/actions", &json!({"action_type": "FlushMetrics"}));
    let mut flushes = 0;
    while flush().status == 204 {
        flushes += 1;
    }
    flush().assert_fault("cannot write the metrics");
    let mut reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(fifo).unwrap();
    let mut text = Vec::new();
    reader.read_to_end(&mut text).expect_err("the FIFO runs dry");
    flush().assert_done();
    reader.read_to_end(&mut text).expect_err("the FIFO runs dry");

    let first: Value =
        serde_json::from_slice(text.split(|&it| it == b'\n').next().unwrap()).unwrap();
    assert_eq!((&first["id"], &first["properties"]), (&json!("anonymous-instance"), &properties));
    assert_eq!(sum(&text, "/put_api_requests/logger_count"), 4);
    assert_eq!(sum(&text, "/put_api_requests/logger_fails"), 2);
    assert_eq!(sum(&text, "/put_api_requests/actions_count"), 1 + flushes + 3);
    assert!(sum(&text, "/logger/missed_metrics_count") >= 2);
    assert!(sum(&text, "/api_server/process_startup_time_us") > 0);
}

#[test]
fn the_last_metrics_count_what_the_guest_did() {
    require_kvm!();
    let files = Directory::new();
    let config = json!({
        "boot-source": {"kernel_image_path": "kernel"},
        "metrics": {"metrics_path": files.path("metrics")},
    });
    let kernel = guests::elf(&[guests::print_boot_data(), guests::reset()]);
    let printed = Directory::new().with("kernel", kernel).boot(&config).output().len() as u64;
    let text = fs::read(files.path("metrics")).unwrap();
    assert_eq!(sum(&text, "/uart/write_count"), printed);
    assert_eq!(sum(&text, "/i8042/reset_count"), 1);
    assert!((2..=printed + 1).contains(&sum(&text, "/vcpu/exit_io_out")));
    assert_eq!(sum(&text, "/vcpu/exit_mmio_write"), 0);
}
