//! The block device (section 5.2).

mod config;
mod disk;
mod request;
mod uring;

use std::io;
use std::path::PathBuf;

use virtio_bindings::virtio_blk::*;
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_INDIRECT_DESC;

pub use self::config::{CacheType, DriveConfig, DriveUpdate, IoEngine};
use self::disk::Disk;
use self::request::Request;
use self::uring::Uring;
use crate::counts::Count;
use crate::device::{Device, Fault, Identity, Turn, features};
use crate::queue::{self, Queue};
use crate::rate_limiter::RateLimiter;

const FLUSH: u64 = features(&[VIRTIO_BLK_F_FLUSH]);
/// With these, scattered pages make one request, and a request takes one place in the queue.
const LARGE_REQUESTS: u64 = features(&[VIRTIO_BLK_F_SEG_MAX, VIRTIO_RING_F_INDIRECT_DESC]);
/// A chain also has a header and a status.
const MAX_SEGMENTS: u32 = queue::MAX_SIZE as u32 - 2;

/// Why a drive cannot be made or changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It has no contents.
    #[error("a drive needs `path_on_host`")]
    NoPath,
    /// Its contents cannot be used.
    #[error("cannot open the drive {0:?}: {1}")]
    Open(PathBuf, io::Error),
    /// The host has no io_uring for us.
    #[error("the `Async` engine cannot set up io_uring: {0}")]
    Uring(io::Error),
}

/// A drive.
pub struct Block {
    id: String,
    disk: Disk,
    cache_type: CacheType,
    write_flags: libc::c_int,
    limiter: RateLimiter,
    request: Request,
    uring: Option<Uring>,
}

impl Block {
    /// Opens the drive that `config` describes.
    pub fn new(config: &DriveConfig) -> Result<Self, Error> {
        let is_async = config.io_engine == IoEngine::Async;
        Ok(Self {
            id: config.drive_id.clone(),
            disk: config.open()?,
            cache_type: config.cache_type,
            write_flags: 0,
            limiter: RateLimiter::new(config.rate_limiter),
            request: Request::default(),
            uring: is_async.then(Uring::new).transpose().map_err(Error::Uring)?,
        })
    }

    /// Changes the file or the limits. After an error, nothing has changed.
    pub fn update(&mut self, update: &DriveUpdate) -> Result<(), Error> {
        if let Some(path) = &update.path_on_host {
            self.disk = Disk::open(path, self.disk.read_only)?;
        }
        self.limiter.update(update.rate_limiter);
        Ok(())
    }

    fn start_request(&mut self, queue: &mut Queue, turn: &mut Turn) -> Result<(), Fault> {
        let request = &mut self.request;
        if let Some(status) = request.parse(&self.disk, self.write_flags)? {
            self.limiter.charge(0);
            if status != VIRTIO_BLK_S_OK {
                turn.counts.count(Count::Invalid);
            }
            return request.finish(status, queue);
        }
        self.limiter.charge(request.data().len());
        if let Some(uring) = &mut self.uring {
            return uring.start(request, &self.disk.file);
        }
        loop {
            let result = request.attempt(&self.disk.file);
            if let Some(status) = request.advance(result, turn) {
                return request.finish(status, queue);
            }
        }
    }
}

impl Device for Block {
    fn identity(&self) -> Identity {
        let flush = if self.cache_type == CacheType::Writeback { FLUSH } else { 0 };
        Identity {
            name: format!("drive {:?}", self.id),
            kind: VIRTIO_ID_BLOCK,
            features: LARGE_REQUESTS | flush | u64::from(self.disk.read_only) << VIRTIO_BLK_F_RO,
            queue_count: 1,
            source: self.uring.as_ref().map(Uring::source),
        }
    }

    fn config_space(&self) -> Vec<u8> {
        let unused_size_max = [0; 4];
        [&self.disk.sectors.to_le_bytes()[..], &unused_size_max, &MAX_SEGMENTS.to_le_bytes()]
            .concat()
    }

    fn activate(&mut self, features: u64) {
        // A driver that declines to flush may take each write to be durable (section 5.2.6.2).
        let write_through = self.cache_type == CacheType::Writeback && features & FLUSH == 0;
        self.write_flags = if write_through { libc::RWF_DSYNC } else { 0 };
    }

    fn serve(&mut self, queues: &mut [Queue], turn: &mut Turn) -> Result<(), Fault> {
        let queue = &mut queues[0];
        while self.limiter.admits(turn, Count::Throttles) && queue.pop(&mut self.request.chain)? {
            self.start_request(queue, turn)?;
        }
        self.uring.as_mut().map_or(Ok(()), |uring| uring.advance(queue, turn))
    }

    fn reset(&mut self) {
        self.uring.iter_mut().for_each(Uring::drain);
    }

    fn release(&mut self, _queue: usize) {
        self.reset();
    }

    fn settle(&mut self, queues: &mut [Queue], turn: &mut Turn) -> Result<(), Fault> {
        self.uring.as_mut().map_or(Ok(()), |uring| uring.settle(&mut queues[0], turn))
    }

    fn limiters(&mut self) -> Vec<&mut RateLimiter> {
        vec![&mut self.limiter]
    }
}
