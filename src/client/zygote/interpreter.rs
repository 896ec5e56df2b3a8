//! Runs the CPython that an image is made of, and asks it what it is.

use std::ffi::{CString, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::ZygoteError;
use crate::files::at;

/// Valid in any Python, so that one which cannot run the survey says what it is.
const CHECK_VERSION: &str = "import platform, sys; \
    name, machine = platform.python_implementation(), platform.machine(); \
    sys.exit(0 if (name, machine) == ('CPython', 'x86_64') and sys.version_info >= (3, 9) \
    else 'it is %s %s on %s' % (name, platform.python_version(), machine))";

/// What `survey.py` prints.
#[derive(Deserialize)]
pub struct Layout {
    pub library: PathBuf,
    /// Such as `lib/python3.11`.
    pub library_in_prefix: PathBuf,
    pub extensions: PathBuf,
    pub time_zones: Option<PathBuf>,
    /// Such as `cpython-311`.
    pub cache_tag: String,
    /// The modules that start-up reads.
    pub first_files: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Interpreter {
    pub executable: PathBuf,
    /// All that it has.
    pub environment: Vec<(OsString, OsString)>,
    /// The directory that it sees as `/`, if it came in a container image.
    pub root: Option<CString>,
}

impl Interpreter {
    pub fn on_host(executable: &Path) -> Self {
        let environment = env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH").collect();
        Self { executable: executable.into(), environment, root: None }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.executable);
        command.env_clear().envs(self.environment.iter().cloned()).current_dir("/").arg("-B");
        if let Some(root) = self.root.clone() {
            // An auditor builds from someone else's image, so its code gets neither their files nor
            // their network. No user is mapped, so `exec` drops the right to leave the root.
            let confine = move || {
                // SAFETY: both paths end in a zero, and outlive the calls.
                let failed = unsafe {
                    libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNET | libc::CLONE_NEWIPC)
                        != 0
                        || libc::chroot(root.as_ptr()) != 0
                        || libc::chdir(c"/".as_ptr()) != 0
                };
                if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
            };
            // SAFETY: the closure makes system calls and nothing else, so it is safe after a fork.
            unsafe { command.pre_exec(confine) };
        }
        command
    }

    /// Checks that it is a supported CPython, and finds its library.
    pub fn survey(&self) -> Result<Layout, ZygoteError> {
        self.run(&["-E", "-S", "-c", CHECK_VERSION])?;
        self.ask(&["-I", "-S", "-c", include_str!("survey.py")])
    }

    /// The JSON that it prints when it has these arguments.
    pub fn ask<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<T, ZygoteError> {
        serde_json::from_slice(&self.run(arguments)?)
            .map_err(|_| self.unsupported("it does not answer as Python does".into()))
    }

    fn run(&self, arguments: &[&str]) -> Result<Vec<u8>, ZygoteError> {
        output_of(self.command().args(arguments))?.map_err(|reason| self.unsupported(reason))
    }

    fn unsupported(&self, reason: String) -> ZygoteError {
        ZygoteError::Unsupported { path: self.executable.clone(), reason }
    }
}

/// Runs `command` to its end. The inner error is what it said, if it failed.
pub fn output_of(command: &mut Command) -> Result<Result<Vec<u8>, String>, ZygoteError> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.map_err(at(command.get_program().as_ref()))?;
    Ok(match String::from_utf8_lossy(&output.stderr).trim() {
        _ if output.status.success() => Ok(output.stdout),
        "" => Err(output.status.to_string()),
        said => Err(said.into()),
    })
}
