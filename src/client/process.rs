//! A child `firecracker` that leaves nothing behind, however this process ends.
//!
//! The kernel kills it with its parent. Its socket has a name only until we have connected, and the
//! signals that would end us wait until that name is gone.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use crate::{Connection, Error, TransportError};

/// The kernel's timer slack adds about as much again.
const POLL_INTERVAL: Duration = Duration::from_micros(50);
const LISTEN_TIMEOUT: Duration = Duration::from_secs(60);

/// The process. It is not `Send`, because "its parent" means the thread that started it.
#[derive(Debug)]
pub struct Process(Child, PhantomData<*const ()>);

impl Process {
    /// Starts `program` with `shared` open at the same [`path_of`], and connects to its API.
    pub fn start(program: &Path, shared: &File) -> Result<(Self, Connection), Error> {
        let held = HeldSignals::new();
        let directory = tempfile::tempdir().map_err(Error::Scratch)?;
        // Named through a descriptor, the socket's path is short enough whatever TMPDIR is.
        let handle = File::open(&directory).map_err(Error::Scratch)?;
        let socket = path_of(&handle).join("api.sock");

        let mut command = Command::new(program);
        command.arg("--api-sock").arg(&socket);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let (parent, mask, inherited) =
            (process::id(), held.0, [shared.as_raw_fd(), handle.as_raw_fd()]);
        // SAFETY: between fork and exec the closure only makes system calls. It neither allocates
        // nor takes a lock that another thread may have held.
        unsafe { command.pre_exec(move || prepare_child(parent, &mask, &inherited)) };
        let child = command.spawn().map_err(|error| Error::Spawn(program.into(), error))?;

        let mut process = Self(child, PhantomData);
        let connection = process.connect(&socket)?;
        Ok((process, connection))
    }

    fn connect(&mut self, socket: &Path) -> Result<Connection, TransportError> {
        let deadline = Instant::now() + LISTEN_TIMEOUT;
        loop {
            let error = match Connection::open(socket) {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            if self.0.try_wait()?.is_some() {
                return Err(self.last_words());
            }
            let early = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused);
            if !early || Instant::now() > deadline {
                return Err(error.into());
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// Ends the process if it has not ended, and reports how it did and what it said.
    pub fn last_words(&mut self) -> TransportError {
        let mut end = || {
            self.0.kill()?;
            let mut said = Vec::new();
            if let Some(mut stderr) = self.0.stderr.take() {
                stderr.read_to_end(&mut said)?;
            }
            let said = String::from_utf8_lossy(&said).trim().into();
            Ok(TransportError::Ended { status: self.0.wait()?, said })
        };
        end().unwrap_or_else(TransportError::Connection)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A VM has no state worth a clean shutdown. Neither call fails for a child of ours.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A file that is in no directory.
pub fn anonymous_file() -> io::Result<File> {
    // SAFETY: the name is a C string that outlives the call.
    let fd = checked(unsafe { libc::memfd_create(c"hushfire".as_ptr(), libc::MFD_CLOEXEC) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

/// A path to `file`, for this process and for a child that inherits it.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn prepare_child(parent: u32, mask: &libc::sigset_t, inherited: &[RawFd]) -> io::Result<()> {
    // SAFETY: this option takes a number, and touches none of our memory.
    checked(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) })?;
    if parent_id() != parent {
        // It died before the request above, so no signal will come.
        return Err(ErrorKind::BrokenPipe.into());
    }
    for &fd in inherited {
        // SAFETY: this command takes a number, and only clears the descriptor's close-on-exec flag.
        checked(unsafe { libc::fcntl(fd, libc::F_SETFD, 0) })?;
    }
    set_signal_mask(mask);
    Ok(())
}

/// Holds back this thread's signals until it is dropped. It keeps the mask to return to.
struct HeldSignals(libc::sigset_t);

impl HeldSignals {
    fn new() -> Self {
        let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: both pointers are to whole sets, and any bytes make a valid set.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
            Self(before.assume_init())
        }
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        set_signal_mask(&self.0);
    }
}

fn set_signal_mask(mask: &libc::sigset_t) {
    // SAFETY: the call only reads `mask`, and a null pointer declines the old one.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, ptr::null_mut()) };
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
