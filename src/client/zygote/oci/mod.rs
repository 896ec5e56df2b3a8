//! Drafts an image from a container image. The guest sees the container's whole file system.

mod archive;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod layers;
mod layout;

use std::collections::BTreeMap;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use hushfire_protocol::tree::Kind;

use self::layers::{Layers, resolve};
use self::layout::Layout;
use super::ZygoteError;
use super::cache::Stamp;
use super::draft::{Draft, add_system};
use super::interpreter::Interpreter;
use crate::files::{Content, FileError, Files, at};

/// What container runtimes give an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const PRINT_PATH: &str = "import json, sys; json.dump(sys.path, sys.stdout)";

pub fn draft(path: &Path, python: &Path, scratch: &Path) -> Result<Draft, ZygoteError> {
    let stamps = vec![Stamp::of(path), Stamp::of(&path.join(layout::INDEX))];
    let (mut files, environment) = unpack(path, scratch).map_err(at(path))?;
    let variables = environment.iter().filter_map(|variable| variable.split_once('='));
    let search_path = variables.clone().find(|it| it.0 == "PATH").map_or(DEFAULT_PATH, |it| it.1);
    let Some((program, executable)) = find(&files, python, search_path) else {
        let why = format!("it has no {} on its PATH", python.display());
        return Err(at(path)(io::Error::other(why)).into());
    };
    add_system(&mut files, &executable);

    let root = scratch.join("root");
    materialise(&files, &root)?;
    let mut interpreter = Interpreter {
        executable: program.clone(),
        environment: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        root: Some(CString::new(root.as_os_str().as_bytes()).map_err(at(&root))?),
    };
    let layout = interpreter.survey().map_err(explain_refusal)?;
    // Whatever its `site`, a virtual environment or PYTHONPATH adds to the standard library.
    let standard: Vec<PathBuf> = interpreter.ask(&["-I", "-S", "-c", PRINT_PATH])?;
    let mut package_directories: Vec<PathBuf> = interpreter.ask(&["-s", "-c", PRINT_PATH])?;
    package_directories.retain(|it| it.is_absolute() && !standard.contains(it));
    interpreter.environment.retain(|(name, _)| !name.as_bytes().starts_with(b"PYTHON"));

    let library = resolve(&files, &layout.library).map_err(at(path))?;
    let (cache_tag, uses) = (layout.cache_tag, BTreeMap::new());
    Ok(Draft {
        interpreter,
        cache_tag,
        program,
        library,
        package_directories,
        environment,
        files,
        uses,
        stamps,
    })
}

/// The container's files and its environment.
fn unpack(path: &Path, scratch: &Path) -> io::Result<(Files, Vec<String>)> {
    let layout = Layout::open(path, scratch)?;
    let image = layout.image()?;
    let mut layers = Layers::new(scratch.join("files"))?;
    for layer in &image.layers {
        layers.apply(layout::decompress(layout.blob(layer)?)?)?;
    }
    Ok((layers.files, image.environment))
}

/// The path that `command` is run by, and the file that this leads to.
fn find(files: &Files, command: &Path, search_path: &str) -> Option<(PathBuf, PathBuf)> {
    let candidates = env::split_paths(search_path).map(|it| Path::new("/").join(it).join(command));
    candidates
        .filter_map(|program| resolve(files, &program).ok().map(|file| (program, file)))
        .find(|(_, file)| files.get(file).is_some_and(|it| it.file_len().is_some()))
}

/// Lays `files` out under `root`. Only directories have children there, so no link is followed.
fn materialise(files: &Files, root: &Path) -> Result<(), FileError> {
    for (guest, content) in files {
        let path = root.join(guest.strip_prefix("/").unwrap_or(guest));
        let made = match content {
            Content::Disk { path: original, .. } => fs::hard_link(original, &path),
            Content::Bytes(bytes) => fs::write(&path, bytes),
            Content::Link(target) => symlink(target, &path),
            Content::Empty(Kind::Directory | Kind::Scratch) => fs::create_dir(&path),
            Content::Empty(_) => fs::write(&path, []),
        };
        made.map_err(at(&path))?;
    }
    Ok(())
}

fn explain_refusal(error: ZygoteError) -> ZygoteError {
    match error {
        ZygoteError::File(FileError { path, error })
            if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSPC)) =>
        {
            let reason = format!("it runs in a user namespace, which this host refuses: {error}");
            ZygoteError::Failed { path, reason }
        }
        other => other,
    }
}
