//! One request to a drive (section 5.2.6), from its header to its status.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use virtio_bindings::virtio_blk::*;
use zerocopy::{FromBytes, IntoBytes};

use super::disk::Disk;
use crate::buffers::Buffers;
use crate::counts::Count;
use crate::device::{Fault, Turn};
use crate::queue::{Chain, Queue};

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    kind: u32,
    _reserved: u32,
    sector: u64,
}

/// What the host has to do for a request.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Operation {
    Read,
    /// With these flags of `pwritev2`.
    Write(libc::c_int),
    #[default]
    Flush,
}

/// A request, whose allocations serve the next one too.
#[derive(Default)]
pub struct Request {
    pub chain: Chain,
    pub operation: Operation,
    /// Where the rest of the data lies on the disk.
    pub offset: u64,
    status: Buffers,
    /// How many bytes of data the guest has been given.
    delivered: usize,
}

impl Request {
    /// Reads the header of a new chain. Gives the status of a request that needs no I/O.
    pub fn parse(&mut self, disk: &Disk, write_flags: libc::c_int) -> Result<Option<u32>, Fault> {
        let Chain { readable, writable, .. } = &mut self.chain;
        let Header { kind, sector, .. } = readable.take()?;
        let data_len = writable.len().checked_sub(1).ok_or(Fault::ShortBuffer)?;
        writable.split_off(data_len, &mut self.status);
        self.delivered = 0;
        self.operation = match kind {
            VIRTIO_BLK_T_IN if readable.is_empty() => Operation::Read,
            VIRTIO_BLK_T_OUT if writable.is_empty() && !disk.read_only => {
                Operation::Write(write_flags)
            }
            VIRTIO_BLK_T_FLUSH => {
                self.operation = Operation::Flush;
                return Ok(None);
            }
            VIRTIO_BLK_T_GET_ID if writable.store(0, &disk.serial).is_ok() => {
                self.delivered = disk.serial.len();
                writable.skip(self.delivered);
                return Ok(Some(VIRTIO_BLK_S_OK));
            }
            VIRTIO_BLK_T_IN | VIRTIO_BLK_T_OUT | VIRTIO_BLK_T_GET_ID => {
                return Ok(Some(VIRTIO_BLK_S_IOERR));
            }
            _ => return Ok(Some(VIRTIO_BLK_S_UNSUPP)),
        };
        let Some(offset) = disk.offset(sector, self.data().len()) else {
            return Ok(Some(VIRTIO_BLK_S_IOERR));
        };
        self.offset = offset;
        Ok(None)
    }

    /// What is still to be read or written.
    pub fn data(&mut self) -> &mut Buffers {
        match self.operation {
            Operation::Read => &mut self.chain.writable,
            Operation::Write(_) | Operation::Flush => &mut self.chain.readable,
        }
    }

    /// Makes one blocking system call for the request.
    pub fn attempt(&mut self, file: &File) -> io::Result<usize> {
        let (fd, offset) = (file.as_raw_fd(), self.offset as libc::off_t);
        match self.operation {
            Operation::Read => self.data().call(|parts, count| {
                // SAFETY: The kernel writes only within the parts, which are guest memory.
                unsafe { libc::preadv2(fd, parts, count, offset, 0) }
            }),
            Operation::Write(flags) => self.data().call(|parts, count| {
                // SAFETY: The kernel only reads the parts, which are guest memory.
                unsafe { libc::pwritev2(fd, parts, count, offset, flags) }
            }),
            Operation::Flush => file.sync_data().map(|()| 0),
        }
    }

    /// Takes the result of an attempt. Gives the status, unless another attempt is needed.
    pub fn advance(&mut self, result: io::Result<usize>, turn: &mut Turn) -> Option<u32> {
        let cause = match result {
            Ok(_) if self.operation == Operation::Flush => {
                turn.counts.count(Count::Flushes);
                return Some(VIRTIO_BLK_S_OK);
            }
            Ok(0) if !self.data().is_empty() => io::Error::other("its file has shrunk"),
            Ok(count) => {
                self.data().skip(count);
                self.offset += count as u64;
                self.delivered += if self.operation == Operation::Read { count } else { 0 };
                let (requests, bytes) = match self.operation {
                    Operation::Read => (Count::ToGuest, Count::BytesToGuest),
                    _ => (Count::FromGuest, Count::BytesFromGuest),
                };
                turn.counts.add(bytes as usize, count as u64);
                let status = self.data().is_empty().then_some(VIRTIO_BLK_S_OK);
                return status.inspect(|_| turn.counts.count(requests));
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return None,
            Err(error) => error,
        };
        let action = match self.operation {
            Operation::Read => "read",
            Operation::Write(_) => "write",
            Operation::Flush => "flush",
        };
        turn.counts.count(Count::HostFailures);
        turn.complain(format_args!("cannot {action}: {cause}"));
        Some(VIRTIO_BLK_S_IOERR)
    }

    pub fn finish(&self, status: u32, queue: &mut Queue) -> Result<(), Fault> {
        self.status.store(0, &(status as u8))?;
        // The length vouches for an unbroken run from the first byte (section 2.7.8.2).
        let reaches_status = self.chain.writable.is_empty();
        queue.complete(self.chain.head, self.delivered + usize::from(reaches_status))
    }
}
