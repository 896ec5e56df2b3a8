//! Signals and seccomp, as seen from outside the process.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::guests;
use crate::harness::{Directory, Firecracker, eventually, require_kvm, send_signal};

#[test]
fn each_fatal_signal_has_its_exit_code_and_reaches_the_log_and_the_metrics() {
    for (signal, name, code, metric) in [
        (libc::SIGSYS, "SIGSYS", 148, "num_faults"),
        (libc::SIGBUS, "SIGBUS", 149, "sigbus"),
        (libc::SIGSEGV, "SIGSEGV", 150, "sigsegv"),
        (libc::SIGXFSZ, "SIGXFSZ", 151, "sigxfsz"),
        (libc::SIGXCPU, "SIGXCPU", 154, "sigxcpu"),
        (libc::SIGHUP, "SIGHUP", 156, "sighup"),
        (libc::SIGILL, "SIGILL", 157, "sigill"),
    ] {
        // SAFETY: This installs no handler. It undoes any `nohup` that the tests run under.
        unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) };
        let files = Directory::new();
        let [log, metrics] = ["log", "metrics"].map(|name| files.path(name).display().to_string());
        let vmm = Directory::new().spawn(&["--log-path", &log, "--metrics-path", &metrics]);
        vmm.connect().get("/");
        send_signal(vmm.child.id(), signal);
        vmm.wait().assert_failed(code, name);
        assert!(fs::read_to_string(log).unwrap().contains(name));
        assert!(fs::read_to_string(metrics).unwrap().contains(&format!("\"{metric}\":1")));
    }
}

#[test]
fn sigpipe_is_survived_and_sigterm_is_not_handled() {
    let mut vmm = Directory::new().spawn(&[]);
    let mut client = vmm.connect();
    send_signal(vmm.child.id(), libc::SIGPIPE);
    client.get("/");
    send_signal(vmm.child.id(), libc::SIGTERM);
    assert_eq!(vmm.child.wait().unwrap().signal(), Some(libc::SIGTERM));
}

#[test]
fn a_hang_up_is_survived_under_nohup() {
    let directory = Directory::new();
    let mut nohup = Command::new("nohup");
    nohup.args([env!("CARGO_BIN_EXE_firecracker"), "--api-sock"]).arg(directory.path("api.sock"));
    nohup.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut vmm = Firecracker { child: nohup.spawn().unwrap(), directory };
    vmm.connect().get("/");
    send_signal(vmm.child.id(), libc::SIGHUP);
    vmm.connect().get("/");
    send_signal(vmm.child.id(), libc::SIGXCPU);
    assert_eq!(vmm.child.wait().unwrap().code(), Some(154));
}

fn filters_in(status: &str) -> usize {
    let count = status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:"));
    count.unwrap().trim().parse().unwrap()
}

/// Each thread's name, and how many filters it has beyond any that the tests run under.
fn filters(vmm: &Firecracker) -> Vec<(String, usize)> {
    let inherited = filters_in(&fs::read_to_string("/proc/self/status").unwrap());
    let tasks = fs::read_dir(format!("/proc/{}/task", vmm.child.id())).unwrap();
    let mut threads = Vec::from_iter(tasks.map(|task| {
        let read = |file| fs::read_to_string(task.as_ref().unwrap().path().join(file)).unwrap();
        (read("comm").trim().to_owned(), filters_in(&read("status")) - inherited)
    }));
    // KVM adds a thread of its own.
    threads.retain(|(name, _)| !name.starts_with("kvm-"));
    threads.sort();
    threads.dedup();
    threads
}

#[test]
fn every_thread_is_filtered_unless_seccomp_is_turned_off() {
    require_kvm!();
    for (flag, on) in [("--show-level", 1), ("--no-seccomp", 0)] {
        let directory = Directory::new().with("kernel", guests::elf(&[guests::halt()]));
        let vmm = directory.spawn(&[flag, "--metrics-path", "metrics"]);
        let mut client = vmm.connect();
        client.start(&json!({"boot-source": {"kernel_image_path": "kernel"}})).assert_done();
        let expected = [
            ("fc_api", 1),
            ("fc_metrics", 2),
            ("fc_serial", 2),
            ("fc_vcpu 0", 2),
            ("firecracker", 1),
        ];
        let expected = expected.map(|(name, count)| (name.to_owned(), count * on));
        eventually("each thread's filters", || (filters(&vmm) == expected).then_some(()));
    }
}
