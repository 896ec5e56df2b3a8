//! `hushfire doctor`, and `hushfire run` on a host with no usable `/dev/kvm`.

mod common;

use std::fs::{self, File};
use std::process::{Command, Stdio};

use common::{fails, hushfire, succeeds, text};

/// Covers `/dev/kvm`, in a mount namespace of its own, and then runs its arguments.
const HIDE_KVM: &str = r#"{ test ! -e /dev/kvm || mount --bind /dev/null /dev/kvm; } && exec "$@""#;

fn without_kvm(command: &Command) -> Command {
    let mut hidden = Command::new("unshare");
    hidden.args(["--map-root-user", "--mount", "sh", "-c", HIDE_KVM, "sh"]);
    hidden.arg(command.get_program()).args(command.get_args()).stdin(Stdio::null());
    hidden
}

/// What the doctor's `report` says of `subject`.
fn finding<'a>(report: &'a str, subject: &str) -> &'a str {
    let line = report.lines().find_map(|line| line.strip_prefix(subject));
    line.unwrap_or_else(|| panic!("{subject} is not in:\n{report}")).trim_start()
}

#[test]
fn the_doctor_reports_this_host() {
    let report = succeeds(&mut hushfire(["doctor"]));
    assert_eq!(finding(&report, "KVM").starts_with("yes"), hushfire_host::kvm().is_ok());
    assert!(finding(&report, "Python").starts_with("yes  /"), "{report}");
    assert!(report.contains("hushfire run FILE"), "{report}");
}

#[test]
fn the_doctor_says_how_to_get_what_is_missing() {
    let report = succeeds(&mut without_kvm(&hushfire(["doctor", "--python", "no-such-python"])));
    assert!(finding(&report, "SEV-SNP").starts_with("no"), "{report}");
    assert!(finding(&report, "KVM").contains("nested virtualisation"), "{report}");
    assert!(finding(&report, "Python").contains("install CPython"), "{report}");
    assert!(report.contains("No function can run here"), "{report}");
}

#[test]
fn a_simulated_run_moves_to_the_lab_and_says_so() {
    let event = tempfile::NamedTempFile::new().unwrap();
    fs::write(&event, r#"{"name":"O'Neil"}"#).unwrap();
    let run = hushfire(["run", "examples/hello.py", "--simulate", "--input-file", "/dev/stdin"]);
    let output = without_kvm(&run).stdin(File::open(&event).unwrap()).output().unwrap();
    let said = text(&output.stderr);
    assert_eq!(text(&output.stdout), "{\"greeting\":\"Hello, O'Neil!\"}\n", "{said}");
    assert!(said.contains("runs in the lab") && said.contains("nothing was protected"), "{said}");
    assert!(output.status.success());
}

#[test]
fn a_failure_in_the_lab_keeps_its_exit_status() {
    let run = hushfire(["run", "examples/hello.py", "--simulate", "--input", "[]"]);
    fails(&mut without_kvm(&run), 1, &["runs in the lab", "AttributeError"]);
}

#[test]
fn only_a_simulated_run_moves_to_the_lab() {
    let output = without_kvm(&hushfire(["run", "examples/hello.py"])).output().unwrap();
    let said = text(&output.stderr);
    assert_eq!(output.status.code(), Some(3), "{said}");
    assert!(!said.contains("runs in the lab"), "{said}");
}
