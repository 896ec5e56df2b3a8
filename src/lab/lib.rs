//! The lab: an emulated machine with a standard `/dev/kvm`, for hosts that have none and for
//! checking guests under hardware semantics.
//!
//! QEMU, without acceleration, emulates AMD-V and boots Debian's cloud kernel. The host's root
//! file system is shared by virtio-fs, so a command runs there just as it is installed here. The
//! lab is not a sandbox: the command can read and write whatever its caller can.
//!
//! One run, in order: `parts` finds the kernel, `job` turns the command into a script,
//! `initramfs` packs that with `init.sh`, `machine` starts the emulator, and `relay` carries the
//! standard streams and the exit status.

mod emulator;
mod initramfs;
mod job;
mod machine;
mod parts;
mod relay;

use std::io;
use std::path::PathBuf;
use std::process::Command;

pub use emulator::Emulator;
use machine::Machine;
use parts::Parts;

/// Why the lab could not run a command.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A program that the lab needs is not on the host.
    #[error("the lab needs a Debian package: run `sudo apt-get install {0}`")]
    MissingPackage(&'static str),
    /// The host's package sources do not offer the kernel.
    #[error("the lab boots Debian's 6.12 cloud kernel, which only Debian 12 and 13 offer")]
    NoKernel,
    /// There is nowhere to keep the kernel.
    #[error("there is no cache directory: set HOME or XDG_CACHE_HOME")]
    NoCache,
    /// A step of the set-up failed.
    #[error("cannot set up the lab: `{command}` failed: {output}")]
    SetUp {
        /// The program that failed.
        command: String,
        /// What it wrote to standard error.
        output: String,
    },
    /// The command cannot be handed to `execve`.
    #[error("the command contains a NUL byte")]
    Nul(#[from] shlex::QuoteError),
    /// The machine ended, or never started.
    #[error("the lab stopped before the command ended; its console said:\n{0}")]
    Stopped(String),
    /// An operation on the host failed.
    #[error("cannot {0}: {1}")]
    Io(&'static str, io::Error),
}

/// Names the operation that an I/O error interrupted.
fn cannot(operation: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| Error::Io(operation, error)
}

/// A lab that is ready to boot.
pub struct Lab {
    emulator: Emulator,
    parts: Parts,
}

impl Lab {
    /// Whether [`Lab::set_up`] has nothing left to download.
    pub fn is_downloaded() -> bool {
        Parts::locate().is_ok_and(|parts| parts.exist())
    }

    /// The directory with Debian's kernel, `vmlinuz`, and its modules, which is downloaded first.
    pub fn kernel_directory() -> Result<PathBuf, Error> {
        let parts = Parts::locate()?;
        parts.download_once().map(|()| parts.0)
    }

    /// Finds the emulator and, on first use, downloads the kernel. Needs no privileges.
    pub fn set_up() -> Result<Self, Error> {
        let emulator = Emulator::find()?;
        let parts = Parts::locate()?;
        parts.download_once()?;
        Ok(Self { emulator, parts })
    }

    /// Boots the lab and runs `command`'s program, with its arguments, environment and working
    /// directory, on this process's standard streams. Returns the exit status, which is 128 + N
    /// if signal N ended it.
    ///
    /// Only `TMPDIR` differs: it names a directory that vanishes with the lab.
    pub fn run(&self, command: &Command) -> Result<u8, Error> {
        let script = job::script(command)?;
        let initramfs =
            initramfs::pack(&self.parts, &script).map_err(cannot("make the lab's initramfs"))?;
        let (machine, ports) = Machine::start(&self.emulator, &self.parts.kernel(), &initramfs)
            .map_err(cannot("start the lab"))?;
        let status = relay::until_exit(ports).map_err(cannot("pass on the command's output"))?;
        status.ok_or_else(|| Error::Stopped(machine.console()))
    }
}
