//! The system calls that `std` lacks.

use std::ffi::{CStr, CString, c_int, c_uint, c_ulong};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::Path;
use std::process::Command;
use std::{io, mem, ptr};

/// Closes every descriptor from `first` on.
///
/// # Safety
///
/// Nothing may own one of them.
pub unsafe fn close_from(first: c_uint) -> io::Result<()> {
    // SAFETY: The call takes only numbers, and the caller vouches for the descriptors.
    check(unsafe { libc::syscall(libc::SYS_close_range, first, c_uint::MAX, 0) })
}

/// Gives the child's pid in the parent, and `None` in the child.
///
/// # Safety
///
/// This must be the process's only thread.
pub unsafe fn fork() -> io::Result<Option<u32>> {
    // SAFETY: With no other thread, the child inherits no lock or value in mid-change.
    let pid = unsafe { libc::fork() };
    check(pid).map(|()| (pid != 0).then_some(pid.unsigned_abs()))
}

/// Asks again, once `command` has changed the user, for the signal that this process was to get at
/// its parent's death. The kernel forgets it at that change.
pub fn keep_death_signal(command: &mut Command) -> io::Result<()> {
    let (mut signal, parent): (c_int, _) = (0, parent_id());
    // SAFETY: The call writes one `int`, to `signal`.
    check(unsafe { libc::prctl(libc::PR_GET_PDEATHSIG, &raw mut signal) })?;
    let ask_again = move || {
        // SAFETY: This option takes only a number.
        check(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, signal as c_ulong) })?;
        let has_missed_it = signal != 0 && parent_id() != parent;
        if has_missed_it { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    };
    // SAFETY: The closure only makes system calls.
    unsafe { command.pre_exec(ask_again) };
    Ok(())
}

pub fn new_session() -> io::Result<()> {
    // SAFETY: The call touches no memory.
    check(unsafe { libc::setsid() })
}

/// Creates the namespace that `kind`, a `CLONE_NEW…` flag, names.
pub fn unshare(kind: c_int) -> io::Result<()> {
    // SAFETY: The call touches no memory, and a new namespace leaves every descriptor valid.
    check(unsafe { libc::unshare(kind) })
}

pub fn join_network_namespace(namespace: &File) -> io::Result<()> {
    // SAFETY: The call touches no memory, and the descriptor is borrowed for its duration.
    check(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) })
}

/// Makes the mounts at and under `path` receive mounts from their peers, and send none.
pub fn make_slave(path: &CStr) -> io::Result<()> {
    mount_at(path, libc::MS_SLAVE | libc::MS_REC)
}

/// Makes a directory a mount point, and keeps what is mounted under it.
pub fn bind_onto_itself(path: &Path) -> io::Result<()> {
    mount_at(&c_path(path)?, libc::MS_BIND | libc::MS_REC)
}

fn mount_at(path: &CStr, flags: c_ulong) -> io::Result<()> {
    // SAFETY: The call only reads the C string. With these flags it needs no type and no data.
    check(unsafe { libc::mount(path.as_ptr(), path.as_ptr(), ptr::null(), flags, ptr::null()) })
}

/// Makes the working directory the root. The old root lands on top of it, and is detached from
/// there, so that it needs no directory of its own (see `pivot_root(2)`).
pub fn pivot_root_here() -> io::Result<()> {
    let here = c".".as_ptr();
    // SAFETY: Both calls only read a static C string.
    unsafe {
        check(libc::syscall(libc::SYS_pivot_root, here, here))?;
        check(libc::umount2(here, libc::MNT_DETACH))
    }
}

/// The `ST_…` flags of the mount that holds `file`.
pub fn mount_flags(file: &File) -> io::Result<c_ulong> {
    // SAFETY: `statvfs` is integers, for which zeros are valid, and the call writes only to it.
    unsafe {
        let mut status: libc::statvfs = mem::zeroed();
        check(libc::fstatvfs(file.as_raw_fd(), &mut status)).map(|()| status.f_flag)
    }
}

/// Creates a node that only its owner may use.
pub fn make_character_device(path: &Path, number: libc::dev_t) -> io::Result<()> {
    let path = c_path(path)?;
    // SAFETY: The call only reads the C string, which outlives it.
    check(unsafe { libc::mknod(path.as_ptr(), libc::S_IFCHR | 0o600, number) })
}

pub fn set_limit(resource: libc::__rlimit_resource_t, value: u64) -> io::Result<()> {
    // SAFETY: The call only reads the temporary, which outlives it.
    check(unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: value, rlim_max: value }) })
}

pub fn microseconds(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: The call writes only to `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1_000
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
