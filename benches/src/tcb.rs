//! How many lines of Rust are compiled into the guest's binaries.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::report::{Row, Unit};
use crate::sample::Summary;

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const TARGET: &str = "x86_64-unknown-linux-gnu";
const HACHER_LINES: usize = 332_000;

pub fn tcb() -> Result<Vec<Row>> {
    let (trusted, libos) =
        (sources(&["boot-verifier", "nucleus", "monitor"])?, sources(&["libos"])?);
    let ours = Path::new(WORKSPACE).canonicalize()?;
    let is_ours = |path: &&PathBuf| path.starts_with(&ours);
    let row = |case: &str, files: Vec<&PathBuf>, peer: Option<usize>| {
        let ours = Summary::exactly(files.into_iter().map(|it| lines(it)).sum::<Result<_>>()?);
        let peer_name = if peer.is_some() { "HACHER's firmware and monitor" } else { "no peer" };
        let (case, peer) = (Some(case.into()), peer.map(Summary::exactly));
        Ok(Row { case, unit: Unit::Lines, ours, peer, peer_name })
    };
    [
        row("in all", trusted.iter().collect(), Some(HACHER_LINES)),
        row("our own", trusted.iter().filter(is_ours).collect(), None),
        row("library OS", libos.iter().collect(), None),
        row("library OS, our own", libos.iter().filter(is_ours).collect(), None),
    ]
    .into_iter()
    .collect()
}

/// Every file that the compiler reads for these binaries and their dependencies, macros aside.
fn sources(binaries: &[&str]) -> Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for name in binaries {
        let mut cargo = Command::new("cargo");
        cargo.args([
            "check",
            "--locked",
            "--features=guest",
            "--profile=guest",
            "--target",
            TARGET,
        ]);
        cargo.args(["--config", "paths=['trusted-monitor/cpufeatures']", "--message-format=json"]);
        cargo.arg(format!("--package=hushfire-{name}")).arg("--target-dir");
        let checked =
            cargo.arg(env::current_exe()?.with_file_name("tcb")).current_dir(WORKSPACE).output()?;
        ensure!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
        for message in serde_json::Deserializer::from_slice(&checked.stdout).into_iter::<Value>() {
            let message = message?;
            let artifact = message["filenames"][0].as_str().filter(|it| it.contains(TARGET));
            let Some((directory, unit)) = artifact.and_then(|it| it.rsplit_once("/lib")) else {
                continue;
            };
            // Beside each artifact lies a Makefile that ends with a rule for each file read.
            let rules = fs::read_to_string(Path::new(directory).join(unit).with_extension("d"))?;
            for file in rules.lines().filter_map(|line| line.strip_suffix(".rs:")) {
                files.insert(Path::new(WORKSPACE).join(format!("{file}.rs")).canonicalize()?);
            }
        }
    }
    Ok(files)
}

/// Those that are neither blank nor a comment. Tests within a file count too.
fn lines(path: &Path) -> Result<usize> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
    Ok(text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with("//")).count())
}
