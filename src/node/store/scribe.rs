//! Runs the errands to an owner's volumes, and has a thread do their writing in the order given.
//!
//! A service and its children have one vCPU between them, so an errand that waited for the disk
//! would hold up all its clients.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{fs, io, thread};

use hushfire_protocol::errand::Verb;
use hushfire_protocol::volume::{Block, Order, RESERVE};
use rustix::io::Errno;
use zerocopy::FromBytes;

use super::volume::{Blocks, Volume, path_of};
use super::{OVERHEAD, Store};
use crate::lock;

/// The most bytes that wait for the disk, for each owner.
const MAX_BACKLOG: usize = 32 << 20;
/// How far past its quota an owner can go to finish a save.
const SLACK: u64 = 16 << 20;
const MAX_VOLUMES: usize = 1024;

#[derive(Default)]
pub struct Scribe {
    desk: Mutex<Desk>,
    job_done: Condvar,
}

#[derive(Default)]
struct Desk {
    mounts: BTreeMap<PathBuf, Mount>,
    /// The first is being done, and stays until it is.
    jobs: VecDeque<Arc<Job>>,
}

struct Mount {
    /// That of the last start to mount it. An earlier one must not remove what this one needs.
    tenure: u64,
    volume: Arc<Mutex<Volume>>,
    /// How its last save has gone.
    saved: Result<(), Errno>,
    /// Why it has blocks that could not be written, and those.
    stuck: Option<(Errno, Blocks)>,
}

struct Job {
    directory: PathBuf,
    /// The one to write, or the catalogue.
    block: Block,
    is_save: bool,
    /// Its bytes, or the names of the blocks to keep.
    data: Arc<[u8]>,
}

impl Store {
    /// Runs an errand to one of `owner`'s volumes, and gives its answer.
    pub(crate) fn use_volume(
        self: &Arc<Self>,
        owner: &str,
        verb: Verb,
        data: &[u8],
    ) -> io::Result<Vec<u8>> {
        let (Order { volume, tenure, block }, data) =
            Order::read_from_prefix(data).or(Err(Errno::INVAL))?;
        let directory = self.directory.join(owner).join(format!("volume-{}", hex::encode(volume)));
        let scribe = lock(&self.scribes).entry(owner.into()).or_default().clone();
        let mut desk = lock(&scribe.desk);
        if verb == Verb::Mount {
            return scribe.mount(desk, (self, owner), &directory, tenure);
        }
        let (backlog, is_idle) = (desk.backlog(), desk.jobs.is_empty());
        let Desk { mounts, jobs } = &mut *desk;
        let mount =
            mounts.get_mut(&directory).filter(|it| it.tenure == tenure).ok_or(Errno::STALE)?;
        let (mut charge, is_reserve) = (self.charge(owner), block.number & RESERVE != 0);
        match verb {
            Verb::Get => {
                let is_it = |it: &&Arc<Job>| {
                    (&it.directory, it.block, it.is_save) == (&directory, block, false)
                };
                let stuck = mount.stuck.as_ref().and_then(|(_, blocks)| blocks.get(&block));
                let waiting =
                    jobs.iter().find(is_it).map(|it| &it.data).or(stuck).map(|it| it.to_vec());
                drop(desk);
                return waiting.map_or_else(|| fs::read(path_of(&directory, &block)), Ok);
            }
            Verb::Saved => return Ok(mount.saved.map(|()| Vec::new())?),
            Verb::Put
                if let Some((errno, _)) = mount.stuck
                    && !is_reserve =>
            {
                return Err(errno.into());
            }
            _ if backlog >= MAX_BACKLOG
                || verb == Verb::Save && mount.saved == Err(Errno::INPROGRESS) =>
            {
                return Err(Errno::AGAIN.into());
            }
            Verb::Put => {
                charge.slack = if is_reserve { SLACK } else { 0 };
                charge.add(data.len() as u64 + OVERHEAD)?;
            }
            _ => {}
        }
        if is_idle {
            let (scribe, store) = (scribe.clone(), self.clone());
            thread::Builder::new().name("scribe".into()).spawn(move || scribe.work(&store))?;
        }
        if verb == Verb::Save {
            mount.saved = Err(Errno::INPROGRESS);
        }
        charge.bytes = 0;
        jobs.push_back(Arc::new(Job {
            directory,
            block,
            is_save: verb == Verb::Save,
            data: data.into(),
        }));
        Ok(Vec::new())
    }
}

impl Desk {
    fn backlog(&self) -> usize {
        let stuck = self.mounts.values().flat_map(|it| &it.stuck).flat_map(|(_, it)| it.values());
        // A save can free those that are stuck, so they leave room for one.
        let stuck =
            stuck.map(|it| it.len()).sum::<usize>().saturating_sub(MAX_BACKLOG + SLACK as usize);
        stuck + self.jobs.iter().map(|job| job.data.len() + OVERHEAD as usize).sum::<usize>()
    }
}

impl Scribe {
    fn mount(
        &self,
        mut desk: MutexGuard<Desk>,
        (store, owner): (&Store, &str),
        directory: &Path,
        tenure: u64,
    ) -> io::Result<Vec<u8>> {
        let is_full = desk.mounts.len() >= MAX_VOLUMES;
        match desk.mounts.get_mut(directory) {
            Some(mount) => mount.tenure = tenure,
            None if is_full => return Err(Errno::MFILE.into()),
            None => {}
        }
        // However the earlier start's last save ends, the directory then says which is whole.
        let has_jobs = |desk: &mut Desk| desk.jobs.iter().any(|job| job.directory == directory);
        let mut desk =
            self.job_done.wait_while(desk, has_jobs).unwrap_or_else(PoisonError::into_inner);
        let (volume, catalogue) = Volume::open(store, owner, directory)?;
        let new = Mount { tenure, volume: Arc::new(volume.into()), saved: Ok(()), stuck: None };
        if let Some(old) = desk.mounts.insert(directory.into(), new) {
            let old = lock(&old.volume);
            old.unwritten.values().for_each(|sealed| old.release(store, sealed.len() as u64));
        }
        Ok(catalogue)
    }

    /// Until no job is left.
    fn work(&self, store: &Store) {
        let mut desk = lock(&self.desk);
        while let Some(job) = desk.jobs.front().cloned() {
            let volume = desk.mounts[&job.directory].volume.clone();
            drop(desk);
            let (volume, Job { directory, block, data, .. }) = (&mut *lock(&volume), &*job);
            let errno = |error| Errno::from_io_error(&error).unwrap_or(Errno::IO);
            let done = if job.is_save {
                let listed = data.chunks_exact(size_of::<Block>()).flat_map(Block::read_from_bytes);
                let kept: BTreeSet<_> = listed.chain([*block]).collect();
                let saved = volume.save(store, *block, &kept).map_err(errno);
                lock(&self.desk).mounts.entry(directory.clone()).and_modify(|it| it.saved = saved);
                // The program need not wait for this, and the next save tries again.
                saved.and_then(|()| volume.sweep(store, &kept).map_err(errno))
            } else {
                volume.write(*block, data.clone()).map_err(errno)
            };
            desk = lock(&self.desk);
            let why = done.err().unwrap_or(Errno::NOSPC);
            let stuck = (!volume.unwritten.is_empty()).then(|| (why, volume.unwritten.clone()));
            desk.mounts.entry(directory.clone()).and_modify(|it| it.stuck = stuck);
            desk.jobs.pop_front();
            self.job_done.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    struct Start(Arc<Store>, u64);

    impl Start {
        fn ask(&self, verb: Verb, number: u64, data: &[u8]) -> Result<Vec<u8>, Errno> {
            let order = Order { volume: [1; 32], tenure: self.1, block: block(number) };
            let answer = self.0.use_volume("owner", verb, &[order.as_bytes(), data].concat());
            answer.map_err(|error| Errno::from_io_error(&error).unwrap())
        }

        fn save(&self, catalogue: u64, kept: &[Block]) -> Result<Vec<u8>, Errno> {
            self.ask(Verb::Put, catalogue, b"").and(self.ask(
                Verb::Save,
                catalogue,
                kept.as_bytes(),
            ))?;
            let mut answers = std::iter::repeat_with(|| self.ask(Verb::Saved, 0, &[]));
            answers.find(|it| *it != Err(Errno::INPROGRESS)).unwrap()
        }
    }

    fn block(number: u64) -> Block {
        Block { tenure: 0, number }
    }

    #[test]
    fn only_a_whole_save_counts_and_only_the_last_start_is_served() {
        let directory = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(directory.path(), 10 * OVERHEAD).unwrap());
        let (first, second) = (Start(store.clone(), 1), Start(store.clone(), 2));
        assert_eq!(first.ask(Verb::Mount, 0, &[]), Ok(Vec::new()));
        first.ask(Verb::Put, 1, b"kept").and(first.ask(Verb::Put, 2, b"left out")).unwrap();
        assert_eq!(first.ask(Verb::Get, 2, &[]).unwrap(), b"left out");
        first.save(3, &[block(1)]).unwrap();
        assert_eq!(first.save(4, &[block(2)]), Err(Errno::IO));

        assert_eq!(second.ask(Verb::Mount, 0, &[]).unwrap(), block(3).as_bytes());
        assert_eq!(first.save(5, &[]), Err(Errno::STALE));
        assert_eq!(second.ask(Verb::Get, 1, &[]).unwrap(), b"kept");
        let large = [0; 5 * OVERHEAD as usize];
        assert_eq!(second.ask(Verb::Put, 6, &large), Err(Errno::DQUOT));
        second.ask(Verb::Put, RESERVE | 6, &large).and(second.save(RESERVE | 7, &[])).unwrap();
        second.ask(Verb::Mount, 0, &[]).unwrap();
        assert_eq!(store.used(), 3 * OVERHEAD);
    }
}
