//! Zygote images of an installed CPython, built on first use and cached.
//!
//! `locate` finds the interpreter behind a command, `survey` asks it what it consists of,
//! `bytecode` has it compile its library, `pack` lays all that out as an image, and `cache`
//! remembers the result.

mod bytecode;
mod cache;
mod locate;
mod pack;
mod survey;

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use hushfire_protocol::Digest;
use hushfire_protocol::zygote::IndexError;

use self::cache::{Cache, Stamp};
use self::survey::Installation;

/// The interpreter to use when the user names none.
pub const DEFAULT_PYTHON: &str = "python3";

const SHIM: &str = include_str!("../../../trusted-monitor/shims/python.py");
/// Raise it when the same installation and shim would give another image.
const RECIPE: &str = "python 2";

/// A zygote image on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zygote {
    /// Where it is.
    pub path: PathBuf,
    /// The digest that deployments name it by.
    pub digest: Digest,
}

/// How far a build has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Files compiled so far.
    pub done: u64,
    /// Files to compile.
    pub total: u64,
}

/// Why there is no image.
#[derive(Debug, thiserror::Error)]
pub enum ZygoteError {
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
    /// The interpreter or its loader failed while the image was being built.
    #[error("{path} failed while the zygote image was being built: {reason}")]
    Failed {
        /// The program.
        path: PathBuf,
        /// What it said.
        reason: String,
    },
    /// The user has no cache directory.
    #[error("there is nowhere to keep zygote images: set XDG_CACHE_HOME or HOME")]
    NoCache,
    /// A file could not be read, written or run.
    #[error("cannot use {path}: {error}")]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        error: io::Error,
    },
    /// The installation does not fit in an image.
    #[error(transparent)]
    Index(#[from] IndexError),
}

/// The image of `interpreter`, which is a path or a command on `PATH`.
///
/// `progress` is called only if the image has to be built.
pub fn for_python(
    interpreter: &Path,
    progress: impl FnMut(Progress),
) -> Result<Zygote, ZygoteError> {
    cached_or_built(&Cache::of_user()?, interpreter, progress)
}

/// The executable that [`for_python`] would use, once it is known to be a supported CPython.
pub fn find_python(interpreter: &Path) -> Result<PathBuf, ZygoteError> {
    let executable = locate::executable(&Cache::of_user()?, interpreter)?;
    Installation::survey(&executable)?;
    Ok(executable)
}

fn cached_or_built(
    cache: &Cache,
    interpreter: &Path,
    progress: impl FnMut(Progress),
) -> Result<Zygote, ZygoteError> {
    let executable = locate::executable(cache, interpreter)?;
    let slot = cache.slot([RECIPE.as_bytes(), SHIM.as_bytes(), executable.as_os_str().as_bytes()]);
    let digest = slot.get_or_make(|| {
        let installation = Installation::survey(&executable)?;
        // Stamped before they are read, so that a change during the build is noticed next time.
        let mut stamps: Vec<_> = installation.landmarks().map(Stamp::of).collect();
        let bytecode = bytecode::compile(&installation, slot.scratch()?.path(), progress)?;
        let image = pack::image(&installation, &bytecode)?;
        stamps.push(Stamp::of(&slot.replace_image(&image.digest, &[&image.index, &image.blocks])?));
        Ok((image.digest, stamps))
    })?;
    Ok(Zygote { path: slot.image_path(&digest), digest })
}

/// Names the file that an I/O error is about.
fn at(path: &Path) -> impl FnOnce(io::Error) -> ZygoteError {
    move |error| ZygoteError::File { path: path.into(), error }
}

/// Runs `command` to its end. The inner error is what it said, if it failed.
fn output_of(command: &mut Command) -> Result<Result<Vec<u8>, String>, ZygoteError> {
    let output = command.stdin(Stdio::null()).output();
    Ok(verdict(output.map_err(at(command.get_program().as_ref()))?))
}

fn verdict(output: Output) -> Result<Vec<u8>, String> {
    match String::from_utf8_lossy(&output.stderr).trim() {
        _ if output.status.success() => Ok(output.stdout),
        "" => Err(output.status.to_string()),
        said => Err(said.into()),
    }
}

#[cfg(test)]
mod tests;
