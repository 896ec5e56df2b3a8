//! Simulates large fleets. It can first measure their costs on a real cluster, and check against it.

use std::ffi::OsString;
use std::fs;
use std::path::{self, Path};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::workspace::Workspace;
use super::{Scale, cluster, sdk, setup, step};

pub fn run(workspace: &Workspace, Scale { trace, seed, measure, programs }: Scale) -> Result<()> {
    ensure!(measure || programs.is_none(), "--programs is for --measure");
    // Its own package is optimised in this profile too.
    step::command(
        "Building the simulator",
        &mut workspace.cargo("build --package hushfire-scale"),
    )?;
    let (costs, out) =
        (workspace.root.join("benches/scale/costs.json"), workspace.target.join("scale"));
    fs::create_dir_all(&out)?;
    let simulator = || {
        let mut simulator = Command::new(workspace.target.join("debug/hushfire-scale"));
        simulator.arg(&costs).args(seed.iter().flat_map(|seed| ["--seed", seed]));
        simulator
    };
    if measure {
        let (script, replays) =
            (on_cluster(workspace, programs.as_deref())?, out.join("replays.json"));
        step::narrate("Measuring the costs on one node", || script("measure", &costs))?;
        step::narrate("Replaying a trace on three nodes", || script("replay", &replays))?;
        step::execute(simulator().arg("check").arg(replays))?;
    }
    let mut study = simulator();
    study.arg("study").arg(out.join("scale.svg"));
    step::command("Simulating", study.args(trace.into_iter().flat_map(|it| ["--trace".into(), it])))
}

/// Sets up, and returns what runs a script of benches/scale and keeps its output in a file.
fn on_cluster(
    workspace: &Workspace,
    programs: Option<&Path>,
) -> Result<impl Fn(&str, &Path) -> Result<()>> {
    let tools = cluster::tools(workspace)?;
    let wheels = match programs {
        Some(directory) => directory.into(),
        None => sdk::release(workspace).map(|()| workspace.target.join("wheels"))?,
    };
    let programs = cluster::programs(workspace, programs)?;
    let mut search_path = OsString::from("PYTHONPATH=");
    search_path.push(sdk::install(workspace, &path::absolute(wheels)?)?);
    let needs_sudo = !setup::is_root()?;
    Ok(move |script: &str, file: &Path| {
        let mut python = Command::new(if needs_sudo { "sudo" } else { "env" });
        python.args(needs_sudo.then_some("env")).arg(&search_path).current_dir(workspace.root);
        python.args(["python3", "-B", "-m", &format!("benches.scale.{script}")]);
        python.args([&programs, &tools]).stderr(Stdio::inherit());
        if needs_sudo {
            eprintln!("    This needs root: {}", step::typed(&python));
        }
        // Written only now, so that a failure leaves the earlier figures.
        let ended = python.output()?;
        ensure!(ended.status.success(), "`{}` failed ({})", step::typed(&python), ended.status);
        fs::write(file, ended.stdout).with_context(|| format!("cannot write {}", file.display()))
    })
}
