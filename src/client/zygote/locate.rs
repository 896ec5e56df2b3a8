//! Finds the interpreter's own executable behind a command, a link or a launcher.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use super::ZygoteError;
use super::cache::{Cache, Stamp};
use super::interpreter::output_of;
use crate::files::at;

/// Also valid in Python 2, so that an old interpreter is told apart from a broken one.
const PRINT_EXECUTABLE: &str = "import os, sys; \
    os.write(1, getattr(os, 'fsencode', str)(sys.executable))";

pub fn executable(cache: &Cache, command: &Path) -> Result<PathBuf, ZygoteError> {
    let command = on_path(command)?;
    let target = command.canonicalize().map_err(at(&command))?;
    if is_interpreter(&target, "python")? {
        return Ok(target);
    }
    let Some(root) = pyenv_root(&target) else {
        return ask(&command);
    };
    // A pyenv shim takes ten times as long as Python to start, so its answer is remembered.
    let answer: OsString = cache.slot(pyenv_choice(&target, root)).get_or_make(|| {
        let found = ask(&command)?;
        let stamps = [&target, &root.join("versions"), &found].map(|path| Stamp::of(path));
        Ok((found.into(), stamps.into()))
    })?;
    Ok(answer.into())
}

pub fn on_path(command: &Path) -> Result<PathBuf, ZygoteError> {
    if command.as_os_str().as_bytes().contains(&b'/') {
        return Ok(path::absolute(command).map_err(at(command))?);
    }
    let runnable = |path: &PathBuf| {
        fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|directory| directory.join(command))
        .find(runnable)
        .ok_or_else(|| ZygoteError::NotFound(command.into()))
}

/// Launchers are scripts, or links to a version manager's own program.
pub fn is_interpreter(path: &Path, stem: &str) -> Result<bool, ZygoteError> {
    if !path.file_name().is_some_and(|name| name.as_bytes().starts_with(stem.as_bytes())) {
        return Ok(false);
    }
    let mut magic = Vec::new();
    File::open(path).and_then(|file| file.take(4).read_to_end(&mut magic)).map_err(at(path))?;
    Ok(magic == elf::abi::ELFMAGIC)
}

fn ask(launcher: &Path) -> Result<PathBuf, ZygoteError> {
    let unsupported = |reason| ZygoteError::Unsupported { path: launcher.into(), reason };
    let answer =
        output_of(Command::new(launcher).args(["-B", "-E", "-S", "-c", PRINT_EXECUTABLE]))?
            .map_err(unsupported)?;
    Path::new(OsStr::from_bytes(&answer))
        .canonicalize()
        .map_err(|_| unsupported("it does not answer as Python does".into()))
}

fn pyenv_root(shim: &Path) -> Option<&Path> {
    let shims = shim.parent().filter(|directory| directory.ends_with("shims"))?;
    shims.parent().filter(|root| root.join("versions").is_dir())
}

/// Everything that pyenv looks at to choose a version.
fn pyenv_choice(shim: &Path, root: &Path) -> Vec<Vec<u8>> {
    let variable = |name| env::var_os(name).unwrap_or_default();
    // The shell's idea of the working directory differs from the kernel's below a link.
    let starts = [
        variable("PYENV_DIR").into(),
        variable("PWD").into(),
        env::current_dir().unwrap_or_default(),
    ];
    let nearest_files = starts.iter().map(|start: &PathBuf| {
        start.ancestors().find_map(|directory| fs::read(directory.join(".python-version")).ok())
    });
    let files = nearest_files.chain([fs::read(root.join("version")).ok()]);
    [shim.into(), variable("PYENV_VERSION"), variable("PATH")]
        .map(OsString::into_vec)
        .into_iter()
        .chain(files.map(|file| file.map_or(vec![], |text| [b"=", &text[..]].concat())))
        .collect()
}
