//! Why a VMM cannot be jailed.

use std::io;
use std::path::PathBuf;

/// Why a VMM cannot be jailed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot {0}: {1}")]
    Host(String, io::Error),
    #[error("the --exec-file {0:?} is not an ELF executable")]
    NotElf(PathBuf),
    #[error(
        "the --exec-file {0:?} is dynamically linked, and a jail holds no libraries: \
         link it statically"
    )]
    DynamicallyLinked(PathBuf),
    #[error("the jail {0:?} has been used before: remove it, or choose another --id")]
    Used(PathBuf),
    #[error(
        "the jail {0:?} is on a file system that is mounted `{1}`: \
         choose another --chroot-base-dir"
    )]
    MountOption(PathBuf, &'static str),
    #[error("no cgroup v1 hierarchy has the controller {0:?}: is --cgroup-version right?")]
    NoV1Controller(String),
    #[error("the cgroup v2 hierarchy has no controller {0:?}: is --cgroup-version right?")]
    NoV2Controller(String),
    #[error("no cgroup v2 hierarchy is mounted")]
    NoV2Hierarchy,
    /// Another process of the jailer has met this error.
    #[error("{0}")]
    Relayed(String),
}

/// Says what was being done when the host refused.
pub(crate) trait Context<T> {
    fn cannot(self, action: impl FnOnce() -> String) -> Result<T, Error>;
}

impl<T> Context<T> for io::Result<T> {
    fn cannot(self, action: impl FnOnce() -> String) -> Result<T, Error> {
        self.map_err(|cause| Error::Host(action(), cause))
    }
}
