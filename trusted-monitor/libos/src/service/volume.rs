//! The files of a service's [volume](hushfire_protocol::volume), on their way to and from the host.
//!
//! They are scratch files whose chunks leave memory as blocks, and are recalled when they are used.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::{Rc, Weak};
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use hushfire_protocol::errand::Verb;
use hushfire_protocol::trustlet::Call;
use hushfire_protocol::volume::{Block, CATALOGUE, MAX_BLOCK_SIZE, Order};
use zerocopy::IntoBytes;

use super::catalogue;
use super::saving::Saving;
use crate::fs::{CHUNK, Contents, FileSystem, Inode};
use crate::{Errno, Machine, Result, network};

/// How many chunks stay in memory, beside those of the present system call.
const MAX_RESIDENT: usize = 16;

pub struct Volume {
    pub root: Rc<Inode>,
    /// The files that stay in memory, by their numbers.
    pub pinned: BTreeMap<u64, Weak<Inode>>,
    /// All its files, with those that are open and have no name.
    pub(super) files: Vec<Weak<Inode>>,
    pub(super) saving: Saving,
    pub(super) host: Host,
    block_count: u64,
    /// How many blocks of files the host has.
    pub(super) held: usize,
    /// From the first to leave on.
    resident: VecDeque<(Weak<Inode>, u64)>,
    buffer: Vec<u8>,
}

/// The way to the volume's blocks.
pub(super) struct Host(Order);

impl Host {
    /// Runs an errand with `bytes`, and says how many of them its answer has filled.
    pub fn run(
        &self,
        machine: &mut dyn Machine,
        verb: Verb,
        block: Block,
        bytes: &mut [u8],
    ) -> Result<usize> {
        if bytes.len() > MAX_BLOCK_SIZE {
            return Err(Errno::ENOSPC);
        }
        let order = Order { block, ..self.0 };
        let address = order.as_bytes().as_ptr().expose_provenance() as u64;
        let (error, filled) = network::ask(machine, Call::Volume, [verb as u64, address], bytes)?;
        match network::check(error) {
            Err(Errno::ESTALE) => {
                machine.exit("another start of the service has taken its volume over")
            }
            Err(errno @ (Errno::EAGAIN | Errno::EINPROGRESS | Errno::ENOSPC | Errno::EDQUOT)) => {
                Err(errno)
            }
            // The host must not choose freely what the program is told.
            other => other.map(|()| filled).or(Err(Errno::EIO)),
        }
    }
}

impl Volume {
    pub fn new(key: [u8; 32], tenure: u64, root: &Rc<Inode>) -> Self {
        root.is_durable.set(true);
        let host = Host(Order { volume: key, tenure, block: Block::default() });
        let (pinned, files, saving, block_count, held, resident) = Default::default();
        let (root, buffer) = (root.clone(), vec![0; CHUNK as usize]);
        Self { root, pinned, files, saving, host, block_count, held, resident, buffer }
    }

    /// Takes the volume over, and lists its files in the root.
    pub fn load(&mut self, machine: &mut dyn Machine, files: &FileSystem) -> Result<()> {
        let mut block = Block::default();
        if self.host.run(machine, Verb::Mount, block, block.as_mut_bytes())? != 0 {
            if block.number & CATALOGUE == 0 {
                return Err(Errno::EUCLEAN);
            }
            let mut bytes = vec![0; MAX_BLOCK_SIZE];
            let len = self.host.run(machine, Verb::Get, block, &mut bytes)?;
            catalogue::read(&bytes[..len], &self.root, files)?.iter().for_each(|it| self.add(it));
        }
        Ok(())
    }

    pub fn add(&mut self, inode: &Rc<Inode>) {
        inode.is_durable.set(true);
        if let Ok(contents) = inode.contents() {
            self.held += contents.stored.len();
            self.files.push(Rc::downgrade(inode));
        }
    }

    pub fn recall(
        &mut self,
        machine: &mut dyn Machine,
        inode: &Rc<Inode>,
        offsets: Range<u64>,
    ) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        // Only a write has to wait or fail if the host takes no more.
        self.make_room(machine).ok();
        let mut contents = inode.contents()?;
        let stored: Vec<_> =
            contents.stored.range(chunks_of(&offsets)).map(|(&at, &it)| (at, it)).collect();
        for (chunk, block) in stored {
            if !contents.is_in_memory(chunk) {
                let len = self.host.run(machine, Verb::Get, block, &mut self.buffer)?;
                contents.write(chunk * CHUNK, &self.buffer[..len])?;
                contents.stored.insert(chunk, block);
            }
            self.note_resident(inode, chunk);
        }
        Ok(())
    }

    /// These offsets are in memory now, whether or not a block had them.
    pub fn note_written(&mut self, inode: &Rc<Inode>, offsets: &Range<u64>) {
        chunks_of(offsets).for_each(|chunk| self.note_resident(inode, chunk));
    }

    fn note_resident(&mut self, inode: &Rc<Inode>, chunk: u64) {
        let is_it = |(file, at): &(Weak<_>, _)| (file.as_ptr(), *at) == (Rc::as_ptr(inode), chunk);
        let is_listed = self.resident.iter().rev().take(2 * MAX_RESIDENT).any(is_it);
        if !is_listed && !self.pinned.contains_key(&inode.number) {
            self.resident.push_back((Rc::downgrade(inode), chunk));
        }
    }

    /// Sends chunks out of memory until few are left. One that cannot be stored stays.
    pub fn make_room(&mut self, machine: &mut dyn Machine) -> Result<()> {
        let (mut index, mut result) = (0, Ok(()));
        while index + MAX_RESIDENT < self.resident.len() {
            let (file, chunk) = (self.resident[index].0.upgrade(), self.resident[index].1);
            if let Some(file) = file.filter(|it| !self.pinned.contains_key(&it.number)) {
                let contents = &mut *file.contents()?;
                if contents.is_in_memory(chunk) && !contents.stored.contains_key(&chunk) {
                    result = result.and_then(|()| self.store(machine, contents, chunk, 0));
                    if result.is_err() {
                        index += 1;
                        continue;
                    }
                }
                contents.evict(chunk);
            }
            self.resident.remove(index);
        }
        result
    }

    pub(super) fn store(
        &mut self,
        machine: &mut dyn Machine,
        contents: &mut Contents,
        chunk: u64,
        kind: u64,
    ) -> Result<()> {
        let (len, block) = (contents.read(chunk * CHUNK, &mut self.buffer), self.new_block(kind));
        self.host.run(machine, Verb::Put, block, &mut self.buffer[..len])?;
        contents.stored.insert(chunk, block);
        self.held += 1;
        // Even if the file is removed before the next save, the host has to be told.
        self.saving.catalogue.clear();
        Ok(())
    }

    pub(super) fn new_block(&mut self, kind: u64) -> Block {
        self.block_count += 1;
        Block { tenure: self.host.0.tenure, number: kind | self.block_count }
    }
}

fn chunks_of(offsets: &Range<u64>) -> Range<u64> {
    offsets.start / CHUNK..offsets.end.div_ceil(CHUNK)
}
