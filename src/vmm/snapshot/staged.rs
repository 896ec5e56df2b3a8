//! A file that is written beside its place, and then takes that place whole.
//!
//! The file that was there is never changed, so a VM that has it mapped is safe too.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use tempfile::NamedTempFile;

use super::{CreateRequest, Error, Record, format};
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

/// Those of a snapshot's two files.
pub struct Places {
    state: Place,
    pub memory: Place,
}

impl Places {
    pub fn new(request: &CreateRequest) -> Result<Self, Error> {
        let state = Place::new("snapshot", &request.snapshot_path)?;
        let memory = Place::new("memory file", &request.mem_file_path)?;
        if state.path == memory.path {
            return Err(Error::Request("`snapshot_path` and `mem_file_path` name the same file"));
        }
        Ok(Self { state, memory })
    }

    /// Two files cannot be replaced in one step. So the state file holds both the new state and the
    /// old while the memory file is replaced, and a load takes the one with the memory's stamp.
    pub fn publish(&self, record: &Record, memory_file: Staged) -> Result<(), Error> {
        let record =
            format::encode(record).map_err(|cause| self.state.error(io::Error::other(cause)))?;
        let stage = |bytes: &[u8]| self.state.stage(bytes.len() as u64, |it| it.write_all(bytes));
        let new = stage(&record)?;
        match format::read_raw(&self.state.path) {
            Ok(old) => [stage(&[record, old].concat())?, memory_file, new]
                .into_iter()
                .try_for_each(Staged::publish),
            // The memory file may be the base of a snapshot whose state is elsewhere.
            Err(_) => [new, memory_file].into_iter().try_for_each(Staged::publish),
        }
    }
}

impl Place {
    fn new(role: &'static str, path: &Path) -> Result<Self, Error> {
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
            output::check_file_size(len)?;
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

    fn error(&self, cause: io::Error) -> Error {
        Error::Write(self.role, self.path.clone(), cause)
    }

    fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

impl Staged<'_> {
    fn publish(self) -> Result<(), Error> {
        let Self { place, file } = self;
        file.persist(&place.path).map_err(|failure| place.error(failure.error))?;
        let synced = File::open(place.directory()).and_then(|directory| directory.sync_all());
        synced.map_err(|cause| place.error(cause))
    }
}
