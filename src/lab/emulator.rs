//! The programs that the lab needs on the host.

use std::path::PathBuf;

use crate::Error;

/// QEMU, and the server that shares the host's files with it.
pub struct Emulator {
    pub(crate) qemu: PathBuf,
    pub(crate) virtiofsd: PathBuf,
}

impl Emulator {
    /// Finds them, or names the next package to install.
    pub fn find() -> Result<Self, Error> {
        let installed = |paths: &[&str], package| {
            let found = paths.iter().map(PathBuf::from).find(|path| path.is_file());
            found.ok_or(Error::MissingPackage(package))
        };
        Ok(Self {
            qemu: installed(&["/usr/bin/qemu-system-x86_64"], "qemu-system-x86")?,
            // Debian 12 ships it with QEMU; Debian 13 gives it a package of its own.
            virtiofsd: installed(
                &["/usr/lib/qemu/virtiofsd", "/usr/libexec/virtiofsd"],
                "virtiofsd",
            )?,
        })
    }
}
