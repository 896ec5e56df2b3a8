//! The dependencies' licences and sources, and what has been published against them.

use std::process::Command;

use anyhow::{Context, Result};

use super::workspace::Workspace;
use super::{setup, step};

const CARGO_DENY_VERSION: &str = "0.19.0";

/// The advisories come from RustSec's repository, or if `is_offline`, from the last copy of it.
pub fn run(workspace: &Workspace, is_offline: bool) -> Result<()> {
    let programs = setup::conda("cargo-deny", CARGO_DENY_VERSION)?;
    let programs = programs
        .context("cargo-deny comes from conda-forge, and `micromamba` is not on the PATH")?;
    let mut deny = Command::new(programs.join("cargo-deny"));
    // The root is a package too, and would otherwise stand for all.
    deny.current_dir(workspace.root).args(["--workspace", "--locked"]);
    deny.args(["check", "licenses", "sources", "advisories"]);
    step::command("Auditing the dependencies", deny.args(is_offline.then_some("--disable-fetch")))
}
