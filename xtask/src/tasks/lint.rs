//! Formatting and lints, for Rust and Python.

use std::process::Command;

use anyhow::Result;

use super::workspace::Workspace;
use super::{setup, step};

/// Their binaries exist only with the `guest` feature, and in a profile that aborts on panic.
const GUEST_PACKAGES: [&str; 4] =
    ["hushfire-boot-verifier", "hushfire-nucleus", "hushfire-monitor", "hushfire-libos"];

/// The one crate that is not a member of the workspace.
const CPUFEATURES: &str = "--manifest-path trusted-monitor/cpufeatures/Cargo.toml";

pub fn run(workspace: &Workspace) -> Result<()> {
    step::narrate("Checking Rust's formatting", || {
        step::execute(&mut workspace.cargo("fmt --check --all"))?;
        step::execute(&mut workspace.cargo(&format!("fmt --check {CPUFEATURES}")))
    })?;
    python(workspace)?;

    let clippy = |scope: &str| workspace.cargo(&format!("clippy {scope} -- --deny warnings"));
    step::command("Linting the host's code", &mut clippy("--locked --workspace --all-targets"))?;
    step::narrate("Linting the guests' code", || {
        // One at a time, as they are built: together they would share each other's features.
        for package in GUEST_PACKAGES {
            step::execute(&mut clippy(&format!("--profile guest --features guest -p {package}")))?;
        }
        step::execute(clippy(CPUFEATURES).env("CARGO_TARGET_DIR", &workspace.target))
    })
}

fn python(workspace: &Workspace) -> Result<()> {
    let tools = setup::python_tools(workspace)?;
    let tool = |name: &str, arguments: &[&str]| {
        step::execute(Command::new(tools.join(name)).current_dir(workspace.root).args(arguments))
    };
    step::narrate("Linting Python", || {
        tool("ruff", &["check"])?;
        tool("ruff", &["format", "--check"])?;
        tool("mypy", &[])
    })
}
