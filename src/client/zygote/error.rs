//! Why there is no zygote image.

use std::path::PathBuf;

use hushfire_protocol::zygote::IndexError;

use crate::files::FileError;
use crate::function::Language;

/// Why there is no image.
#[derive(Debug, thiserror::Error)]
pub enum ZygoteError {
    /// Options that exclude each other were given.
    #[error("give one of `requirements`, `packages` and `oci`, or else an `image` alone")]
    Ambiguous,
    /// The function is an executable that cannot run, for this reason.
    #[error("cannot run the executable: {0}")]
    Executable(String),
    /// No such command is on `PATH`.
    #[error("cannot find {0} on PATH: install CPython 3.9 or later, or give its path")]
    NotFound(PathBuf),
    /// The program is something else, or too old.
    #[error("{path} is not CPython 3.9 or later for x86-64 Linux: {reason}")]
    Unsupported {
        /// The program.
        path: PathBuf,
        /// What it is, or what it said.
        reason: String,
    },
    /// The program is missing, something else than Node.js, or too old.
    #[error("cannot use {path} as Node.js 18 or later for x86-64 Linux: {reason}")]
    Node {
        /// The program.
        path: PathBuf,
        /// What it is, or what it said.
        reason: String,
    },
    /// The options are for another kind of function.
    #[error("the function is {0}, and the options for its image are not")]
    Language(Language),
    /// The interpreter or its loader failed while the image was being built.
    #[error("{path} failed while the zygote image was being built: {reason}")]
    Failed {
        /// The program.
        path: PathBuf,
        /// What it said.
        reason: String,
    },
    /// pip could not get the wheels.
    #[error("pip cannot get the packages in {path}:\n{said}")]
    Pip {
        /// The requirements file.
        path: PathBuf,
        /// What pip said.
        said: String,
    },
    /// A name among the imports is not one that `import` takes.
    #[error("{0:?} is not the name of a module")]
    ModuleName(String),
    /// The user has no cache directory.
    #[error("there is nowhere to keep zygote images: set XDG_CACHE_HOME or HOME")]
    NoCache,
    /// A file could not be read, written or run, or does not hold what it should.
    #[error(transparent)]
    File(#[from] FileError),
    /// The files do not fit in an image.
    #[error(transparent)]
    Index(#[from] IndexError),
}
