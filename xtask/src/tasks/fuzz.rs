//! Runs the fuzz targets in `fuzz/` under libFuzzer, one after the other.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hushfire_lab::Error::NoCache;

use super::workspace::Workspace;
use super::{setup, step};

/// An input that takes more seconds or memory than this is a finding.
const LIMITS: [&str; 2] = ["-timeout=30", "-rss_limit_mb=2048"];
const BUILD: &str =
    "build --workspace --profile test --example fuzzer --features hushfire-fuzz/libfuzzer";

pub fn run(workspace: &Workspace, names: &[String], minutes: f64) -> Result<()> {
    let budget = Duration::try_from_secs_f64(minutes * 60.0).ok().filter(|it| it.as_secs() > 0);
    let seconds = budget.context("--minutes must come to a second or more")?.as_secs();
    setup::require("c++", &["--version"], "g++")?;
    let mut build = workspace.cargo(BUILD);
    build.env("RUSTC_WORKSPACE_WRAPPER", workspace.root.join("fuzz/instrument"));
    step::command("Building the fuzzer", &mut build)?;

    let fuzzer = workspace.target.join("debug/examples/fuzzer");
    let listed = Command::new(&fuzzer).env_remove("HUSHFIRE_FUZZ_TARGET").output()?.stdout;
    let mut targets: Vec<_> = str::from_utf8(&listed)?.lines().collect();
    for name in names {
        ensure!(targets.contains(&&**name), "{name:?} is not one of {}", targets.join(", "));
    }
    targets.retain(|target| names.is_empty() || names.iter().any(|name| name == target));

    let cache = hushfire_host::cache_directory().ok_or(NoCache)?.join("fuzz");
    let mut failures = Vec::new();
    println!("{:<16} {:>10} {:>6} {:>19}", "Target", "Runs", "Edges", "CPU minutes, in all");
    for target in targets {
        if let Err(error) = fuzz(&fuzzer, target, &cache.join(target), seconds) {
            failures.push(format!("{target}: {error:#}"));
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// Prints the target's row.
fn fuzz(fuzzer: &Path, target: &str, directory: &Path, seconds: u64) -> Result<()> {
    let [corpus, log, ledger] = ["corpus", "log", "seconds"].map(|name| directory.join(name));
    fs::create_dir_all(&corpus)?;
    // In memory, so that no target waits for a disk.
    let scratch = tempfile::tempdir_in("/dev/shm")?;
    let mut command = Command::new(fuzzer);
    command.env("HUSHFIRE_FUZZ_TARGET", target).env("HUSHFIRE_FUZZ_SEEDS", &corpus);
    command.env("TMPDIR", scratch.path()).current_dir(scratch.path());
    command.args(LIMITS).arg(format!("-artifact_prefix={}/", directory.display()));
    // Or else a few slow inputs take most of the time.
    command.arg("-entropic_scale_per_exec_time=1");
    command.args(["-print_final_stats=1", "-print_funcs=0"]).arg(&corpus);
    let child = command.stderr(File::create(&log)?).spawn()?;
    let (is_clean, spent) = supervise(child, Duration::from_secs(seconds))?;

    let earlier = fs::read_to_string(&ledger).ok().and_then(|text| text.parse().ok());
    let total = earlier.unwrap_or(0.0) + spent.as_secs_f64();
    hushfire_host::durable::replace(&ledger, total.to_string().as_bytes())?;
    let text = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
    let last = |label| text.rsplit_once(label).and_then(|it| it.1.split_whitespace().next());
    let [runs, edges] = ["number_of_executed_units:", " cov:"].map(|it| last(it).unwrap_or("0"));
    println!("{target:<16} {runs:>10} {edges:>6} {:>19.1}", total / 60.0);
    ensure!(is_clean, "it has a finding: see {}", log.display());
    Ok(())
}

/// Stops the fuzzer after `budget` of CPU time, since its own limit goes by the clock.
/// Says whether it got that far, and how much it had.
fn supervise(mut child: Child, budget: Duration) -> io::Result<(bool, Duration)> {
    let mut spent = Duration::ZERO;
    while spent < budget {
        std::thread::sleep(Duration::from_millis(200));
        // The first number is the nanoseconds for which its main thread has run.
        let times = fs::read_to_string(format!("/proc/{}/schedstat", child.id()))?;
        let nanos = times.split(' ').next().and_then(|it| it.parse().ok());
        spent = Duration::from_nanos(nanos.ok_or(io::ErrorKind::InvalidData)?);
        if child.try_wait()?.is_some() {
            return Ok((false, spent));
        }
    }
    // SAFETY: This takes no pointer, and the process is ours until it is waited for.
    unsafe { libc::kill(child.id() as i32, libc::SIGUSR1) };
    Ok((child.wait()?.success(), spent))
}
