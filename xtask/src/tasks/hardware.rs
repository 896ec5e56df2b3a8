//! The tests on a host with SEV-SNP, and a report of them that its owner can send.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::workspace::Workspace;
use super::{kernel, step, test};

const FILE: &str = "hardware-report.txt";
const FORMAT: &str = "Hushfire hardware report, version 1";

/// What a launch depends on. None of it names the host or its user.
const HOST_FACTS: [&str; 7] = [
    "git describe --always --dirty --abbrev=40",
    "rustc --version",
    "uname --kernel-release; grep PRETTY_NAME /etc/os-release",
    "grep -m 5 -E '^(cpu family|model|stepping|microcode)' /proc/cpuinfo; nproc",
    "grep . /sys/module/kvm_amd/parameters/sev*",
    "stat -c '%A %n' /dev/kvm /dev/sev",
    KERNEL_LOG,
];
const KERNEL_LOG: &str = "dmesg | grep -wE 'SEV|SNP|RMP|ccp|kvm_amd' | tail -n 60";

/// The tests that heed `tests/common/platform.rs`. Each needs what those before it have shown.
const ON_HARDWARE: [(&str, &str); 4] = [
    ("The verifier and the monitor", "--test firecracker confidential::"),
    ("Attestation, and a sealed call", "--test platform"),
    ("CPython in trustlets", "--test python"),
    ("Linux", "--test linux confidential"),
];

/// Without `certificate`, the tests fetch the chip's from AMD.
pub fn run(workspace: &Workspace, certificate: Option<&Path>) -> Result<()> {
    let absolute = |path| fs::canonicalize(path).with_context(|| format!("cannot find {path:?}"));
    let certificate = certificate.map(absolute).transpose()?;
    let mut report = Report::create(FILE.as_ref())?;
    let shell = |line| {
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).current_dir(workspace.root);
        shell
    };
    for line in HOST_FACTS {
        report.record(line, shell(line))?;
    }
    if !hushfire_host::has_snp() {
        report.line("\nNothing was tested: this host's KVM does not have SEV-SNP turned on.")?;
        bail!("--hardware needs SEV-SNP. {FILE} says what this host has");
    }

    // Another distribution lacks some of Debian's packages, and most tests do without them.
    let mut verdicts = Vec::new();
    for (title, result) in [("Tools", test::set_up(workspace)), ("Kernel", kernel::run(workspace))]
    {
        if let Err(error) = &result {
            report.line(&format!("\n{title}: {error:#}"))?;
        }
        verdicts.push((title, result.is_ok()));
    }
    for (title, selection) in ON_HARDWARE {
        let mut cargo = test::cargo_test(workspace, &format!("{selection} -- --show-output"));
        cargo.env("HUSHFIRE_TEST_HARDWARE", certificate.as_deref().unwrap_or("".as_ref()));
        verdicts.push((title, report.record(&format!("On SEV-SNP: {title}"), cargo)?));
    }
    report.record(KERNEL_LOG, shell(KERNEL_LOG))?;
    let title = "Every test, with SEV-SNP simulated";
    verdicts.push((title, report.record(title, test::cargo_test(workspace, ""))?));

    report.line("\n## Summary")?;
    for (title, passed) in &verdicts {
        report.line(&format!("{}  {title}", if *passed { "passed" } else { "FAILED" }))?;
    }
    eprintln!("\nPlease read {FILE} and send it to us. It holds this chip's ID and some paths.");
    ensure!(verdicts.iter().all(|(_, passed)| *passed), "some steps failed");
    Ok(())
}

/// A file that gets all that the terminal does, at once: a first launch may take the host down.
struct Report(File);

impl Report {
    fn create(path: &Path) -> Result<Self> {
        let ours = |old: Vec<u8>| old.is_empty() || old.starts_with(FORMAT.as_bytes());
        ensure!(fs::read(path).map_or(true, ours), "{path:?} exists, and is not a report");
        let mut report =
            Self(File::create(path).with_context(|| format!("cannot write {path:?}"))?);
        report.line(FORMAT)?;
        Ok(report)
    }

    fn line(&mut self, text: &str) -> Result<()> {
        eprintln!("{text}");
        writeln!(self.0, "{text}")
            .and_then(|()| self.0.sync_data())
            .context("cannot write the report")
    }

    /// Runs `command`, and says whether it succeeded.
    fn record(&mut self, title: &str, mut command: Command) -> Result<bool> {
        self.line(&format!("\n## {title}"))?;
        let (output, input) = io::pipe()?;
        let child = command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).spawn();
        let mut child =
            child.with_context(|| format!("cannot start `{}`", step::typed(&command)))?;
        // It holds the pipe open.
        drop(command);
        for line in BufReader::new(output).split(b'\n') {
            self.line(&String::from_utf8_lossy(&line?))?;
        }
        Ok(child.wait()?.success())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_has_both_streams_of_a_failed_step_and_replaces_only_a_report() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("report");
        for (script, succeeds) in [("true", true), ("echo out; echo error >&2; false", false)] {
            let mut shell = Command::new("sh");
            shell.args(["-c", script]);
            assert_eq!(Report::create(&path).unwrap().record("Step", shell).unwrap(), succeeds);
        }
        assert_eq!(
            fs::read_to_string(&path).unwrap(),
            format!("{FORMAT}\n\n## Step\nout\nerror\n")
        );

        fs::write(&path, "notes").unwrap();
        assert!(Report::create(&path).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"notes");
    }
}
