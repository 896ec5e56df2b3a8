//! The store: sealed files in a directory, each under its identifier, within a quota.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hushfire_host::durable;
use hushfire_protocol::Digest;
use hushfire_protocol::trust::Reference;
use tempfile::NamedTempFile;

/// What a file counts for beside its bytes, so that empty ones cannot fill the disk.
const OVERHEAD: u64 = 4096;

/// A store.
pub struct Store {
    directory: PathBuf,
    quota: u64,
    used: AtomicU64,
}

/// A file on its way in. If it is dropped, nothing is left of it.
pub struct Upload<'a> {
    file: NamedTempFile,
    charge: Charge<'a>,
}

struct Charge<'a> {
    store: &'a Store,
    bytes: u64,
}

impl Store {
    /// The store in `directory`, which is made if need be.
    pub fn open(directory: &Path, quota: u64) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        let sizes = fs::read_dir(directory)?.map(|entry| Ok(entry?.metadata()?.len() + OVERHEAD));
        Ok(Self {
            directory: directory.into(),
            quota,
            used: sizes.sum::<io::Result<u64>>()?.into(),
        })
    }

    /// Opens a sealed file.
    pub fn get(&self, id: &Digest) -> io::Result<File> {
        File::open(self.path_of(id))
    }

    /// Starts a new one.
    pub fn upload(&self) -> io::Result<Upload<'_>> {
        let mut charge = Charge { store: self, bytes: 0 };
        charge.add(OVERHEAD)?;
        Ok(Upload { file: NamedTempFile::new_in(&self.directory)?, charge })
    }

    /// Removes one.
    pub fn remove(&self, id: &Digest) -> io::Result<()> {
        let len = self.get(id)?.metadata()?.len();
        fs::remove_file(self.path_of(id)).map(|()| self.release(len + OVERHEAD))
    }

    pub(crate) fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    fn release(&self, bytes: u64) {
        // An operator may have added files by hand, which were never counted.
        self.used.update(Relaxed, Relaxed, |used| used.saturating_sub(bytes));
    }

    fn path_of(&self, id: &Digest) -> PathBuf {
        self.directory.join(hex::encode(id))
    }
}

impl Upload<'_> {
    /// Stores the file. It never replaces another.
    pub fn commit(self, id: &Digest) -> io::Result<()> {
        let Self { file, mut charge } = self;
        let path = charge.store.path_of(id);
        file.as_file().sync_all()?;
        file.persist_noclobber(&path)?;
        charge.bytes = 0;
        durable::sync_directory_of(&path)
    }
}

impl Write for Upload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.charge.bytes - OVERHEAD + bytes.len() as u64 > Reference::MAX_SEALED_SIZE as u64 {
            return Err(ErrorKind::FileTooLarge.into());
        }
        self.charge.add(bytes.len() as u64)?;
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Charge<'_> {
    fn add(&mut self, bytes: u64) -> io::Result<()> {
        self.bytes += bytes;
        if self.store.used.fetch_add(bytes, Relaxed) + bytes > self.store.quota {
            return Err(rustix::io::Errno::DQUOT.into());
        }
        Ok(())
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.store.release(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quota_follows_what_is_stored_and_nothing_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), 3 * OVERHEAD).unwrap();
        let put = |id, len| {
            let mut upload = store.upload()?;
            upload.write_all(&vec![id; len]).and_then(|()| upload.commit(&[id; 32]))
        };
        put(1, 10).unwrap();
        assert_eq!(put(1, 20).unwrap_err().kind(), ErrorKind::AlreadyExists);
        assert_eq!(put(2, 4096).unwrap_err().kind(), ErrorKind::QuotaExceeded);
        assert_eq!([store.used(), Store::open(directory.path(), 0).unwrap().used()], [4106; 2]);
        store.remove(&[1; 32]).unwrap();
        put(2, 8192).unwrap();
    }
}
