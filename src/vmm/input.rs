//! Reading the files that a user names, and the JSON in them.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::porting;

/// The most bytes in a file that people write by hand.
const MAX_SMALL_FILE_SIZE: u64 = 1 << 20;

/// A file could not be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read the {role} {path:?}: {cause}")]
pub struct FileError {
    role: &'static str,
    path: PathBuf,
    cause: io::Error,
}

/// A path, and the words for it in an error.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    role: &'static str,
    path: &'a Path,
}

impl<'a> Input<'a> {
    /// The file at `path`, which the user knows as "the `role`".
    pub fn new(role: &'static str, path: &'a Path) -> Self {
        Self { role, path }
    }

    /// Opens a regular file, and gives its length too.
    pub fn open(self) -> Result<(File, u64), FileError> {
        // Without O_NONBLOCK, opening a FIFO would wait for a writer.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(self.path);
        let file = file.map_err(|cause| self.error(cause))?;
        match file.metadata() {
            Ok(metadata) if metadata.is_file() => Ok((file, metadata.len())),
            Ok(_) => Err(self.invalid("it is not a regular file")),
            Err(cause) => Err(self.error(cause)),
        }
    }

    /// Reads a regular file of at most `limit` bytes.
    pub fn read(self, limit: u64) -> Result<Vec<u8>, FileError> {
        let (file, len) = self.open()?;
        self.read_from(file, len, limit)
    }

    /// Reads a file of at most `limit` bytes, which may be a pipe.
    pub fn read_stream(self, limit: u64) -> Result<Vec<u8>, FileError> {
        let file = File::open(self.path).map_err(|cause| self.error(cause))?;
        let len = file.metadata().map_err(|cause| self.error(cause))?.len();
        self.read_from(file, len, limit)
    }

    /// Reads a small file, which may be a pipe.
    pub fn read_small(self) -> Result<Vec<u8>, FileError> {
        self.read_stream(MAX_SMALL_FILE_SIZE)
    }

    /// The error for a file that cannot be read.
    pub fn error(self, cause: io::Error) -> FileError {
        FileError { role: self.role, path: self.path.to_owned(), cause }
    }

    /// The error for a file whose contents are wrong.
    pub fn invalid(self, why: impl ToString) -> FileError {
        self.error(io::Error::new(io::ErrorKind::InvalidData, why.to_string()))
    }

    fn read_from(self, file: File, known_len: u64, limit: u64) -> Result<Vec<u8>, FileError> {
        if known_len > limit {
            return Err(self.too_large(limit));
        }
        let mut bytes = Vec::with_capacity(known_len as usize);
        match file.take(limit.saturating_add(1)).read_to_end(&mut bytes) {
            Ok(len) if len as u64 > limit => Err(self.too_large(limit)),
            Ok(_) => Ok(bytes),
            Err(cause) => Err(self.error(cause)),
        }
    }

    fn too_large(self, limit: u64) -> FileError {
        self.invalid(format_args!("it is larger than the {limit} bytes that fit"))
    }
}

/// Text that is not the JSON that was expected.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    /// It is not text.
    #[error("the JSON is not UTF-8 text")]
    Encoding,
    /// It is malformed, or a field is wrong.
    #[error("invalid JSON: {0}{advice}", advice = advice(.0.path()))]
    Value(#[from] serde_path_to_error::Error<serde_json::Error>),
    /// Something follows it.
    #[error("invalid JSON: {0}")]
    Trailing(#[from] serde_json::Error),
}

fn advice(path: &serde_path_to_error::Path) -> &'static str {
    path.iter().next_back().map_or("", |field| porting::advice_on_field(&field.to_string()))
}

/// Decodes UTF-8, or what a byte-order mark announces.
pub fn text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then_some(text)
}

/// Parses JSON. An error names the field that is wrong.
pub fn json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, JsonError> {
    let text = text(bytes).ok_or(JsonError::Encoding)?;
    let mut parser = serde_json::Deserializer::from_str(&text);
    let value = serde_path_to_error::deserialize(&mut parser)?;
    parser.end()?;
    Ok(value)
}
