//! Services' [volumes](hushfire_protocol::volume): sealed blocks, at `OWNER/volume-NAME/BLOCK`.
//!
//! A link in that directory names the catalogue. It is replaced only once every block is durable,
//! and blocks are removed only after that. So whenever the host dies, one save is whole.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::mem;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use hushfire_protocol::errand::{MAX_ERRAND_DATA, Verb};
use hushfire_protocol::volume::{Block, CATALOGUE, Order};
use rustix::fs::Advice;
use rustix::io::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::{OVERHEAD, Store, make_directory};
use crate::lock;
use crate::state::if_present;

const LINK: &str = "catalogue";
const NEW_LINK: &str = "catalogue.new";

#[derive(Default)]
pub struct Volume {
    /// That of the last start to mount it. An earlier one must not remove what this one needs.
    tenure: u64,
    /// The blocks that may not be on the disk yet.
    unsynced: Vec<PathBuf>,
    saving: Option<JoinHandle<io::Result<()>>>,
    /// Why the last save has failed.
    failure: Option<Errno>,
}

impl Store {
    /// Runs an errand to one of `owner`'s volumes, and gives its answer.
    pub(crate) fn use_volume(
        self: &Arc<Self>,
        owner: &str,
        verb: Verb,
        data: &[u8],
    ) -> io::Result<Vec<u8>> {
        let (order, data) = Order::read_from_prefix(data).or(Err(Errno::INVAL))?;
        let directory =
            self.directory.join(owner).join(format!("volume-{}", hex::encode(order.volume)));
        if verb == Verb::Mount {
            return self.mount(owner, &directory, order.tenure);
        }
        let volume = lock(&self.volumes).get(&directory).cloned().ok_or(Errno::STALE)?;
        let (volume, block) = (&mut *lock(&volume), directory.join(name_of(&order.block)));
        match verb {
            _ if volume.tenure != order.tenure => return Err(Errno::STALE.into()),
            Verb::Get => return fs::read(block),
            Verb::Put => {
                self.put(owner, &block, order.block, data)?;
                volume.unsynced.push(block);
            }
            _ if volume.saving.as_ref().is_some_and(|it| !it.is_finished()) => {
                return Err(Errno::INPROGRESS.into());
            }
            Verb::Save => {
                let (store, save) =
                    (self.clone(), Save::plan(directory, order.block, data, volume)?);
                volume.saving = Some(
                    thread::Builder::new().name("save".into()).spawn(move || save.run(&store))?,
                );
            }
            _ => volume.settle()?,
        }
        Ok(Vec::new())
    }

    fn mount(&self, owner: &str, directory: &Path, tenure: u64) -> io::Result<Vec<u8>> {
        if !directory.exists() {
            let mut charge = self.charge(owner);
            charge.add(2 * OVERHEAD)?;
            make_directory(&charge.directory).and_then(|()| make_directory(directory))?;
            charge.bytes = 0;
        }
        let volume = lock(&self.volumes).entry(directory.into()).or_default().clone();
        let volume = &mut *lock(&volume);
        // However the earlier start's last save ends, the link says which is whole.
        let _ = volume.settle();
        *volume = Volume { tenure, ..Volume::default() };
        let name = if_present(fs::read_link(directory.join(LINK)))?.unwrap_or_default();
        hex::decode(name.as_os_str().as_encoded_bytes()).or(Err(Errno::UCLEAN.into()))
    }

    fn put(&self, owner: &str, path: &Path, block: Block, sealed: &[u8]) -> io::Result<()> {
        let mut charge = self.charge(owner);
        // Only a new catalogue can free blocks, so there is always room for one.
        if block.number & CATALOGUE != 0 {
            charge.slack = 2 * MAX_ERRAND_DATA as u64;
        }
        charge.add(sealed.len() as u64 + OVERHEAD)?;
        let mut file = File::create_new(path)?;
        file.write_all(sealed).inspect_err(|_| drop(fs::remove_file(path)))?;
        charge.bytes = 0;
        // This starts the writing, so that little is left to wait for in a save.
        Ok(rustix::fs::fadvise(&file, 0, None, Advice::DontNeed)?)
    }
}

impl Volume {
    /// Waits for the last save, and says how it went.
    fn settle(&mut self) -> io::Result<()> {
        if let Some(saving) = self.saving.take() {
            let error = saving.join().unwrap_or_else(|_| Err(Errno::IO.into())).err();
            self.failure = error.map(|it| Errno::from_io_error(&it).unwrap_or(Errno::IO));
        }
        self.failure.map_or(Ok(()), |errno| Err(errno.into()))
    }
}

struct Save {
    directory: PathBuf,
    catalogue: OsString,
    unsynced: Vec<PathBuf>,
    unneeded: Vec<PathBuf>,
}

impl Save {
    fn plan(
        directory: PathBuf,
        catalogue: Block,
        kept: &[u8],
        volume: &mut Volume,
    ) -> io::Result<Self> {
        let kept = kept.chunks_exact(size_of::<Block>()).flat_map(Block::read_from_bytes);
        let kept: BTreeSet<_> = kept.chain([catalogue]).map(|it| name_of(&it)).collect();
        let (mut unsynced, mut unneeded) = (mem::take(&mut volume.unsynced), Vec::new());
        // It is not known how far a save that failed has come.
        let is_unsure = volume.settle().is_err();
        for entry in fs::read_dir(&directory)? {
            let (name, entry) = entry.map(|it| (it.file_name(), it))?;
            match kept.contains(&name) {
                true if is_unsure => unsynced.push(entry.path()),
                false if name != LINK && name != NEW_LINK => unneeded.push(entry.path()),
                _ => {}
            }
        }
        unsynced.retain(|path| path.file_name().is_some_and(|name| kept.contains(name)));
        Ok(Self { directory, catalogue: name_of(&catalogue), unsynced, unneeded })
    }

    fn run(self, store: &Store) -> io::Result<()> {
        let sync = |path: &Path| File::open(path)?.sync_all();
        self.unsynced.iter().try_for_each(|path| sync(path))?;
        let new = self.directory.join(NEW_LINK);
        if_present(fs::remove_file(&new))?;
        symlink(&self.catalogue, &new).and_then(|()| sync(&self.directory))?;
        fs::rename(new, self.directory.join(LINK)).and_then(|()| sync(&self.directory))?;
        for path in self.unneeded {
            let len = fs::metadata(&path)?.len();
            fs::remove_file(&path)?;
            store.release(self.directory.parent().unwrap_or(&self.directory), len + OVERHEAD);
        }
        Ok(())
    }
}

fn name_of(block: &Block) -> OsString {
    hex::encode(block.as_bytes()).into()
}
