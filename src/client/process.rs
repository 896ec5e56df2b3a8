//! A child `firecracker` that leaves nothing behind, however this process ends.
//!
//! The kernel kills it with its parent. Its socket has a name only until we have connected, and the
//! signals that would end us wait until that name is gone.

use std::fs::File;
use std::io::Read;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::ptr;

use hushfire_host::child::{self, path_of};

use crate::{Connection, Error, TransportError};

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
        child::tie(&mut command, vec![shared.as_raw_fd(), handle.as_raw_fd()]);
        let mask = held.0;
        let release_signals = move || {
            set_signal_mask(&mask);
            Ok(())
        };
        // SAFETY: between fork and exec the closure only makes a system call. It neither allocates
        // nor takes a lock that another thread may have held.
        unsafe { command.pre_exec(release_signals) };
        let child = command.spawn().map_err(|error| Error::Spawn(program.into(), error))?;

        let mut process = Self(child, PhantomData);
        match Connection::to_child(&socket, &mut process.0).map_err(TransportError::from)? {
            Some(connection) => Ok((process, connection)),
            None => Err(process.last_words().into()),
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
