//! The main job with `curl`, and the commands that work on files.

mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use common::{boot, fails, hushfire, our_path, succeeds, text};
use hushfire_client::{Evidence, Transport};
use hushfire_sev::Report;
use tempfile::TempDir;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
const NAME: &str = "Ada Lovelace";

/// Runs the example script, and gives the directory whose `job` it filled.
fn curl_job() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let result = succeeds(
        Command::new(format!("{EXAMPLES}/curl.sh"))
            .args([&format!("{EXAMPLES}/hello.py"), &format!(r#"{{"name": "{NAME}"}}"#), "job"])
            .env("PATH", our_path())
            .current_dir(&directory),
    );
    assert_eq!(result, format!("{{\"greeting\":\"Hello, {NAME}!\"}}\n"));
    directory
}

/// `hushfire` in `directory`, with arguments that hold no spaces.
fn within(directory: &Path, arguments: &str) -> Command {
    let mut command = hushfire(arguments.split(' '));
    command.current_dir(directory);
    command
}

#[test]
fn curl_does_the_main_job_and_carries_no_plaintext() {
    let directory = curl_job();
    let job = directory.path().join("job");
    let requests = fs::read_dir(job.join("requests")).unwrap().map(|entry| entry.unwrap().path());
    for path in requests.chain(["reply.bin", "firecracker.log"].map(|name| job.join(name))) {
        let seen = text(&fs::read(&path).unwrap());
        assert!(![NAME, "handler", "hello.py"].iter().any(|it| seen.contains(it)), "{path:?}");
    }
    assert_eq!(fs::metadata(job.join("state.secret")).unwrap().permissions().mode() & 0o777, 0o600);

    let open = |arguments| within(&job, &format!("open {arguments}"));
    fails(&mut open("reply.bin --state state.secret"), 3, &["simulated"]);
    fails(&mut open("reply.bin --state reply.bin --simulate"), 2, &["not a well-formed"]);

    // The same function and input, sealed again, is another call.
    let seal = "seal --simulate --memory 512 --evidence evidence.bin --requests more --state other";
    succeeds(within(&job, seal).arg(format!("{EXAMPLES}/hello.py")));
    fails(&mut open("reply.bin --state other --simulate"), 3, &["sealed under another key"]);

    let mut reply = fs::read(job.join("reply.bin")).unwrap();
    reply[70] ^= 1;
    fs::write(job.join("changed.bin"), reply).unwrap();
    fails(&mut open("changed.bin --state state.secret --simulate"), 3, &["was changed"]);
}

#[test]
fn seal_writes_nothing_for_evidence_that_fails_a_check() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    fs::write(directory.join("evidence.bin"), boot().evidence().unwrap().to_bytes()).unwrap();
    for (arguments, cause) in [
        ("--memory 512", "simulated"),
        ("--simulate --memory 256", "launch digest"),
        ("--simulate --memory 512 --vcpus 2", "launch digest"),
        ("--simulate --memory 512 --min-tcb snp=1", "TCB floor"),
    ] {
        let seal = format!("seal --evidence evidence.bin --requests out --state state {arguments}");
        fails(within(directory, &seal).arg(format!("{EXAMPLES}/hello.py")), 3, &[cause]);
        assert_eq!(fs::read_dir(directory).unwrap().count(), 1);
    }
}

#[test]
fn measure_predicts_the_digest_in_the_report() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    succeeds(&mut within(directory, "image monitor.bzImage"));
    let measure = |sev_config| {
        let config = serde_json::json!({
            "machine-config": { "vcpu_count": 1, "mem_size_mib": common::MEMORY_MIB },
            "boot-source": { "kernel_image_path": "monitor.bzImage" },
            "sev-config": sev_config,
        });
        fs::write(directory.join("vm.json"), config.to_string()).unwrap();
        within(directory, "measure vm.json")
    };

    let Evidence { report, .. } = boot().evidence().unwrap();
    let reported = hex::encode(Report::parse(&report).unwrap().digest()) + "\n";
    let simulated = succeeds(&mut measure(serde_json::json!({ "snp": true, "simulate": true })));
    assert_eq!(simulated, reported);
    assert_ne!(succeeds(&mut measure(serde_json::json!({ "snp": true }))), reported);
    fails(&mut measure(serde_json::Value::Null), 2, &["sev-config"]);
}
