//! A live VM's report, through the commands that check it. On hardware, what these tests print goes
//! into the owner's report.

mod common;
#[allow(dead_code, unused_imports, unused_macros, reason = "these tests use only some of it")]
#[path = "firecracker/harness.rs"]
mod harness;

use common::{TIMEOUT, fails, hushfire, platform, succeeds, text};
use harness::Directory;
use hushfire_client::Evidence;
use serde_json::json;

#[test]
fn a_report_passes_with_its_own_configuration_alone() {
    for (vcpu_count, mem_size_mib) in [(1, 64), (4, 5 << 10)] {
        let config = |vcpu_count: u8, host_data: &str| {
            let simulate = platform::is_simulated();
            json!({
                "boot-source": {"kernel_image_path": "monitor"},
                "machine-config": {"vcpu_count": vcpu_count, "mem_size_mib": mem_size_mib},
                "sev-config": {"snp": true, "simulate": simulate, "host_data": host_data.repeat(32)},
            })
        };
        let directory = (Directory::new().with("monitor", hushfire_images::MONITOR))
            .with("own", config(vcpu_count, "ab").to_string())
            .with("larger", config(vcpu_count + 1, "ab").to_string())
            .with("tenant", config(vcpu_count, "cd").to_string());
        let vmm = directory.spawn(&[]);
        let mut client = vmm.connect();
        client.start(&config(vcpu_count, "ab")).assert_done();
        let evidence = client.ask("GET /monitor/attestation", "").body;
        let Evidence { report, keys } = Evidence::parse(&evidence).unwrap();
        std::fs::write(vmm.directory.path("evidence"), evidence).unwrap();
        let log = std::fs::read(vmm.directory.path("stdout")).unwrap();
        println!("{}Report: {}", text(&log), hex::encode(report));

        let verify = |config| {
            let mut command = hushfire(["verify-report", "evidence", "--config", config]);
            command.args(["--report-data", &hex::encode(keys.report_data())]);
            command.args(platform::trust_options()).current_dir(vmm.directory.path(""));
            command
        };
        println!("{}", succeeds(&mut verify("own")));
        fails(&mut verify("larger"), 3, &["launch digest"]);
        fails(&mut verify("tenant"), 3, &["host data"]);
    }
}

#[test]
fn a_function_runs_on_this_platform() {
    let mut run =
        hushfire(["run", concat!(env!("CARGO_MANIFEST_DIR"), "/examples/hello.py"), "-v"]);
    run.args(["--input", r#"{"name":"Ada"}"#, "--timeout", &TIMEOUT.as_secs().to_string()]);
    let output = run.args(platform::trust_options()).output().unwrap();
    let steps = text(&output.stderr);
    println!("{steps}");
    assert_eq!(text(&output.stdout), "{\"greeting\":\"Hello, Ada!\"}\n");
    assert_eq!(steps.contains("nothing was protected"), platform::is_simulated());
}
