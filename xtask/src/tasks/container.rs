//! A node's container image: the static programs, and nothing else.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::release::{self, tar};
use super::workspace::Workspace;
use super::{setup, step};

const PROGRAMS: [&str; 3] = ["firecracker", "hushfire", "jailer"];
/// A number, since Kubernetes cannot tell that a name is not root's.
const USER: &str = "65532:65532";
const EPOCH: &str = "1970-01-01T00:00:00Z";

pub fn set_up() -> Result<()> {
    setup::require("umoci", &["--version"], "umoci")
}

pub fn run(workspace: &Workspace) -> Result<()> {
    set_up()?;
    release::build(workspace)?;
    let (programs, directory) =
        (workspace.target.join("release"), workspace.target.join("container"));
    step::narrate("Packing the image", || pack(&programs, &directory))?;

    let mut push = Command::new("skopeo");
    push.arg("copy").arg(format!("oci-archive:{}", directory.join("hushfire.tar").display()));
    push.arg(concat!("docker://REGISTRY/hushfire:", env!("CARGO_PKG_VERSION")));
    eprintln!("\nTo push it:\n    {}", step::typed(&push));
    Ok(())
}

/// Makes `directory` anew, with the OCI archive `hushfire.tar` of the programs in `programs`.
fn pack(programs: &Path, directory: &Path) -> Result<()> {
    // The first time there is no such directory.
    let _ = fs::remove_dir_all(directory);
    fs::create_dir_all(directory)?;
    let (layer, layout) = (directory.join("layer.tar"), directory.join("layout"));
    let umoci = |arguments: &str| {
        step::execute(
            Command::new("umoci").current_dir(directory).args(arguments.split_whitespace()),
        )
    };
    let image = concat!("--image layout:", env!("CARGO_PKG_VERSION"));

    let in_bin = ["--transform=s,^[.],bin,", "--no-recursion", "."];
    step::execute(tar(programs, &layer).args(in_bin).args(PROGRAMS.map(|it| format!("./{it}"))))?;
    umoci("init --layout layout")?;
    umoci(&format!("new {image}"))?;
    umoci(&format!("raw add-layer {image} --history.created {EPOCH} layer.tar"))?;
    umoci(&format!(
        "config {image} --no-history --created {EPOCH} --author Hushfire --config.user {USER} \
         --config.env PATH=/bin --config.entrypoint /bin/hushfire --config.exposedports 4151/tcp"
    ))?;
    // Each step has left a manifest behind, and the first holds the time.
    umoci("gc --layout layout")?;
    step::execute(tar(&layout, &directory.join("hushfire.tar")).args([
        "blobs",
        "index.json",
        "oci-layout",
    ]))?;
    fs::remove_file(layer)?;
    Ok(fs::remove_dir_all(layout)?)
}

#[cfg(test)]
mod tests {
    use std::fs::{File, Permissions};
    use std::os::unix::fs::PermissionsExt;
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    /// The archive of programs that each hold `text`, and have that `mode` and `age`.
    fn archive(text: &str, mode: u32, age: Duration) -> Vec<u8> {
        let programs = tempfile::tempdir().unwrap();
        for path in PROGRAMS.map(|name| programs.path().join(name)) {
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
            File::open(path).unwrap().set_modified(UNIX_EPOCH + age).unwrap();
        }
        let directory = programs.path().join("container");
        pack(programs.path(), &directory).unwrap();
        fs::read(directory.join("hushfire.tar")).unwrap()
    }

    #[test]
    fn the_image_depends_on_the_programs_bytes_alone() {
        let first = archive("one", 0o755, Duration::from_secs(1));
        assert!(first == archive("one", 0o700, Duration::from_secs(2)));
        assert!(first != archive("two", 0o755, Duration::from_secs(1)));
    }
}
