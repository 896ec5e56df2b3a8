//! Runs the errands to an owner's volumes, and has a thread do their writing in the order given.
//!
//! A service and its children have one vCPU between them, so an errand that waited for the disk
//! would hold up all its clients.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::{fs, io, thread};

use hushfire_host::sync::{lock, unpoisoned};
use hushfire_protocol::errand::Verb;
use hushfire_protocol::volume::{Block, CATALOGUE, Order, RESERVE};
use rustix::io::Errno;
use zerocopy::FromBytes;

use super::volume::{Blocks, Volume, path_of};
use super::{OVERHEAD, Store};

/// The most bytes that wait for the disk, for each owner.
const MAX_BACKLOG: usize = 32 << 20;
/// How far past its quota an owner can go to finish a save.
const SLACK: u64 = 16 << 20;
/// The most bytes that the disk has refused, for each owner. It leaves room for a save.
const MAX_STUCK: u64 = MAX_BACKLOG as u64 + SLACK;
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
    task: Task,
    /// Its bytes, or the names of the blocks to keep.
    data: Arc<[u8]>,
}

#[derive(Clone, Copy, PartialEq)]
enum Task {
    Write,
    Save,
    /// Writes what the disk has refused.
    Retry,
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
        let (backlog, stuck) = (desk.backlog(), desk.stuck());
        let Desk { mounts, jobs } = &mut *desk;
        let mount =
            mounts.get_mut(&directory).filter(|it| it.tenure == tenure).ok_or(Errno::STALE)?;
        let is_reserve = block.number & RESERVE != 0;
        // Only a save frees anything, so its catalogue has room that no other block can take.
        let shares = u64::from(is_reserve) + u64::from(block.number & CATALOGUE != 0);
        let refusal = match mount.stuck {
            Some((errno, _)) if !is_reserve => Some(errno),
            _ => (stuck > shares.max(1) * MAX_STUCK).then_some(Errno::NOSPC),
        };
        let mut charge = self.charge(owner);
        match verb {
            Verb::Get => {
                let is_it = |it: &&Arc<Job>| {
                    (&it.directory, it.block, it.task) == (&directory, block, Task::Write)
                };
                let stuck = mount.stuck.as_ref().and_then(|(_, blocks)| blocks.get(&block));
                let waiting =
                    jobs.iter().find(is_it).map(|it| &it.data).or(stuck).map(|it| it.to_vec());
                drop(desk);
                return waiting.map_or_else(|| fs::read(path_of(&directory, &block)), Ok);
            }
            Verb::Saved => return Ok(mount.saved.map(|()| Vec::new())?),
            Verb::Put if let Some(errno) = refusal => {
                // No save gets past this refusal, so nothing else would find that the disk is well.
                scribe.retry(self, &mut desk)?;
                return Err(errno.into());
            }
            _ if backlog >= MAX_BACKLOG
                || verb == Verb::Save && mount.saved == Err(Errno::INPROGRESS) =>
            {
                return Err(Errno::AGAIN.into());
            }
            Verb::Put => {
                charge.slack = shares * SLACK;
                charge.add(data.len() as u64 + OVERHEAD)?;
            }
            _ => {}
        }
        let task = if verb == Verb::Save { Task::Save } else { Task::Write };
        scribe.queue(self, jobs, Job { directory, block, task, data: data.into() })?;
        if task == Task::Save {
            mount.saved = Err(Errno::INPROGRESS);
        }
        charge.bytes = 0;
        Ok(Vec::new())
    }
}

impl Desk {
    fn backlog(&self) -> usize {
        self.jobs.iter().map(|job| job.data.len() + OVERHEAD as usize).sum()
    }

    fn stuck(&self) -> u64 {
        let stuck = self.mounts.values().flat_map(|it| &it.stuck).flat_map(|(_, it)| it.values());
        stuck.map(|it| it.len() as u64).sum()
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
        let mut desk = unpoisoned(self.job_done.wait_while(desk, has_jobs));
        let (volume, catalogue) = Volume::open(store, owner, directory)?;
        let new = Mount { tenure, volume: Arc::new(volume.into()), saved: Ok(()), stuck: None };
        if let Some(old) = desk.mounts.insert(directory.into(), new) {
            let old = lock(&old.volume);
            old.unwritten.values().for_each(|sealed| old.release(store, sealed.len() as u64));
        }
        Ok(catalogue)
    }

    fn queue(
        self: &Arc<Self>,
        store: &Arc<Store>,
        jobs: &mut VecDeque<Arc<Job>>,
        job: Job,
    ) -> io::Result<()> {
        if jobs.is_empty() {
            let (scribe, store) = (self.clone(), store.clone());
            thread::Builder::new().name("scribe".into()).spawn(move || scribe.work(&store))?;
        }
        jobs.push_back(Arc::new(job));
        Ok(())
    }

    /// Has each volume that is stuck try again, unless one is about to.
    fn retry(self: &Arc<Self>, store: &Arc<Store>, desk: &mut Desk) -> io::Result<()> {
        if desk.jobs.iter().any(|job| job.task == Task::Retry) {
            return Ok(());
        }
        for (directory, _) in desk.mounts.iter().filter(|(_, it)| it.stuck.is_some()) {
            let (directory, (block, data)) = (directory.clone(), Default::default());
            self.queue(store, &mut desk.jobs, Job { directory, block, task: Task::Retry, data })?;
        }
        Ok(())
    }

    /// Until no job is left.
    fn work(&self, store: &Store) {
        let mut desk = lock(&self.desk);
        while let Some(job) = desk.jobs.front().cloned() {
            let volume = desk.mounts[&job.directory].volume.clone();
            drop(desk);
            let (volume, Job { directory, block, task, data }) = (&mut *lock(&volume), &*job);
            let errno = |error| Errno::from_io_error(&error).unwrap_or(Errno::IO);
            let done = if *task == Task::Save {
                let listed = data.chunks_exact(size_of::<Block>()).flat_map(Block::read_from_bytes);
                let kept: BTreeSet<_> = listed.chain([*block]).collect();
                let saved = volume.save(store, *block, &kept).map_err(errno);
                lock(&self.desk).mounts.entry(directory.clone()).and_modify(|it| it.saved = saved);
                // The program need not wait for this, and the next save tries again.
                saved.and_then(|()| volume.sweep(store, &kept).map_err(errno))
            } else if *task == Task::Retry {
                volume.retry().map_err(errno)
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
    use std::time::Duration;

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

    #[test]
    fn a_volume_takes_blocks_again_once_the_disk_does() {
        let directory = tempfile::tempdir().unwrap();
        let start = Start(Arc::new(Store::open(directory.path(), 1 << 30).unwrap()), 1);
        start.ask(Verb::Mount, 0, &[]).unwrap();
        let (place, aside) = (directory.path().join("owner"), directory.path().join("aside"));
        fs::rename(&place, &aside).unwrap();
        let mut puts = (1..100).map(|number| {
            thread::sleep(Duration::from_millis(20));
            start.ask(Verb::Put, number, b"late")
        });
        assert_eq!(puts.find_map(Result::err), Some(Errno::NOENT));

        fs::rename(aside, place).unwrap();
        assert!(puts.any(|it| it.is_ok()));
        start.save(100, &[block(1)]).unwrap();
    }

    #[test]
    fn a_catalogue_fits_when_other_blocks_have_used_up_the_reserve() {
        let directory = tempfile::tempdir().unwrap();
        let start = Start(Arc::new(Store::open(directory.path(), 2 * OVERHEAD).unwrap()), 1);
        start.ask(Verb::Mount, 0, &[]).unwrap();
        start.ask(Verb::Put, RESERVE | 1, &vec![0; (SLACK - OVERHEAD) as usize]).unwrap();
        assert_eq!(start.ask(Verb::Put, RESERVE | 2, b""), Err(Errno::DQUOT));
        start.save(CATALOGUE | RESERVE | 3, &[]).unwrap();
    }
}
