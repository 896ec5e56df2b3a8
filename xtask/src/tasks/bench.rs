//! Sets up and builds the benchmarks, and runs them.

use std::process::Command;

use anyhow::Result;

use super::workspace::Workspace;
use super::{kernel, setup, step};

const BOOT_LINUX: [&str; 3] = ["virtio", "linux-boot", "firmware"];

pub fn rows(workspace: &Workspace, names: &[String], json: bool) -> Result<()> {
    setup::pip()?;
    if names.is_empty() || names.iter().any(|name| BOOT_LINUX.contains(&name.as_str())) {
        setup::ip()?;
        setup::require_file("/usr/share/ovmf/OVMF.fd", "ovmf")?;
        set_up_linux(workspace)?;
    }
    step::execute(program(workspace)?.args(names).args(json.then_some("--json")))
}

pub fn paper(workspace: &Workspace, boots: Option<&str>) -> Result<()> {
    set_up_linux(workspace)?;
    let mut benches = program(workspace)?;
    benches.arg("--paper").arg(workspace.target.join("paper"));
    step::execute(benches.args(boots.map(|count| format!("--boots={count}"))))
}

fn set_up_linux(workspace: &Workspace) -> Result<()> {
    setup::lab()?;
    kernel::run(workspace)
}

fn program(workspace: &Workspace) -> Result<Command> {
    let mut build =
        workspace.cargo("build --release --package hushfire --package hushfire-benches");
    step::command("Building Hushfire and its benchmarks", &mut build)?;
    Ok(Command::new(workspace.release_binary("hushfire-benches")))
}
