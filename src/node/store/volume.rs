//! Services' [volumes](hushfire_protocol::volume): sealed blocks, at `OWNER/volume-NAME/BLOCK`.
//!
//! A link in that directory names the catalogue. It is replaced only once every block is durable,
//! and blocks are removed only after that. So whenever the host dies, one save is whole.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::mem;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hushfire_protocol::volume::Block;
use rustix::fs::Advice;
use rustix::io::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::{OVERHEAD, Store, make_directory};
use crate::state::if_present;

const LINK: &str = "catalogue";
const NEW_LINK: &str = "catalogue.new";

pub type Blocks = BTreeMap<Block, Arc<[u8]>>;

/// A volume's directory. Each block that it is given has been charged for.
pub struct Volume {
    directory: PathBuf,
    /// The blocks that may not be on the disk yet.
    unsynced: BTreeSet<Block>,
    /// Those that could not be written, to try again.
    pub unwritten: Blocks,
}

impl Volume {
    /// Makes it if need be, and also gives its catalogue's name, if it has one.
    pub fn open(store: &Store, owner: &str, directory: &Path) -> io::Result<(Self, Vec<u8>)> {
        if !directory.exists() {
            let mut charge = store.charge(owner);
            charge.add(2 * OVERHEAD)?;
            make_directory(&charge.directory).and_then(|()| make_directory(directory))?;
            charge.bytes = 0;
        }
        let name = if_present(fs::read_link(directory.join(LINK)))?.unwrap_or_default();
        let name = hex::decode(name.as_os_str().as_encoded_bytes()).or(Err(Errno::UCLEAN))?;
        let (unsynced, unwritten) = Default::default();
        Ok((Self { directory: directory.into(), unsynced, unwritten }, name))
    }

    pub fn write(&mut self, block: Block, sealed: Arc<[u8]>) -> io::Result<()> {
        let path = path_of(&self.directory, &block);
        let written = File::create_new(&path).and_then(|mut file| {
            file.write_all(&sealed).inspect_err(|_| drop(fs::remove_file(&path)))?;
            // This starts the writing, so that little is left to wait for in a save.
            rustix::fs::fadvise(&file, 0, None, Advice::DontNeed).or(Ok(()))
        });
        match written {
            Ok(()) => drop(self.unsynced.insert(block)),
            Err(_) => drop(self.unwritten.insert(block, sealed)),
        }
        written
    }

    /// Writes the blocks that could not be written, until one fails again.
    pub fn retry(&mut self) -> io::Result<()> {
        while let Some((block, sealed)) = self.unwritten.pop_first() {
            self.write(block, sealed)?;
        }
        Ok(())
    }

    /// Makes `catalogue` the volume's, and removes every block that is not `kept`.
    pub fn save(
        &mut self,
        store: &Store,
        catalogue: Block,
        kept: &BTreeSet<Block>,
    ) -> io::Result<()> {
        for (block, sealed) in mem::take(&mut self.unwritten) {
            match kept.contains(&block) {
                // If it fails again, it is found missing below.
                true => drop(self.write(block, sealed)),
                false => self.release(store, sealed.len() as u64),
            }
        }
        let present = self.blocks()?;
        if !kept.is_subset(&present) {
            return Err(if self.unwritten.is_empty() { Errno::IO } else { Errno::NOSPC }.into());
        }
        for block in self.unsynced.intersection(kept) {
            // Linux drops what it could not write, and a second try would succeed.
            let file = File::open(path_of(&self.directory, block))?;
            file.sync_all().inspect_err(|_| drop(self.remove(store, block)))?;
        }
        self.unsynced.retain(|block| !kept.contains(block));
        let (new, directory) = (self.directory.join(NEW_LINK), File::open(&self.directory)?);
        if_present(fs::remove_file(&new))?;
        symlink(hex::encode(catalogue.as_bytes()), &new).and_then(|()| directory.sync_all())?;
        fs::rename(new, self.directory.join(LINK)).and_then(|()| directory.sync_all())?;
        self.unsynced.clear();
        Ok(())
    }

    /// Removes what a save has left out.
    pub fn sweep(&self, store: &Store, kept: &BTreeSet<Block>) -> io::Result<()> {
        self.blocks()?.difference(kept).try_for_each(|block| self.remove(store, block))
    }

    pub fn release(&self, store: &Store, len: u64) {
        store.release(self.directory.parent().unwrap_or(&self.directory), len + OVERHEAD);
    }

    fn remove(&self, store: &Store, block: &Block) -> io::Result<()> {
        let path = path_of(&self.directory, block);
        let len = fs::metadata(&path)?.len();
        fs::remove_file(&path).map(|()| self.release(store, len))
    }

    fn blocks(&self) -> io::Result<BTreeSet<Block>> {
        let block = |entry: fs::DirEntry| {
            Block::read_from_bytes(&hex::decode(entry.file_name().as_encoded_bytes()).ok()?).ok()
        };
        fs::read_dir(&self.directory)?.filter_map(|it| it.map(block).transpose()).collect()
    }
}

pub fn path_of(directory: &Path, block: &Block) -> PathBuf {
    directory.join(hex::encode(block.as_bytes()))
}
