//! The store: sealed files, each at `OWNER/ID`. Every owner has a quota, so none can crowd out another.

mod scribe;
mod volume;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hushfire_host::durable;
use hushfire_host::sync::lock;
use hushfire_protocol::Digest;
use hushfire_protocol::trust::Reference;
use tempfile::NamedTempFile;

use self::scribe::Scribe;
use crate::state::if_present;

/// What a file counts for beside its bytes, so that empty ones cannot fill the disk.
const OVERHEAD: u64 = 4096;

/// A store.
pub struct Store {
    directory: PathBuf,
    quota: u64,
    /// By each owner's directory.
    used: Mutex<BTreeMap<PathBuf, u64>>,
    /// That of each owner who has mounted a volume.
    scribes: Mutex<BTreeMap<String, Arc<Scribe>>>,
}

/// A file on its way in. If it is dropped, nothing is left of it.
pub struct Upload<'a> {
    file: NamedTempFile,
    charge: Charge<'a>,
}

struct Charge<'a> {
    store: &'a Store,
    directory: PathBuf,
    bytes: u64,
    /// How far it may go past the quota.
    slack: u64,
}

impl Store {
    /// The owner of files that no provider's function wrote.
    pub const UPLOADS: &str = "uploads";

    /// The store in `directory`, which is made if need be.
    pub fn open(directory: &Path, quota: u64) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        let mut used = BTreeMap::new();
        for owner in fs::read_dir(directory)? {
            let owner = owner?.path();
            if owner.is_dir() {
                used.insert(owner.clone(), size_within(&owner)?);
            }
        }
        Ok(Self {
            directory: directory.into(),
            quota,
            used: used.into(),
            scribes: Mutex::default(),
        })
    }

    /// Opens a sealed file, whoever owns it.
    pub fn get(&self, id: &Digest) -> io::Result<File> {
        self.find(id).map(|(_, file)| file)
    }

    /// Starts a new one.
    pub fn upload(&self, owner: &str) -> io::Result<Upload<'_>> {
        let mut charge = self.charge(owner);
        make_directory(&charge.directory)?;
        charge.add(OVERHEAD)?;
        // Beside the owners' directories, where a node's next start removes what a crash has left.
        Ok(Upload { file: NamedTempFile::new_in(&self.directory)?, charge })
    }

    /// Removes one.
    pub fn remove(&self, id: &Digest) -> io::Result<()> {
        let (directory, file) = self.find(id)?;
        let len = file.metadata()?.len();
        fs::remove_file(directory.join(hex::encode(id)))?;
        self.release(&directory, len + OVERHEAD);
        Ok(())
    }

    pub(crate) fn used(&self) -> u64 {
        lock(&self.used).values().sum()
    }

    fn charge(&self, owner: &str) -> Charge<'_> {
        Charge { store: self, directory: self.directory.join(owner), bytes: 0, slack: 0 }
    }

    fn find(&self, id: &Digest) -> io::Result<(PathBuf, File)> {
        let directories: Vec<_> = lock(&self.used).keys().cloned().collect();
        for directory in directories {
            if let Some(file) = if_present(File::open(directory.join(hex::encode(id))))? {
                return Ok((directory, file));
            }
        }
        Err(io::Error::new(ErrorKind::NotFound, "there is no such file"))
    }

    fn release(&self, directory: &Path, bytes: u64) {
        if let Some(used) = lock(&self.used).get_mut(directory) {
            // An operator may have added files by hand, which were never counted.
            *used = used.saturating_sub(bytes);
        }
    }
}

fn make_directory(path: &Path) -> io::Result<()> {
    if !path.exists() {
        fs::create_dir_all(path)?;
        durable::sync_directory_of(path)?;
    }
    Ok(())
}

/// What the files and volumes in `directory` count for.
fn size_within(directory: &Path) -> io::Result<u64> {
    let size = |entry: io::Result<fs::DirEntry>| match entry? {
        entry if entry.file_type()?.is_dir() => Ok(size_within(&entry.path())? + OVERHEAD),
        entry if entry.file_type()?.is_symlink() => Ok(OVERHEAD),
        entry => Ok(entry.metadata()?.len() + OVERHEAD),
    };
    fs::read_dir(directory)?.map(size).sum()
}

impl Upload<'_> {
    /// Stores the file. It never replaces another.
    pub fn commit(self, id: &Digest) -> io::Result<()> {
        let Self { file, mut charge } = self;
        let path = charge.directory.join(hex::encode(id));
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
        let mut all = lock(&self.store.used);
        let used = all.entry(self.directory.clone()).or_default();
        *used += bytes;
        if *used > self.store.quota.saturating_add(self.slack) {
            return Err(rustix::io::Errno::DQUOT.into());
        }
        Ok(())
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.store.release(&self.directory, self.bytes);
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
            let mut upload = store.upload(if id < 3 { "one" } else { "other" })?;
            upload.write_all(&vec![id; len]).and_then(|()| upload.commit(&[id; 32]))
        };
        put(1, 10).unwrap();
        assert_eq!(put(1, 20).unwrap_err().kind(), ErrorKind::AlreadyExists);
        assert_eq!(put(2, 4096).unwrap_err().kind(), ErrorKind::QuotaExceeded);
        assert_eq!([store.used(), Store::open(directory.path(), 0).unwrap().used()], [4106; 2]);
        store.remove(&[1; 32]).unwrap();
        put(2, 8192).unwrap();
        put(3, 8192).unwrap();
    }
}
