//! Remembers results for as long as the files that they came from stay the same.
//!
//! A slot is a record, a lock that its maker holds, and perhaps an image. Files appear by being
//! renamed, so a reader needs no lock.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{self, Path, PathBuf};

use hushfire_protocol::Digest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use tempfile::{NamedTempFile, TempDir};

use super::{Zygote, ZygoteError};
use crate::files::at;

/// Part of each slot's name, so that no release reads a record in another's format.
const FORMAT: &[u8] = b"hushfire cache 1";

/// A file's size and time of change, or that it is missing.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    path: OsString,
    state: Option<(u64, i64, i64)>,
}

impl Stamp {
    pub fn of(path: &Path) -> Self {
        let state = fs::metadata(path).ok().map(|it| (it.len(), it.mtime(), it.mtime_nsec()));
        Self { path: path::absolute(path).unwrap_or(path.into()).into(), state }
    }
}

pub struct Cache {
    pub directory: PathBuf,
}

impl Cache {
    pub fn of_user() -> Result<Self, ZygoteError> {
        let base = hushfire_host::cache_directory().ok_or(ZygoteError::NoCache)?;
        Ok(Self { directory: base.join("zygotes") })
    }

    /// The slot for the result that `key` determines.
    pub fn slot(&self, key: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Slot<'_> {
        let hasher = key.into_iter().fold(Sha256::new_with_prefix(FORMAT), |hasher, part| {
            hasher.chain_update(part.as_ref().len().to_le_bytes()).chain_update(part)
        });
        Slot { directory: &self.directory, name: hex::encode(&hasher.finalize()[..12]) }
    }
}

pub struct Slot<'a> {
    directory: &'a Path,
    name: String,
}

impl Slot<'_> {
    /// The remembered result if its stamps hold, and otherwise that of `make`.
    pub fn get_or_make<T: Serialize + DeserializeOwned>(
        &self,
        make: impl FnOnce() -> Result<(T, Vec<Stamp>), ZygoteError>,
    ) -> Result<T, ZygoteError> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let created = DirBuilder::new().recursive(true).mode(0o700).create(self.directory);
        created.map_err(at(self.directory))?;
        let lock_path = self.path("lock");
        let lock = File::create(&lock_path).map_err(at(&lock_path))?;
        lock.lock().map_err(at(&lock_path))?;
        // Whoever held the lock may have made it.
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let record = make()?;
        let bytes = postcard::to_allocvec(&record).expect("a record has a known length");
        self.write(&self.path("record"), &bytes)?;
        Ok(record.0)
    }

    /// A directory for the slot's maker. Its name is fixed, so one left by Ctrl-C does not pile up.
    pub fn scratch(&self) -> Result<TempDir, ZygoteError> {
        let path = self.path("scratch");
        if path.exists() {
            fs::remove_dir_all(&path).map_err(at(&path))?;
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix(&self.name).suffix(".scratch").rand_bytes(0);
        Ok(builder.tempdir_in(self.directory).map_err(at(&path))?)
    }

    pub fn image_path(&self, digest: &Digest) -> PathBuf {
        self.path(&format!("{}.zygote", hex::encode(&digest[..12])))
    }

    /// Moves `image` to this slot, and removes the slot's outdated ones.
    pub fn replace_image(&self, image: &Zygote) -> Result<PathBuf, ZygoteError> {
        let path = self.image_path(&image.digest);
        for entry in fs::read_dir(self.directory).map_err(at(self.directory))?.flatten() {
            let ours = entry.file_name().as_bytes().starts_with(self.name.as_bytes());
            let old = entry.path();
            if ours && old != path && old.extension() == path.extension() {
                fs::remove_file(&old).map_err(at(&old))?;
            }
        }
        fs::rename(&image.path, &path).map_err(at(&path))?;
        Ok(path)
    }

    fn get<T: DeserializeOwned>(&self) -> Option<T> {
        let bytes = fs::read(self.path("record")).ok()?;
        let (value, stamps): (T, Vec<Stamp>) = postcard::from_bytes(&bytes).ok()?;
        stamps.iter().all(|stamp| *stamp == Stamp::of(stamp.path.as_ref())).then_some(value)
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> Result<(), ZygoteError> {
        let write = || -> io::Result<()> {
            let mut file = NamedTempFile::new_in(self.directory)?;
            file.write_all(bytes)?;
            file.as_file().sync_data()?;
            file.persist(path)?;
            Ok(())
        };
        Ok(write().map_err(at(path))?)
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.directory.join(format!("{}.{extension}", self.name))
    }
}
