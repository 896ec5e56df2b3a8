//! From a fresh clone to a checked result.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use hushfire_lab::host;

use super::workspace::Workspace;
use super::{setup, step};

pub fn run(workspace: &Workspace) -> Result<()> {
    let start = Instant::now();
    setup::python()?;
    let kvm = host::kvm();
    if let Err(error) = &kvm {
        eprintln!("/dev/kvm is not usable ({error}), so the microVM will run in an emulator.");
        setup::lab()?;
    }
    step::command(
        "Building the VMM, the boot verifier, the monitor and the client (a few minutes at first)",
        &mut workspace.cargo("build --release --package hushfire"),
    )?;

    let simulate = kvm.is_err() || !host::has_snp();
    if simulate {
        eprintln!(
            "This host has no SEV-SNP, so the demo simulates it: every step and check is the \
             real one,\nbut nothing is protected from the host."
        );
    }
    let here = env::current_dir()?;
    let hushfire = |name: &str| {
        let mut command = Command::new(shortened(&workspace.release_binary("hushfire"), &here));
        command.arg("run").arg(shortened(&workspace.root.join("examples/hello.py"), &here));
        command.args(["--input", &format!(r#"{{"name":"{name}"}}"#)]);
        command.args(simulate.then_some("--simulate"));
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
