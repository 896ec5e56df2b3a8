//! Files on their way into a tree, be it a zygote's or a function's.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hushfire_protocol::tree::{Builder, Entry, Kind, Table, padding};
use walkdir::{DirEntry, WalkDir};

/// The most bytes in a path from an archive. Linux takes no more, and each name costs a directory.
const MAX_PATH_LEN: usize = 4095;

/// A file could not be read, written or run.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {path}: {error}")]
pub struct FileError {
    /// The file.
    pub path: PathBuf,
    /// What the system said.
    pub error: io::Error,
}

/// Names the file that an I/O error is about.
pub fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> FileError {
    move |error| FileError { path: path.into(), error: error.into() }
}

/// Refuses a path from an archive that is too long.
pub fn check_length(path: impl AsRef<Path>) -> io::Result<()> {
    let too_long = || io::Error::other(format!("it has a path of more than {MAX_PATH_LEN} bytes"));
    (path.as_ref().as_os_str().len() <= MAX_PATH_LEN).then_some(()).ok_or_else(too_long)
}

/// What a path in a tree is to hold. A file on disk is not read until it is written out.
#[derive(Clone, Debug)]
pub enum Content {
    Disk { path: PathBuf, offset: u64, len: u64 },
    Bytes(Cow<'static, [u8]>),
    Link(PathBuf),
    Empty(Kind),
}

/// Contents by path. A directory's descendants follow it without a gap.
pub type Files = BTreeMap<PathBuf, Content>;

impl Content {
    pub fn of_file(path: &Path) -> Result<Self, FileError> {
        let len = fs::metadata(path).map_err(at(path))?.len();
        Ok(Self::Disk { path: path.into(), offset: 0, len })
    }

    /// Its length, if it is a file.
    pub fn file_len(&self) -> Option<u64> {
        match self {
            Self::Disk { len, .. } => Some(*len),
            Self::Bytes(bytes) => Some(bytes.len() as u64),
            Self::Link(_) | Self::Empty(_) => None,
        }
    }

    /// Writes a file's bytes to `sink`.
    pub fn copy_to(&self, sink: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Disk { path, offset, len } => {
                let named = |error| io::Error::other(FileError { path: path.clone(), error });
                let mut file = File::open(path).map_err(named)?;
                file.seek(SeekFrom::Start(*offset))?;
                if io::copy(&mut file.take(*len), sink)? < *len {
                    return Err(named(io::Error::other("it shrank while it was being read")));
                }
                Ok(())
            }
            Self::Bytes(bytes) => sink.write_all(bytes),
            Self::Link(_) | Self::Empty(_) => Ok(()),
        }
    }

    fn entry(&self) -> Entry<'_> {
        match self {
            Self::Disk { len, .. } => Entry::File(*len),
            Self::Bytes(bytes) => Entry::File(bytes.len() as u64),
            Self::Link(target) => Entry::Link(target.as_os_str().as_bytes()),
            Self::Empty(kind) => Entry::Empty(*kind),
        }
    }
}

/// What a walk has found: a file or a directory, and its path within the walk's root.
pub struct Found {
    pub within: PathBuf,
    pub path: PathBuf,
    pub content: Content,
}

/// Walks `root` through links. A link to nothing is left out, as is a socket or a device.
pub fn walk(
    root: &Path,
    mut left_out: impl FnMut(&DirEntry) -> bool,
) -> impl Iterator<Item = Result<Found, FileError>> {
    let entries = WalkDir::new(root).follow_links(true).min_depth(1).into_iter();
    entries.filter_entry(move |entry| !left_out(entry)).filter_map(move |entry| {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                let path = error.path().unwrap_or(root).to_owned();
                let dangling = error.depth() > 0 && path.is_symlink() && !path.exists();
                return (!dangling).then(|| Err(at(&path)(error)));
            }
        };
        let content = match entry.file_type() {
            kind if kind.is_dir() => Ok(Content::Empty(Kind::Directory)),
            kind if kind.is_file() => Content::of_file(entry.path()),
            _ => return None,
        };
        let within = entry.path().strip_prefix(root).ok()?.into();
        Some(content.map(|content| Found { within, path: entry.into_path(), content }))
    })
}

/// A tree that is laid out, and so knows its length before any file is read.
pub struct Plan<'a> {
    table: Table,
    files: Vec<&'a Content>,
}

impl<'a> Plan<'a> {
    /// Files lie in the order of `entries`, where a directory has to come before what it holds.
    pub fn new(
        entries: impl IntoIterator<Item = (&'a PathBuf, &'a Content)>,
        arguments: &[&str],
        environment: &[&str],
    ) -> Self {
        let (mut tree, mut files) = (Builder::default(), Vec::new());
        for (path, content) in entries {
            tree.add(path.as_os_str().as_bytes(), content.entry());
            files.push(content);
        }
        Self { table: tree.finish(arguments, environment), files }
    }

    pub fn size(&self) -> usize {
        self.table.contents_len
    }

    pub fn write(&self, sink: &mut impl Write) -> io::Result<()> {
        sink.write_all(&self.table.bytes)?;
        for content in &self.files {
            content.copy_to(sink)?;
            sink.write_all(padding(content.file_len().unwrap_or(0) as usize))?;
        }
        Ok(())
    }
}
