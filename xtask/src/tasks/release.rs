//! What a release consists of: an archive of the static programs, the SDK's wheel, and their hashes.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::workspace::Workspace;
use super::{sdk, step};

const PROGRAMS: [&str; 4] = ["firecracker", "hushfire", "hushfire-agent", "jailer"];
const NAME: &str = concat!("hushfire-", env!("CARGO_PKG_VERSION"), "-x86_64-linux");

pub fn run(workspace: &Workspace) -> Result<()> {
    build(workspace)?;
    // It makes the directory anew.
    sdk::build(workspace, "release", "dist")?;
    let directory = workspace.target.join("dist");
    step::narrate(&format!("Packing {}", directory.display()), || {
        let mut tar =
            tar(&workspace.target.join("release"), &directory.join(format!("{NAME}.tar.gz")));
        tar.args(["--gzip", &format!("--transform=s,^,{NAME}/,")]).args(PROGRAMS);
        step::execute(tar.arg("--directory").arg(workspace.root).arg("LICENSE"))?;

        let names = fs::read_dir(&directory)?.map(|entry| Ok(entry?.file_name()));
        let mut hash = Command::new("sha256sum");
        hash.current_dir(&directory).args(names.collect::<Result<Vec<_>>>()?);
        step::execute(hash.stdout(File::create(directory.join("SHA256SUMS"))?))
    })
}

pub fn build(workspace: &Workspace) -> Result<()> {
    let mut build = workspace.cargo("build --locked --release --package hushfire");
    step::command("Building the programs (a few minutes at first)", &mut build)
}

/// Archives the names and contents of files in `from`, and nothing that differs between builds.
pub fn tar(from: &Path, archive: &Path) -> Command {
    let mut tar = Command::new("tar");
    tar.args(["--create", "--format=ustar", "--sort=name", "--mtime=@0", "--mode=0755"]);
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--hard-dereference"]);
    tar.arg("--file").arg(archive).arg("--directory").arg(from);
    tar
}
