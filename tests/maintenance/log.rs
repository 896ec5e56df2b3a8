//! The secure log, as `hushfire log` reads it.

use std::fs;
use std::process::Output;

use hushfire_client::log::LogReader;
use hushfire_client::remote::Trust;
use hushfire_client::{Demands, Message, Realm, Root, Transport, rng};
use hushfire_protocol::trust::log::{Batch, Standing};
use hushfire_protocol::trust::{Gate, MonitorKeys};
use serde_json::{Value, json};

use crate::common::{FUNCTION, MEMORY_MIB, succeeds, text};
use crate::fleet::{ALL, Fleet, Vmm};

const SOURCE: &str =
    "def handler(n):\n print('private ' * n, end='')\n return 1 // n and 'a result'";

fn collect(vmm: &Vmm, challenge: &str) -> Vec<u8> {
    vmm.connect()
        .exchange(Message::Maintain { procedure: "log", argument: challenge.as_bytes() })
        .unwrap()
}

/// The exit status, the lines and the complaint.
fn read(fleet: &Fleet, batches: &[&[u8]], flags: &str) -> (i32, Vec<Value>, String) {
    fs::write(fleet.directory.path("batches"), batches.concat()).unwrap();
    let line = format!("log batches --simulate --key provider.key {flags}");
    let Output { status, stdout, stderr } = fleet.command(line.trim_end()).output().unwrap();
    let lines = text(&stdout).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    (status.code().unwrap(), lines, text(&stderr))
}

#[test]
fn only_the_provider_reads_it_and_a_gap_or_a_change_shows() {
    let fleet = Fleet::new();
    let (vmm, provider) = (fleet.boot(1), fleet.provide(SOURCE, ALL));
    let caller = vmm.deploy(&provider);
    let [first, second, third] = &["1", "0", "2"].map(|input| {
        caller.call(&mut vmm.connect(), FUNCTION, input).unwrap();
        collect(&vmm, input)
    });
    assert!(!text(first).contains("private"));

    let (code, lines, _) = read(&fleet, &[first, second, third], "--challenge 2");
    let brief = |line: &Value| json!([line["call"], line["status"], line["log"], line["batch"]]);
    assert_eq!((code, lines.len()), (0, 6));
    assert_eq!(brief(&lines[0]), json!([0, "succeeded", "private ", null]));
    assert_eq!(brief(&lines[2]), json!([1, "failed", "", null]));
    assert!(lines[2]["error"].as_str().unwrap().contains("ZeroDivisionError"));
    assert_eq!([&lines[5]["batch"], &lines[5]["calls"], &lines[5]["failures"]], [2, 3, 1]);
    assert!(!json!(lines).to_string().contains("\"a result"));

    for (batches, flags, cause) in [
        (&[&first[..], third][..], "", "batches 1 to 1 of \"test\""),
        (&[second, third], "", "calls 0 to 0"),
        (&[first, second, second], "", "repeated or out of order"),
        (&[first, second], "--challenge 2", "does not repeat the challenge"),
        (&[first, &second[..second.len() - 1]], "", "cut short"),
    ] {
        let (code, _, said) = read(&fleet, batches, flags);
        assert!(code == 3 && said.contains(cause), "no {cause:?} in {said}");
    }
    assert_eq!(read(&fleet, &[second, third], "--allow-late-start").0, 0);
    let trust = Trust { root: Root::Simulator, demands: Demands::default() };
    for at in 0..first.len() {
        let mut changed = first.clone();
        changed[at] ^= 1;
        assert!(
            LogReader::new(&fleet.key, &trust).read_batch(&mut &changed[..]).is_err(),
            "byte {at}"
        );
    }

    let (code, lines, _) = read(&Fleet::new(), &[first], "");
    assert_eq!((code, lines.len()), (3, 0));
    succeeds(&mut fleet.command("key rotate provider.key"));
    assert_eq!(read(&fleet, &[first], "").0, 0);
}

#[test]
fn a_host_hides_no_call_by_waiting_or_by_deploying_anew() {
    let fleet = Fleet::new();
    let (vmm, provider) = (fleet.boot(1), fleet.provide(SOURCE, ALL));
    let caller = vmm.deploy(&provider);
    (0..80).for_each(|_| drop(vmm.call(&caller, "10000")));
    vmm.connect().exchange(Message::Withdraw(*provider.deployment().hash())).unwrap();
    vmm.call(&vmm.deploy(&provider), "1");

    let (code, lines, said) = read(&fleet, &[&collect(&vmm, "")], "");
    assert!(code == 3 && said.contains("calls 0 to "), "{said}");
    assert_eq!(lines[0]["bytes_cut"], 80_000 - 65_536);
    assert_eq!(lines.last().unwrap()["calls"], 81);
}

#[test]
fn a_batch_with_a_true_report_and_other_keys_is_refused() {
    let fleet = Fleet::new();
    let (vmm, provider) = (fleet.boot(1), fleet.provide(SOURCE, ALL));
    vmm.deploy(&provider);
    let report = vmm.connect().evidence().unwrap().report.try_into().unwrap();
    let forger = Gate::<()>::new(MonitorKeys::generate(Realm::Simulated, &mut rng()), &report);
    let (whose, standing) = (
        (forger.claim(MEMORY_MIB, 1), provider.deployment()),
        Standing { earlier_batches: 1, ..Standing::default() },
    );
    let forged = forger.seal_log(whose, (standing, b""), &[], &mut rng()).unwrap().concat();
    let (code, lines, said) = read(&fleet, &[&collect(&vmm, ""), &forged], "");
    assert!(code == 3 && lines.len() == 1 && said.contains("does not bind"), "{said}");
}

#[test]
fn no_deployment_hides_or_spoils_another_s_log() {
    let fleet = Fleet::new();
    let vmm = fleet.boot(1);
    vmm.deploy(&fleet.provide_with("spoiler", SOURCE, ALL, |it| it.upkeep.log_key = [0; 32]));
    for name in ["a", "b"] {
        vmm.call(&vmm.deploy(&fleet.provide_with(name, SOURCE, ALL, |_| {})), "1");
    }
    let (earlier, latest) = (collect(&vmm, ""), collect(&vmm, "now"));
    let (code, lines, _) = read(&fleet, &[&earlier, &latest], "--challenge now");
    assert_eq!((code, lines.len()), (0, 6));
    let mut second_half = &latest[..];
    Batch::take(&mut second_half).unwrap();
    let (code, _, said) = read(&fleet, &[&earlier, second_half], "--challenge now");
    assert!(code == 3 && said.contains("does not repeat the challenge"), "{said}");
}

#[test]
fn a_deployment_has_none_unless_it_allows_one() {
    let fleet = Fleet::new();
    let vmm = fleet.boot(1);
    vmm.call(&vmm.deploy(&fleet.provide(SOURCE, &["reclaim"])), "1");
    assert!(collect(&vmm, "").is_empty());
}
