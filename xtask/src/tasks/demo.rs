//! From a fresh clone to a checked result.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::Result;

use super::workspace::Workspace;
use super::{setup, step};

/// `trust` holds the options that check a real chip's report.
pub fn run(workspace: &Workspace, trust: &[OsString]) -> Result<()> {
    let start = Instant::now();
    setup::python()?;
    if let Err(error) = hushfire_host::kvm() {
        eprintln!("/dev/kvm is not usable ({error}), so the microVM will run in an emulator.");
        setup::lab()?;
    }
    step::command(
        "Building the VMM, the boot verifier, the monitor and the client (a few minutes at first)",
        &mut workspace.cargo("build --release --package hushfire"),
    )?;

    if trust.is_empty() {
        let why = if hushfire_host::has_snp() {
            "Checking this host's SEV-SNP needs `-- --cert VCEK --min-tcb VERSIONS`"
        } else {
            "This host has no SEV-SNP"
        };
        eprintln!("{why}, so the demo simulates it.");
        eprintln!("The guest and every check are the real ones, but nothing is protected.");
    }
    let here = env::current_dir()?;
    let hushfire = |name: &str| {
        let mut command = Command::new(shortened(&workspace.release_binary("hushfire"), &here));
        command.arg("run").arg(shortened(&workspace.root.join("examples/hello.py"), &here));
        command.args(["--input", &format!(r#"{{"name":"{name}"}}"#)]);
        command.args(trust).args(trust.is_empty().then_some("--simulate"));
        command
    };
    let mut call = hushfire("Ada");
    call.arg("--verbose");
    step::command(&format!("Running {}", step::typed(&call)), &mut call)?;

    eprintln!("\nThe demo took {:.0} s. Edit the function, or try:", start.elapsed().as_secs_f64());
    eprintln!("    {}", step::typed(&hushfire("Grace")));
    Ok(())
}

/// `path` relative to `here` if it lies below it. It keeps a slash, so a shell will run it.
fn shortened(path: &Path, here: &Path) -> PathBuf {
    let relative = path.strip_prefix(here).ok().filter(|rest| rest.components().count() > 1);
    relative.unwrap_or(path).to_owned()
}
