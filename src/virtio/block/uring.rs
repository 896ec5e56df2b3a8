//! The `Async` engine: a drive's requests under way in an io_uring.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use io_uring::opcode::{Fsync, Readv, Writev};
use io_uring::register::Restriction;
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{IoUring, squeue};

use super::request::{Operation, Request};
use crate::device::{Fault, Turn};
use crate::queue::{self, Queue};

pub struct Uring {
    ring: IoUring,
    /// Indexed by a chain's head. Each has at most one entry in the ring, which so never fills.
    slots: Vec<Slot>,
}

#[derive(Default)]
struct Slot {
    request: Request,
    /// Present while the request is under way.
    file: Option<Arc<File>>,
}

impl Uring {
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::builder().setup_r_disabled().build(queue::MAX_SIZE.into())?;
        // Seccomp does not see a ring's operations, so the ring itself must refuse the others.
        let mut allowed = [Readv::CODE, Writev::CODE, Fsync::CODE].map(Restriction::sqe_op);
        ring.submitter().register_restrictions(&mut allowed)?;
        ring.submitter().register_enable_rings()?;
        Ok(Self { ring, slots: (0..queue::MAX_SIZE).map(|_| Slot::default()).collect() })
    }

    /// Has input whenever a request has completed.
    pub fn source(&self) -> RawFd {
        self.ring.as_raw_fd()
    }

    /// Takes over a request, and leaves a spent one in its place.
    pub fn start(&mut self, request: &mut Request, file: &Arc<File>) -> Result<(), Fault> {
        let head = usize::from(request.chain.head);
        let slot = &mut self.slots[head];
        if slot.file.is_some() {
            return Err(Fault::BufferInUse);
        }
        std::mem::swap(&mut slot.request, request);
        slot.file = Some(Arc::clone(file));
        Ok(self.push(head)?)
    }

    /// Submits what was started, and finishes what has completed.
    pub fn advance(&mut self, queue: &mut Queue, turn: &mut Turn) -> Result<(), Fault> {
        if !self.ring.submission().is_empty() {
            self.ring.submit()?;
        }
        while let Some((head, result)) = self.next_completion() {
            let slot = &mut self.slots[head];
            match slot.request.advance(result, turn) {
                Some(status) => {
                    slot.file = None;
                    slot.request.finish(status, queue)?;
                }
                None => self.push(head)?,
            }
        }
        if !self.ring.submission().is_empty() {
            turn.wake_at(turn.now);
        }
        Ok(())
    }

    /// Waits for every request, and finishes it.
    pub fn settle(&mut self, queue: &mut Queue, turn: &mut Turn) -> Result<(), Fault> {
        while self.await_completion() {
            self.advance(queue, turn)?;
        }
        Ok(())
    }

    /// Waits until the kernel has let go of every request, and forgets them.
    pub fn drain(&mut self) {
        while self.await_completion() {
            while let Some((head, _)) = self.next_completion() {
                self.slots[head].file = None;
            }
        }
    }

    /// Says whether any request is under way.
    fn await_completion(&mut self) -> bool {
        let is_busy = self.slots.iter().any(|slot| slot.file.is_some());
        if is_busy {
            // Its errors are a signal or a passing lack of memory, and it is not safe to give up.
            let _ = self.ring.submit_and_wait(1);
        }
        is_busy
    }

    fn push(&mut self, head: usize) -> io::Result<()> {
        let slot = &mut self.slots[head];
        let Some(entry) = slot.entry() else { return Ok(()) };
        // SAFETY: The entry points to the slot's file and parts, and they to guest memory. A slot
        // is left alone until its completion arrives, and `drain` runs before the memory is
        // unmapped or the slots are dropped.
        let pushed = unsafe { self.ring.submission().push(&entry.user_data(head as u64)) };
        pushed.map_err(io::Error::other).inspect_err(|_| slot.file = None)
    }

    fn next_completion(&mut self) -> Option<(usize, io::Result<usize>)> {
        let entry = self.ring.completion().next()?;
        let result = usize::try_from(entry.result());
        let result = result.map_err(|_| io::Error::from_raw_os_error(-entry.result()));
        Some((entry.user_data() as usize, result))
    }
}

impl Slot {
    fn entry(&mut self) -> Option<squeue::Entry> {
        let fd = Fd(self.file.as_ref()?.as_raw_fd());
        let Request { operation, offset, .. } = self.request;
        let parts = self.request.data().parts();
        let (parts, count) = (parts.as_ptr(), parts.len() as u32);
        Some(match operation {
            Operation::Read => Readv::new(fd, parts, count).offset(offset).build(),
            Operation::Write(flags) => {
                Writev::new(fd, parts, count).offset(offset).rw_flags(flags).build()
            }
            Operation::Flush => Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
        })
    }
}
