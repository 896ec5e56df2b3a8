//! Saving a volume: all its files at once, as they are at one moment.
//!
//! Chunks are stored one at a time and the host syncs in the background, so the program runs on.

use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;

use hushfire_protocol::errand::Verb;
use hushfire_protocol::trustlet::Call;
use hushfire_protocol::volume::{Block, CATALOGUE};
use linux_raw_sys::general::MS_SYNC;
use zerocopy::IntoBytes;

use super::catalogue;
use super::volume::Volume;
use crate::abi::NANOS_PER_SECOND;
use crate::fs::{Inode, Node, WHOLE_FILE};
use crate::memory::pages;
use crate::{BLOCKED_RESTARTABLE, Errno, Machine, Result, System};

/// How long a change stays unsaved if the program does not sync it.
const INTERVAL: u64 = 5 * NANOS_PER_SECOND;
/// How often the host is asked whether it has finished.
const POLL: u64 = 1_000_000;
/// How many chunks are stored singly for one save. A writer could keep ahead for ever.
const MAX_STEPS: u32 = 32;

#[derive(Default)]
pub struct Saving {
    /// The last that was sent, unless the host has had a block since or has failed.
    pub catalogue: Vec<u8>,
    /// Whether the host is at work.
    is_pending: bool,
    /// The number of the save that a thread waits for. Each has the next.
    wanted: u64,
    finished: u64,
    /// Why the last has failed.
    failure: Option<Errno>,
    steps: u32,
    next_look: u64,
}

impl Volume {
    pub fn is_busy(&self) -> bool {
        self.saving.is_pending || self.saving.wanted > self.saving.finished
    }

    /// How soon it has something to do.
    pub fn rest(&self, now: u64) -> u64 {
        self.saving.next_look.saturating_sub(now)
    }

    /// Takes a step, if one is due, and says whether it was.
    pub fn tend(&mut self, machine: &mut dyn Machine, now: u64) -> bool {
        if now < self.saving.next_look {
            return false;
        }
        let is_over = self.step(machine).unwrap_or_else(|errno| self.finish(Some(errno)));
        self.saving.next_look = match (self.saving.is_pending, self.is_busy()) {
            (true, _) => now + POLL,
            (false, false) if is_over => now + INTERVAL,
            _ => now,
        };
        true
    }

    /// Saves it as it is now, and waits for that.
    pub fn save_now(&mut self, machine: &mut dyn Machine) -> Result<()> {
        let wanted = self.want();
        while self.saving.finished < wanted {
            self.saving.next_look = 0;
            self.tend(machine, 0);
            if self.saving.is_pending {
                machine.call(Call::Wait, [POLL, 0, 0, 0]);
            }
        }
        self.saving.failure.map_or(Ok(()), Err)
    }

    /// Asks for a save that begins after now, and gives its number.
    fn want(&mut self) -> u64 {
        let Saving { is_pending, wanted, finished, next_look, .. } = &mut self.saving;
        *wanted = *finished + 1 + u64::from(*is_pending);
        *next_look = 0;
        *wanted
    }

    /// Says whether the save is over.
    fn step(&mut self, machine: &mut dyn Machine) -> Result<bool> {
        if self.saving.is_pending {
            return match self.host.run(machine, Verb::Saved, Block::default(), &mut []) {
                Err(Errno::EINPROGRESS) => Ok(false),
                answer => answer.map(|_| self.finish(None)),
            };
        }
        self.files.retain(|file| file.strong_count() > 0);
        let files: Vec<Rc<Inode>> = self.files.iter().filter_map(Weak::upgrade).collect();
        let mut kept = Vec::new();
        for file in &files {
            let contents = &mut *file.contents()?;
            while let Some(chunk) = contents.unstored() {
                self.store(machine, contents, chunk)?;
                self.saving.steps += 1;
                if self.saving.steps < MAX_STEPS && contents.unstored().is_some() {
                    return Ok(false);
                }
            }
            kept.extend(contents.stored.values().copied());
        }
        let mut catalogue = catalogue::write(&self.root)?;
        if catalogue == self.saving.catalogue {
            return Ok(self.finish(None));
        }
        let block = self.new_block(CATALOGUE);
        self.host.run(machine, Verb::Put, block, &mut catalogue)?;
        self.host.run(machine, Verb::Save, block, kept[..].as_mut_bytes())?;
        (self.saving.catalogue, self.saving.is_pending) = (catalogue, true);
        Ok(false)
    }

    fn finish(&mut self, failure: Option<Errno>) -> bool {
        let saving = &mut self.saving;
        if failure.is_some() {
            saving.catalogue.clear();
        }
        saving.is_pending = false;
        (saving.finished, saving.failure, saving.steps) = (saving.finished + 1, failure, 0);
        true
    }
}

impl System {
    /// `fsync`. Only a service's volume is stored anywhere.
    pub(crate) fn synchronise(&mut self, file: Option<&Node>) -> Result {
        let Some(file) = file.filter(|it| it.is_durable()) else { return Ok(0) };
        if self.threads.current.awaited_save.is_none() && file.scratch()?.contents().is_ok() {
            self.mirrors.save(&self.memory, file.scratch()?, &WHOLE_FILE)?;
        }
        self.save_volume()
    }

    /// `msync`. A file takes in its mapping's changes whenever it is read.
    pub(crate) fn synchronise_mapping(&mut self, address: u64, len: u64, flags: u32) -> Result {
        pages(address, len.max(1))?;
        let mirror = self.mirrors.at(address).filter(|_| flags & MS_SYNC != 0);
        self.synchronise(mirror.map(|it| Node::Scratch(it.inode)).as_ref())
    }

    /// `sync`.
    pub(crate) fn save_volume(&mut self) -> Result {
        let Some(service) = &mut self.service else { return Ok(0) };
        let volume = &mut service.volume;
        let awaited = *self.threads.current.awaited_save.get_or_insert_with(|| volume.want());
        if volume.saving.finished < awaited {
            return Err(BLOCKED_RESTARTABLE);
        }
        volume.saving.failure.map_or(Ok(0), Err)
    }
}
