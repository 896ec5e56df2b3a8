//! CPython's own regression suite, natively and in trustlets.

use std::process::Command;

use anyhow::{Context, Result};

use super::workspace::Workspace;
use super::{setup, step};

pub fn run(workspace: &Workspace, modules: &[String]) -> Result<()> {
    hushfire_host::kvm().context("the suite needs /dev/kvm")?;
    setup::python()?;
    let minor =
        Command::new("python3").args(["-c", "import sys; print(sys.version_info[1])"]).output();
    let package = format!("libpython3.{}-testsuite", String::from_utf8(minor?.stdout)?.trim());
    setup::require("python3", &["-c", "import test.test_os"], &package)?;
    step::command("Building Hushfire", &mut workspace.cargo("build --release --package hushfire"))?;

    let mut compare = Command::new("python3");
    compare.arg("-B").arg(workspace.root.join("tests/cpython/compare.py"));
    step::execute(compare.arg(workspace.release_binary("hushfire")).args(modules))
}
