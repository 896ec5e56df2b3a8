//! The programs in `tests/clients`, which drive Hushfire with other projects' libraries.

use std::process::Command;

use anyhow::{Result, ensure};

use super::workspace::Workspace;
use super::{setup, step};

pub fn run(workspace: &Workspace) -> Result<()> {
    setup::require("go", &["version"], "golang-go")?;
    // The tests know this directory as `CARGO_TARGET_TMPDIR`.
    let builds = workspace.target.join("tmp/clients");
    let sources = workspace.root.join("tests/clients");
    step::narrate("Building the clients (three CPU minutes, unless they are cached)", || {
        let in_go_module = |program: &str, arguments: &str| {
            let mut command = Command::new(program);
            command.current_dir(sources.join("go-sdk")).args(arguments.split_whitespace());
            command.env("CGO_ENABLED", "0");
            command
        };
        let unformatted = in_go_module("go", "run cmd/gofmt -l .").output()?.stdout;
        ensure!(unformatted.is_empty(), "run `go fmt` in tests/clients/go-sdk");
        step::execute(in_go_module("go", "build -buildvcs=false -o").arg(builds.join("go-sdk")))?;

        ["fmt --check", "clippy --locked -- --deny warnings", "build --locked"].iter().try_for_each(
            |task| {
                let mut cargo = workspace.cargo(task);
                step::execute(
                    cargo.current_dir(sources.join("fctools")).env("CARGO_TARGET_DIR", &builds),
                )
            },
        )
    })
}
