//! Saving a volume: all its files at once, as they are at one moment.
//!
//! Chunks are stored one at a time and the host syncs in the background, so the program runs on.

use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;

use hushfire_protocol::errand::Verb;
use hushfire_protocol::trustlet::Call;
use hushfire_protocol::volume::{Block, CATALOGUE, RESERVE};
use zerocopy::IntoBytes;

use super::catalogue;
use super::volume::Volume;
use crate::abi::NANOS_PER_SECOND;
use crate::fs::Inode;
use crate::{Errno, Machine, Result};

/// How long a change stays unsaved if the program does not sync it.
const INTERVAL: u64 = 5 * NANOS_PER_SECOND;
/// How often the host is asked whether it has finished.
pub(super) const POLL: u64 = 1_000_000;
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

    /// Whether its next step would begin a save.
    pub fn is_due(&self, now: u64) -> bool {
        now >= self.saving.next_look && !self.saving.is_pending && self.saving.steps == 0
    }

    /// Takes a step, if one is due, and says whether it was.
    pub fn tend(&mut self, machine: &mut dyn Machine, now: u64) -> bool {
        if now < self.saving.next_look {
            return false;
        }
        let pause = match self.step(machine) {
            Ok(false) => 0,
            Err(Errno::EAGAIN | Errno::EINPROGRESS) => POLL,
            over => {
                self.finish(over.err());
                if self.is_busy() { 0 } else { INTERVAL }
            }
        };
        self.saving.next_look = now + pause;
        true
    }

    /// Saves it as it is now, and waits for that.
    pub fn save_now(&mut self, machine: &mut dyn Machine) -> Result<()> {
        let wanted = self.want();
        loop {
            self.saving.next_look = 0;
            self.tend(machine, 0);
            match self.outcome(wanted) {
                Some(outcome) => return outcome,
                None => machine.call(Call::Wait, [self.saving.next_look, 0, 0, 0]),
            };
        }
    }

    /// How the save with this number has gone, or a later one, once that is known.
    pub fn outcome(&self, number: u64) -> Option<Result<()>> {
        (self.saving.finished >= number).then(|| self.saving.failure.map_or(Ok(()), Err))
    }

    /// Asks for a save that begins after now, and gives its number.
    pub fn want(&mut self) -> u64 {
        let Saving { is_pending, wanted, finished, next_look, steps, .. } = &mut self.saving;
        *wanted = *finished + 1 + u64::from(*is_pending);
        // One that has begun starts over, and so takes in what mappings have changed since.
        (*next_look, *steps) = (0, 0);
        *wanted
    }

    /// Says whether the save is over.
    fn step(&mut self, machine: &mut dyn Machine) -> Result<bool> {
        if self.saving.is_pending {
            return self.host.run(machine, Verb::Saved, Block::default(), &mut []).map(|_| true);
        }
        self.files.retain(|file| file.strong_count() > 0);
        self.pinned.retain(|_, file| file.strong_count() > 0);
        let files: Vec<Rc<Inode>> = self.files.iter().filter_map(Weak::upgrade).collect();
        let contents = files.iter().flat_map(|file| file.contents());
        let [stored, mut unstored] = contents.fold([0, 0], |[stored, unstored], it| {
            [stored + it.stored.len(), unstored + it.unstored().count()]
        });
        let kind = if stored + unstored <= self.held { RESERVE } else { 0 };
        let mut kept = Vec::new();
        for file in &files {
            let contents = &mut *file.contents()?;
            for chunk in contents.unstored().collect::<Vec<_>>() {
                self.store(machine, contents, chunk, kind)?;
                (self.saving.steps, unstored) = (self.saving.steps + 1, unstored - 1);
                if self.saving.steps < MAX_STEPS && unstored > 0 {
                    return Ok(false);
                }
            }
            kept.extend(contents.stored.values().copied());
        }
        let mut catalogue = catalogue::write(&self.root)?;
        if catalogue == self.saving.catalogue {
            return Ok(true);
        }
        let block = self.new_block(CATALOGUE | RESERVE);
        self.host.run(machine, Verb::Put, block, &mut catalogue)?;
        self.host.run(machine, Verb::Save, block, kept[..].as_mut_bytes())?;
        (self.saving.catalogue, self.saving.is_pending) = (catalogue, true);
        self.held = kept.len();
        Ok(false)
    }

    fn finish(&mut self, failure: Option<Errno>) {
        let saving = &mut self.saving;
        if failure.is_some() {
            saving.catalogue.clear();
        }
        saving.is_pending = false;
        (saving.finished, saving.failure, saving.steps) = (saving.finished + 1, failure, 0);
    }
}
