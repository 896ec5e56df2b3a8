//! Child processes and files that leave nothing behind, however this process ends.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::process::{CommandExt, parent_id};
use std::path::PathBuf;
use std::process::{self, Command};

/// Has the kernel kill the child when the thread that spawns it ends, and leaves the descriptors
/// in `inherited` open in it.
pub fn tie(command: &mut Command, inherited: Vec<RawFd>) {
    let parent = process::id();
    let prepare = move || {
        // SAFETY: this option takes a number, and touches none of our memory.
        checked(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) })?;
        if parent_id() != parent {
            // It died before the request above, so no signal will come.
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        for &fd in &inherited {
            // SAFETY: this command takes a number, and only clears the close-on-exec flag.
            checked(unsafe { libc::fcntl(fd, libc::F_SETFD, 0) })?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure only makes system calls. It neither allocates nor
    // takes a lock that another thread may have held.
    unsafe { command.pre_exec(prepare) };
}

/// A file that holds `contents` and is in no directory.
pub fn anonymous_file(contents: &[u8]) -> io::Result<File> {
    // SAFETY: the name is a C string that outlives the call.
    let fd = checked(unsafe { libc::memfd_create(c"hushfire".as_ptr(), libc::MFD_CLOEXEC) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(fd) };
    file.write_all(contents)?;
    Ok(file)
}

/// A path to `file`, for this process and for a child that inherits it.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
