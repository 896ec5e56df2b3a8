//! The files and FIFOs that the VMM writes.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// A file cannot be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot open the {role} {path:?}: {cause}")]
pub struct OutputError {
    role: &'static str,
    path: PathBuf,
    cause: io::Error,
}

/// Opens or creates "the `role`". No write to it ever waits for a reader.
pub(crate) fn open(role: &'static str, path: &Path) -> Result<File, OutputError> {
    // A FIFO that has no reader yet can be opened only if we count as one.
    let mut options = File::options();
    options.read(true).append(true).create(true).custom_flags(libc::O_NONBLOCK);
    options.open(path).map_err(|cause| OutputError { role, path: path.to_owned(), cause })
}

/// The most bytes in a file. Writing more raises SIGXFSZ, which ends the process.
pub(crate) fn file_size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: The call writes only to `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur
}

/// Refuses to make a file of `len` bytes if writing it would bring SIGXFSZ.
pub fn check_file_size(len: u64) -> io::Result<()> {
    let is_allowed = len <= file_size_limit();
    is_allowed.then_some(()).ok_or(io::Error::other("it would exceed the limit on a file's size"))
}
