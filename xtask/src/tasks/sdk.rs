//! The Python SDK's wheel.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::workspace::Workspace;
use super::{setup, step};

/// Builds it in `target/wheels`.
pub fn release(workspace: &Workspace) -> Result<()> {
    build(workspace, "release", "wheels")
}

/// Builds it quickly, in the directory that the tests know as `CARGO_TARGET_TMPDIR`.
pub fn for_tests(workspace: &Workspace) -> Result<()> {
    build(workspace, "dev", "tmp/wheel")
}

/// Installs the one in `wheels`, and returns what to put on `PYTHONPATH`.
pub fn install(workspace: &Workspace, wheels: &Path) -> Result<PathBuf> {
    let packages = workspace.target.join("tmp/sdk");
    let mut pip = Command::new(setup::python_tools(workspace)?.join("pip"));
    pip.args(["install", "-q", "--upgrade", "--no-index", "hushfire", "--find-links"]).arg(wheels);
    step::execute(pip.arg("--target").arg(&packages))?;
    Ok(packages)
}

/// Builds it in `directory` within the target directory, which is emptied first.
pub fn build(workspace: &Workspace, profile: &str, directory: &str) -> Result<()> {
    // Its users take the only wheel there, and the first time there is no such directory.
    let _ = fs::remove_dir_all(workspace.target.join(directory));
    let mut maturin = Command::new(setup::python_tools(workspace)?.join("maturin"));
    maturin
        .args(["build", "--locked", "--profile", profile])
        .current_dir(workspace.root.join("sdk"));
    maturin.arg("--out").arg(workspace.target.join(directory));
    step::command("Building the SDK's wheel", &mut maturin)
}
