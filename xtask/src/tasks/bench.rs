//! Sets up and builds the benchmarks, and runs them.

use std::process::Command;

use anyhow::Result;

use super::workspace::Workspace;
use super::{cluster, kernel, sdk, setup, step};

const BOOT_LINUX: [&str; 3] = ["virtio", "linux-boot", "firmware"];

pub fn rows(workspace: &Workspace, names: &[String], json: bool) -> Result<()> {
    setup::pip()?;
    setup::require("curl", &["--version"], "curl")?;
    setup::require("openssl", &["version"], "openssl")?;
    setup::require("node", &["--version"], "nodejs")?;
    setup::redis()?;
    let has_any =
        |of: &[&str]| names.is_empty() || names.iter().any(|name| of.contains(&name.as_str()));
    if has_any(&["join"]) {
        cluster::unpack_servers(workspace)?;
    }
    if has_any(&BOOT_LINUX) {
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

/// Times each feature at many sizes, through the SDK, a node and the command line.
pub fn wide(workspace: &Workspace) -> Result<()> {
    program(workspace)?;
    sdk::release(workspace)?;
    let packages = sdk::install(workspace, &workspace.target.join("wheels"))?;
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", packages).arg(workspace.root.join("benches/wide.py"));
    step::execute(python.arg(workspace.release_binary("hushfire")))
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
