//! The long run of `tests/hostile`, and the proof that it can fail.

mod guards;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail, ensure};

use self::guards::{GUARDS, Guard};
use super::workspace::Workspace;
use super::{Hostile, setup, step};

pub fn run(workspace: &Workspace, options: &Hostile) -> Result<()> {
    let seed = options.seed.unwrap_or(UNIX_EPOCH.elapsed()?.as_micros() as u64);
    if options.lab || options.guards {
        setup::lab()?;
    }
    if !options.lab {
        hushfire_host::kvm().context("without --lab, it needs /dev/kvm")?;
    }
    step::command(
        "Building the test",
        &mut workspace.cargo("test --workspace --test hostile --no-run"),
    )?;
    let run = Run { workspace, faults: options.faults, seed, in_lab: options.lab };
    if !options.guards {
        return step::command(&format!("Playing from seed {seed} on"), &mut run.command());
    }
    let rows = GUARDS.iter().map(|guard| {
        step::narrate(&format!("Removing the guard: {}", guard.name), || run.without(guard))
    });
    println!("{}", rows.collect::<Result<Vec<_>>>()?.join("\n"));
    Ok(())
}

#[derive(Clone, Copy)]
struct Run<'a> {
    workspace: &'a Workspace,
    faults: Option<u64>,
    seed: u64,
    in_lab: bool,
}

impl Run<'_> {
    fn command(self) -> Command {
        let mut cargo = self.workspace.cargo("test --workspace --quiet --test hostile");
        if self.in_lab {
            let runner = format!("[{:?}, 'lab', '--']", self.workspace.xtask);
            cargo.arg(format!("--config=target.'cfg(all())'.runner = {runner}"));
        }
        let faults = self.faults.unwrap_or(if self.in_lab { 3000 } else { 100_000 });
        cargo.env("HUSHFIRE_HOSTILE_FAULTS", faults.to_string());
        cargo.env("HUSHFIRE_HOSTILE_SEED", self.seed.to_string());
        cargo.args(["--", "--ignored", "--nocapture", "long_run"]);
        cargo
    }

    /// Demands that the run fails without `guard`, and that the failing seed passes with it.
    fn without(self, guard: &Guard) -> Result<String> {
        let run = Self { in_lab: self.in_lab || guard.needs_events, ..self };
        let images = build_without(self.workspace, guard)?;
        let ended = run.command().env("HUSHFIRE_HOSTILE_IMAGES", images).output()?;
        let said = String::from_utf8_lossy(&ended.stderr);
        ensure!(!ended.status.success(), "its removal was not noticed");
        let number_after = |words| said.split_once(words)?.1.split([' ', '`']).next()?.parse().ok();
        let (Some(faults), Some(seed), true) =
            (number_after("Failed after "), number_after("--seed "), said.contains(guard.verdict))
        else {
            bail!("the test failed, but did not say {:?}:\n{said}", guard.verdict)
        };
        let control = Self { seed, faults: Some(1), ..run }.command().output()?;
        ensure!(control.status.success(), "seed {seed} fails with the guard too");
        let row = format!("| {} | {} | {faults} |", guard.name, guard.verdict);
        eprintln!("    {row}");
        Ok(row)
    }
}

/// Builds only the guest, from a copy of the sources, and gives the directory of its images.
fn build_without(workspace: &Workspace, guard: &Guard) -> Result<PathBuf> {
    let scratch = workspace.target.join("hostile");
    let (copy, target) = (scratch.join("source"), scratch.join("target"));
    let listed = Command::new("git").args(["ls-files", "-z"]).current_dir(workspace.root).output();
    let listed = listed.context("cannot start `git`")?;
    ensure!(listed.status.success(), "it needs a Git checkout");
    for name in String::from_utf8(listed.stdout)?.split_terminator('\0') {
        let contents = match name == guard.file {
            true => guard.remove(workspace.root)?.into(),
            false => fs::read(workspace.root.join(name)).context(name.to_owned())?,
        };
        write_if_changed(&copy.join(name), &contents)?;
    }

    let mut cargo = workspace.cargo("build --package hushfire-images --message-format json");
    cargo.current_dir(copy).arg("--target-dir").arg(&target);
    let built = cargo.env("HUSHFIRE_GUEST_TARGET_DIR", target.join("guest")).output()?;
    ensure!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let messages = String::from_utf8(built.stdout)?;
    let mut messages = messages.lines().filter(|it| it.contains("hushfire-images")).rev();
    let directory = messages.find_map(|it| it.split_once(r#""out_dir":""#)?.1.split('"').next());
    Ok(directory.context("Cargo did not say where the images are")?.into())
}

/// Cargo builds again whatever has a new time.
fn write_if_changed(path: &Path, contents: &[u8]) -> Result<()> {
    if !fs::read(path).is_ok_and(|old| old == contents) {
        fs::create_dir_all(path.parent().context("a file has a directory")?)?;
        fs::write(path, contents)?;
    }
    Ok(())
}
