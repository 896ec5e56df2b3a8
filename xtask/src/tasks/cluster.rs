//! A Nomad cluster on this machine. configs/nomad/cluster does the work.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use hushfire_lab::Error::NoCache;

use super::workspace::Workspace;
use super::{setup, step};

const NOMAD_VERSION: &str = "1.11.3";

/// Returns the directory with Nomad, HAProxy and a registry, or `None` for want of micromamba.
pub fn set_up(workspace: &Workspace) -> Result<Option<PathBuf>> {
    let Some(programs) = setup::conda("nomad", NOMAD_VERSION)? else { return Ok(None) };
    setup::ip()?;
    let tools = unpack_servers(workspace)?;
    // The link may be to another version, and a cluster that is running needs it at all times.
    let (nomad, link) = (programs.join("nomad"), tools.join("nomad"));
    if fs::read_link(&link).ok().as_ref() != Some(&nomad) {
        let _ = fs::remove_file(&link);
        symlink(nomad, link)?;
    }
    Ok(Some(tools))
}

/// Returns the directory with Debian's HAProxy and registry.
pub fn unpack_servers(workspace: &Workspace) -> Result<PathBuf> {
    setup::python()?;
    let tools = hushfire_host::cache_directory().ok_or(NoCache)?.join("cluster");
    step::execute(python(workspace, false, "cluster.tools").arg(&tools)).map(|()| tools)
}

/// As [`set_up`], for a task that cannot do without them.
pub fn tools(workspace: &Workspace) -> Result<PathBuf> {
    set_up(workspace)?.context("Nomad comes from conda-forge, and `micromamba` is not on the PATH")
}

/// The directory that is `given`, or else that of a new release build.
pub fn programs(workspace: &Workspace, given: Option<&Path>) -> Result<PathBuf> {
    if given.is_none() {
        let mut build = workspace.cargo("build --release --package hushfire");
        step::command("Building Hushfire", &mut build)?;
    }
    Ok(path::absolute(given.unwrap_or(&workspace.target.join("release")))?)
}

/// Returns only an error: the cluster takes this process's place, so that Ctrl-C waits for it.
pub fn run(workspace: &Workspace, given: Option<PathBuf>) -> Result<()> {
    let (tools, programs) = (tools(workspace)?, programs(workspace, given.as_deref())?);
    let needs_sudo = !setup::is_root()?;
    let mut cluster = python(workspace, needs_sudo, "cluster");
    cluster.args([programs, tools]);
    eprintln!("==> Starting the cluster");
    if needs_sudo {
        eprintln!("    This needs root: {}", step::typed(&cluster));
    }
    Err(cluster.exec()).with_context(|| format!("cannot start `{}`", step::typed(&cluster)))
}

fn python(workspace: &Workspace, with_sudo: bool, module: &str) -> Command {
    let mut command = Command::new(if with_sudo { "sudo" } else { "python3" });
    command.args(with_sudo.then_some("python3")).args(["-B", "-m", module]);
    command.current_dir(workspace.root.join("configs/nomad"));
    command
}
