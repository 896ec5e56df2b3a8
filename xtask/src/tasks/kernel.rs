//! The guest's Linux and its root file system, which `kernels/build.sh` builds and caches.

use std::process::Command;

use anyhow::Result;
use hushfire_lab::Error;

use super::workspace::Workspace;
use super::{setup, step};

const SOURCE: &str = "/usr/src/linux-source-6.12.tar.xz";

/// A file from each package that the build needs, beyond the C compiler that Rust links with.
const NEEDS: [(&str, &str); 11] = [
    (SOURCE, "linux-source-6.12"),
    ("/usr/bin/bc", "bc"),
    ("/usr/bin/bison", "bison"),
    ("/usr/bin/flex", "flex"),
    ("/usr/bin/lz4", "lz4"),
    ("/usr/bin/make", "make"),
    ("/usr/bin/zstd", "zstd"),
    ("/usr/include/gelf.h", "libelf-dev"),
    ("/usr/sbin/mke2fs", "e2fsprogs"),
    ("/usr/sbin/veritysetup", "cryptsetup-bin"),
    // The program itself may be the dynamically linked one.
    ("/var/lib/dpkg/info/busybox-static.list", "busybox-static"),
];

pub fn run(workspace: &Workspace) -> Result<()> {
    NEEDS.iter().try_for_each(|(file, package)| setup::require_file(file, package))?;
    let cache = hushfire_host::cache_directory().ok_or(Error::NoCache)?.join("kernels");
    let mut build = Command::new(workspace.root.join("kernels/build.sh"));
    step::command(
        "Building Linux (ten CPU minutes, unless it is cached)",
        build.arg(cache).arg(SOURCE),
    )
}
