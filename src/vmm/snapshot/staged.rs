//! A file that is written beside its place, and then takes that place whole.
//!
//! The file that was there is never changed, so a VM that has it mapped is safe too.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use tempfile::NamedTempFile;

use super::Error;
use crate::output;

/// Where a file is to go.
pub struct Place {
    /// What the user knows it as.
    role: &'static str,
    /// Absolute, and with symbolic links followed.
    pub path: PathBuf,
    /// Those of the file that is there now.
    permissions: Option<Permissions>,
}

/// A file that has reached the disk, and is removed unless it is published.
pub struct Staged<'a> {
    place: &'a Place,
    file: NamedTempFile,
}

impl Place {
    pub fn new(role: &'static str, path: &Path) -> Result<Self, Error> {
        let find = || match fs::metadata(path) {
            Ok(old) if old.is_file() => Ok((path.canonicalize()?, Some(old.permissions()))),
            Ok(_) => Err(io::Error::other("it is not a regular file")),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let path = path::absolute(path)?;
                let (directory, name) = path.parent().zip(path.file_name()).ok_or(error)?;
                Ok((directory.canonicalize()?.join(name), None))
            }
            Err(error) => Err(error),
        };
        let (path, permissions) = find().map_err(|why| Error::Write(role, path.into(), why))?;
        Ok(Self { role, path, permissions })
    }

    /// Has `fill` write a file of `len` bytes, which at first is one hole.
    pub fn stage(
        &self,
        len: u64,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<Staged<'_>, Error> {
        let write = || {
            if len > output::file_size_limit() {
                return Err(io::Error::other("it would exceed the limit on a file's size"));
            }
            let mut file = tempfile::Builder::new()
                .prefix(".snapshot-")
                .permissions(self.permissions.clone().unwrap_or(Permissions::from_mode(0o666)))
                .tempfile_in(self.directory())?;
            file.as_file().set_len(len)?;
            fill(file.as_file_mut())?;
            file.as_file().sync_all().map(|()| Staged { place: self, file })
        };
        write().map_err(|cause| self.error(cause))
    }

    pub fn error(&self, cause: io::Error) -> Error {
        Error::Write(self.role, self.path.clone(), cause)
    }

    fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

impl Staged<'_> {
    pub fn publish(self) -> Result<(), Error> {
        let Self { place, file } = self;
        file.persist(&place.path).map_err(|failure| place.error(failure.error))?;
        let synced = File::open(place.directory()).and_then(|directory| directory.sync_all());
        synced.map_err(|cause| place.error(cause))
    }
}
