//! What several of our programs ask of the host's Linux.

pub mod child;
pub mod durable;
pub mod post;
pub mod scratch_cgroup;
pub mod sync;
pub mod testing;

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

/// The request, and the only answer that a stable KVM has ever given to it.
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

/// Where Hushfire keeps what it can make again. `None` if the user has no home.
pub fn cache_directory() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("hushfire"))
}
