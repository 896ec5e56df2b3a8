//! What the host offers: KVM, SNP, and the programs that make up the lab.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::{env, io};

use crate::Error;

/// `KVM_GET_API_VERSION`, and the only answer that Linux has ever given to it.
const KVM_GET_API_VERSION: libc::Ioctl = 0xAE00;
const KVM_API_VERSION: i32 = 12;

/// Checks that this process can use `/dev/kvm`.
pub fn kvm() -> io::Result<()> {
    let device = File::options().read(true).write(true).open("/dev/kvm")?;
    // SAFETY: this request carries no pointer, so the kernel touches none of our memory.
    match unsafe { libc::ioctl(device.as_raw_fd(), KVM_GET_API_VERSION, 0) } {
        KVM_API_VERSION => Ok(()),
        _ => Err(io::Error::other("it is not a KVM device")),
    }
}

/// Whether the host's KVM has SEV-SNP turned on.
pub fn has_snp() -> bool {
    fs::read("/sys/module/kvm_amd/parameters/sev_snp").is_ok_and(|value| value.starts_with(b"Y"))
}

/// Where Hushfire keeps what it can make again, by the XDG base directory rules.
pub fn cache_directory() -> Result<PathBuf, Error> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = named.or_else(|| Some(env::home_dir()?.join(".cache"))).ok_or(Error::NoCache)?;
    Ok(base.join("hushfire"))
}

/// The programs that emulate the lab's machine.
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
