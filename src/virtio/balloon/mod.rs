//! The memory balloon (section 5.5), through which a guest gives pages back to the host.

mod config;
mod statistics;

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use virtio_bindings::virtio_ids::VIRTIO_ID_BALLOON;
use vm_memory::{GuestAddress, GuestMemoryBackend, GuestMemoryMmap};
use zerocopy::IntoBytes;

pub use self::config::{BalloonConfig, BalloonUpdate, StatisticsUpdate};
use self::statistics::Statistics;
use crate::counts::Count;
use crate::device::{Device, Fault, Identity, Turn};
use crate::queue::{Chain, Queue};

const INFLATE_QUEUE: usize = 0;
const DEFLATE_QUEUE: usize = 1;
const STATISTICS_QUEUE: usize = 2;
const STATISTICS_FEATURE: u32 = 1;
const DEFLATE_ON_OOM_FEATURE: u32 = 2;
/// Where the driver writes how many pages it has given.
const ACTUAL_OFFSET: usize = 4;

const PAGE_SIZE: usize = 4096;
const PAGES_A_MIB: u32 = 256;
/// Linux lists at most 256.
const MAX_PAGES_A_REQUEST: usize = 1024;

/// Why the balloon cannot do what it is asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It has no queue for statistics.
    #[error("the balloon has no statistics: `stats_polling_interval_s` was 0 when the VM started")]
    NoStatistics,
    /// The driver cannot be told to drop that queue.
    #[error("the balloon's statistics cannot be turned off once the VM has started")]
    StatisticsOff,
}

/// A memory balloon.
pub struct Balloon {
    target_pages: u32,
    actual_pages: u32,
    deflate_on_oom: bool,
    statistics: Option<Statistics>,
    chain: Chain,
}

impl Balloon {
    /// The device that `config` describes.
    pub fn new(config: &BalloonConfig) -> Self {
        let interval = Duration::from_secs(config.stats_polling_interval_s.into());
        let statistics = Statistics { interval, latest: BTreeMap::new(), held: None };
        Self {
            target_pages: config.amount_mib.saturating_mul(PAGES_A_MIB),
            actual_pages: 0,
            deflate_on_oom: config.deflate_on_oom,
            statistics: (!interval.is_zero()).then_some(statistics),
            chain: Chain::default(),
        }
    }

    /// Sets how much the guest is asked to give back.
    pub fn resize(&mut self, amount_mib: u32) {
        self.target_pages = amount_mib.saturating_mul(PAGES_A_MIB);
    }

    /// Sets how often the guest is asked for statistics.
    pub fn set_polling_interval(&mut self, seconds: u16) -> Result<(), Error> {
        match (&mut self.statistics, seconds) {
            (None, 0) => {}
            (None, _) => return Err(Error::NoStatistics),
            (Some(_), 0) => return Err(Error::StatisticsOff),
            (Some(statistics), _) => statistics.interval = Duration::from_secs(seconds.into()),
        }
        Ok(())
    }

    /// The balloon's size and the guest's last report: the answer to `GET /balloon/statistics`.
    pub fn statistics(&self) -> Result<BTreeMap<&'static str, u64>, Error> {
        let mut all = self.statistics.as_ref().ok_or(Error::NoStatistics)?.latest.clone();
        let sizes = [
            ("target_pages", self.target_pages),
            ("actual_pages", self.actual_pages),
            ("target_mib", self.target_pages / PAGES_A_MIB),
            ("actual_mib", self.actual_pages / PAGES_A_MIB),
        ];
        all.extend(sizes.map(|(name, size)| (name, size.into())));
        Ok(all)
    }

    fn inflate(&mut self, queue: &mut Queue, turn: &mut Turn) -> Result<(), Fault> {
        while queue.pop(&mut self.chain)? {
            let mut pages = [0u32; MAX_PAGES_A_REQUEST];
            let count = self.chain.readable.len() / size_of::<u32>();
            let pages = pages.get_mut(..count).ok_or(Fault::LongBuffer)?;
            self.chain.readable.take_into(pages.as_mut_bytes())?;
            turn.counts.count(Count::Inflations);
            pages.sort_unstable();
            for run in pages.chunk_by(|page, next| next - page == 1) {
                if let Err(cause) = release(queue.memory(), run[0], run.len()) {
                    turn.complain(format_args!("cannot free a page: {cause}"));
                }
            }
            queue.complete(self.chain.head, 0)?;
        }
        Ok(())
    }
}

impl Device for Balloon {
    fn identity(&self) -> Identity {
        let has_statistics = self.statistics.is_some();
        Identity {
            name: "balloon".to_owned(),
            kind: VIRTIO_ID_BALLOON,
            features: u64::from(has_statistics) << STATISTICS_FEATURE
                | u64::from(self.deflate_on_oom) << DEFLATE_ON_OOM_FEATURE,
            queue_count: STATISTICS_QUEUE + usize::from(has_statistics),
            source: None,
        }
    }

    fn config_space(&self) -> Vec<u8> {
        [self.target_pages, self.actual_pages].as_bytes().to_vec()
    }

    fn write_config_space(&mut self, offset: usize, data: &[u8]) {
        if let (ACTUAL_OFFSET, Ok(actual)) = (offset, data.try_into()) {
            self.actual_pages = u32::from_le_bytes(actual);
        }
    }

    fn serve(&mut self, queues: &mut [Queue], turn: &mut Turn) -> Result<(), Fault> {
        self.inflate(&mut queues[INFLATE_QUEUE], turn)?;
        // A page that the guest takes back is backed again when it is touched.
        while queues[DEFLATE_QUEUE].pop(&mut self.chain)? {
            turn.counts.count(Count::Deflations);
            queues[DEFLATE_QUEUE].complete(self.chain.head, 0)?;
        }
        match &mut self.statistics {
            Some(all) => all.serve(&mut queues[STATISTICS_QUEUE], &mut self.chain, turn),
            None => Ok(()),
        }
    }

    fn reset(&mut self) {
        self.actual_pages = 0;
        self.statistics.iter_mut().for_each(|statistics| statistics.held = None);
    }

    fn save(&self) -> Vec<u64> {
        let report = self.statistics.iter().flat_map(Statistics::tags_and_values);
        std::iter::once(self.actual_pages.into()).chain(report.flatten()).collect()
    }

    fn restore(&mut self, saved: &[u64]) {
        let Some((&actual_pages, report)) = saved.split_first() else { return };
        self.actual_pages = actual_pages as u32;
        if let Some(statistics) = &mut self.statistics {
            report.as_chunks().0.iter().for_each(|&[tag, value]| statistics.note(tag, value));
        }
    }
}

/// Frees the host's memory behind `count` of the guest's pages.
fn release(memory: &GuestMemoryMmap, first_page: u32, count: usize) -> io::Result<()> {
    let start = GuestAddress(u64::from(first_page) * PAGE_SIZE as u64);
    let pages = memory.get_slice(start, count * PAGE_SIZE).map_err(io::Error::other)?;
    let address = pages.ptr_guard_mut().as_ptr().cast();
    // SAFETY: The range is guest memory, to which no reference exists. It stays mapped, and only
    // reads as zeros from now on, or as a snapshot's memory file.
    match unsafe { libc::madvise(address, pages.len(), libc::MADV_DONTNEED) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
