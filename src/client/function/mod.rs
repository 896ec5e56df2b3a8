//! Reads a function from a file, a folder or a zip.

mod entry;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use hushfire_protocol::tree::{EXECUTABLE, Kind};
use hushfire_protocol::trust::{Function, TrustError};
use hushfire_protocol::trustlet::MAX_DATA_SIZE;
use hushfire_protocol::tunnel::{SETTINGS_FILE, Settings};
use zerocopy::IntoBytes;
use zip::ZipArchive;

pub use self::entry::{Language, program_of};
use self::entry::{PYTHON_NAMES, entry, name_for};
use crate::files::{Content, FileError, Files, Plan, at, check_length, walk};
use crate::rng;

/// What tools leave in a folder.
const LEFT_OUT: [&str; 6] =
    [".git", "__pycache__", ".mypy_cache", ".ruff_cache", ".DS_Store", "__MACOSX"];
const ZIP_MAGIC: [&[u8]; 2] = [b"PK\x03\x04", b"PK\x05\x06"];
const LIMIT: u64 = MAX_DATA_SIZE as u64;

/// Why a path is not a function.
#[derive(Debug, thiserror::Error)]
#[error("cannot read the function {path:?}: {cause}")]
pub struct FunctionError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Zip(#[from] zip::result::ZipError),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error("it is larger than the {LIMIT} bytes that fit")]
    TooLarge,
    #[error("its entry {0:?} {1}")]
    Entry(String, &'static str),
    #[error(
        "it has none of {}, nor just one Python file, nor a Linux executable named {EXECUTABLE}, \
         nor index.js or just one JavaScript file, at its top",
        PYTHON_NAMES.join(", ")
    )]
    NoEntry,
    #[error("a service has to be a Linux executable, and its arguments cannot hold a zero byte")]
    NoService,
}

/// The function that callers know as `name`, from the source file, executable, folder or zip at `path`.
pub fn read_function(name: &str, path: &Path) -> Result<Function, FunctionError> {
    read(name, path, None).map_err(|cause| FunctionError { path: path.into(), cause })
}

/// The same for an executable that is to be a service, and to start with `arguments`.
pub fn read_service(
    name: &str,
    path: &Path,
    settings: Settings,
    arguments: &[String],
) -> Result<Function, FunctionError> {
    let service = read(name, path, Some((settings, arguments)));
    service.map_err(|cause| FunctionError { path: path.into(), cause })
}

fn read(
    name: &str,
    path: &Path,
    service: Option<(Settings, &[String])>,
) -> Result<Function, Cause> {
    let mut files = if path.is_dir() {
        folder(path)?
    } else {
        let file = File::open(path)?;
        let bytes = read_within(file.metadata()?.len(), file, LIMIT)?;
        match name_for(path, &bytes) {
            _ if ZIP_MAGIC.iter().any(|it| bytes.starts_with(it)) => {
                without_wrapper(unzip(&bytes)?)
            }
            file if service.is_some() => [(file.into(), Content::Bytes(bytes.into()))].into(),
            file => return Ok(Function::new(name, &file, &bytes, &mut rng())?),
        }
    };
    if files.contains_key(Path::new(SETTINGS_FILE)) {
        return Err(Cause::Entry(SETTINGS_FILE.into(), "has a name that is reserved"));
    }
    let entry = entry(&files).map(String::from);
    let mut command = vec![entry.as_deref().ok_or(Cause::NoEntry)?];
    if let Some((settings, arguments)) = service {
        if command != [EXECUTABLE] || arguments.iter().any(|it| it.contains('\0')) {
            return Err(Cause::NoService);
        }
        files.insert(SETTINGS_FILE.into(), Content::Bytes(settings.as_bytes().to_vec().into()));
        command.extend(arguments.iter().map(String::as_str));
    }
    let (entry, plan) = (command[0], Plan::new(&files, &command, &[]));
    if plan.size() > MAX_DATA_SIZE {
        return Err(Cause::TooLarge);
    }
    let mut code = Vec::with_capacity(plan.size());
    plan.write(&mut code)?;
    let function = Function::from_tree(name, code, &mut rng())?;
    let has_entry = entry != EXECUTABLE || program_of(&function).is_some();
    has_entry.then_some(function).ok_or(Cause::Entry(entry.into(), "is not a Linux executable"))
}

/// Reads a stream that may be longer than it `claims`.
fn read_within(claims: u64, stream: impl Read, limit: u64) -> Result<Vec<u8>, Cause> {
    if claims > limit {
        return Err(Cause::TooLarge);
    }
    let mut bytes = Vec::new();
    match stream.take(limit + 1).read_to_end(&mut bytes)? as u64 {
        len if len > limit => Err(Cause::TooLarge),
        _ => Ok(bytes),
    }
}

fn is_left_out(name: &OsStr) -> bool {
    LEFT_OUT.iter().any(|left_out| name == *left_out)
}

fn folder(root: &Path) -> Result<Files, Cause> {
    let (mut files, mut room) = (Files::new(), LIMIT);
    let is_environment = |path: &Path| path.join("pyvenv.cfg").exists();
    for found in walk(root, |it| is_left_out(it.file_name()) || is_environment(it.path())) {
        let found = found?;
        room = room.checked_sub(found.content.file_len().unwrap_or(0)).ok_or(Cause::TooLarge)?;
        files.insert(found.within, found.content);
    }
    Ok(files)
}

fn unzip(bytes: &[u8]) -> Result<Files, Cause> {
    let mut archive = ZipArchive::new(Cursor::new(bytes))?;
    let (mut files, mut room) = (Files::new(), LIMIT);
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        check_length(&name)?;
        let refuse = |why| Cause::Entry(name.clone(), why);
        let path = entry.enclosed_name().ok_or_else(|| refuse("lies outside it"))?;
        if path.iter().any(is_left_out) || path.file_name().is_none() {
            continue;
        }
        let content = if entry.is_dir() {
            Content::Empty(Kind::Directory)
        } else if entry.is_symlink() {
            return Err(refuse("is a symbolic link: zip the file that it points to"));
        } else {
            let bytes = read_within(entry.size(), entry, room).map_err(|cause| match cause {
                Cause::Io(error) => at(&path)(error).into(),
                other => other,
            })?;
            room -= bytes.len() as u64;
            Content::Bytes(bytes.into())
        };
        if is_in_the_way(&files, &path, &content) {
            return Err(refuse("makes one name both a file and a folder"));
        }
        files.insert(path, content);
    }
    Ok(files)
}

/// Whether adding `content` at `path` would put a file and a folder in one place.
fn is_in_the_way(files: &Files, path: &Path, content: &Content) -> bool {
    let (mut before, mut after) = (files.range(..path.to_owned()), files.range(path.to_owned()..));
    let is_file = |it: &Content| it.file_len().is_some();
    // A file has nothing beneath it, so one that is above `path` comes just before.
    before.next_back().is_some_and(|(above, it)| path.starts_with(above) && is_file(it))
        || after.next().is_some_and(|(next, it)| match next == path {
            true => is_file(it) != is_file(content),
            false => next.starts_with(path) && is_file(content),
        })
}

/// Zipping a folder, and not its contents, puts everything in one directory.
fn without_wrapper(files: Files) -> Files {
    let first = files.keys().next().and_then(|path| path.iter().next()).map(PathBuf::from);
    let wraps = |top: &PathBuf| {
        files
            .iter()
            .all(|(path, it)| path.starts_with(top) && (path != top || it.file_len().is_none()))
    };
    let Some(wrapper) = first.filter(wraps) else { return files };
    let inside = files.into_iter().filter(|(path, _)| *path != wrapper);
    inside.map(|(path, content)| (path.iter().skip(1).collect(), content)).collect()
}
