//! Guest memory that a driver has lent to its device, in the form that system calls take.
//!
//! The pointers here come from `vm-memory`'s bounds checks, and stay valid because they never
//! leave a device, whose transport keeps the memory mapped. The guest may change the bytes at any
//! time, so no reference to them is ever made.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libc::{c_int, iovec};
use vm_memory::VolatileSlice;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::device::Fault;

/// A run of bytes, scattered over guest memory, that is consumed from the front.
#[derive(Default)]
pub struct Buffers {
    /// None is empty, and those before `first` are consumed.
    parts: Vec<iovec>,
    first: usize,
    len: usize,
}

// SAFETY: The pointers are into guest memory, which belongs to no thread.
unsafe impl Send for Buffers {}

impl Buffers {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn parts(&self) -> &[iovec] {
        &self.parts[self.first..]
    }

    /// Keeps the allocation, so that a request costs none.
    pub fn clear(&mut self) {
        self.parts.clear();
        (self.first, self.len) = (0, 0);
    }

    pub(crate) fn push(&mut self, slice: VolatileSlice) {
        if !slice.is_empty() {
            let iov_base = slice.ptr_guard_mut().as_ptr().cast();
            self.parts.push(iovec { iov_base, iov_len: slice.len() });
            self.len += slice.len();
        }
    }

    pub fn append(&mut self, other: &Self) {
        self.parts.drain(..std::mem::take(&mut self.first));
        self.parts.extend_from_slice(other.parts());
        self.len += other.len;
    }

    /// Consumes up to `count` bytes.
    pub fn skip(&mut self, count: usize) {
        let mut rest = count.min(self.len);
        self.len -= rest;
        while rest > 0 {
            let part = &mut self.parts[self.first];
            let step = rest.min(part.iov_len);
            part.iov_base = part.iov_base.wrapping_byte_add(step);
            part.iov_len -= step;
            self.first += usize::from(part.iov_len == 0);
            rest -= step;
        }
    }

    /// Drops all but the first `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        while let Some(last) = self.parts.last_mut().filter(|_| self.len > len) {
            let step = last.iov_len.min(self.len - len);
            last.iov_len -= step;
            self.len -= step;
            if last.iov_len == 0 {
                self.parts.pop();
            }
        }
    }

    /// Fills `bytes` from the front, and consumes nothing.
    pub fn load_into(&self, bytes: &mut [u8]) -> Result<(), Fault> {
        let copied = self.slices().try_fold(0, |done, slice| {
            (done < bytes.len()).then(|| done + slice.copy_to(&mut bytes[done..])).ok_or(done)
        });
        let (Ok(copied) | Err(copied)) = copied;
        if copied == bytes.len() { Ok(()) } else { Err(Fault::ShortBuffer) }
    }

    /// Fills `bytes` from the front, and consumes as many.
    pub fn take_into(&mut self, bytes: &mut [u8]) -> Result<(), Fault> {
        self.load_into(bytes).map(|()| self.skip(bytes.len()))
    }

    /// Consumes a value from the front.
    pub fn take<T: FromBytes + IntoBytes>(&mut self) -> Result<T, Fault> {
        let mut value = T::new_zeroed();
        self.take_into(value.as_mut_bytes()).map(|()| value)
    }

    /// Writes a value at `offset`, and consumes nothing.
    pub fn store<T>(&self, mut offset: usize, value: &T) -> Result<(), Fault>
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        let mut rest = value.as_bytes();
        for slice in self.slices() {
            if let Ok(target) = slice.offset(offset) {
                target.copy_from(rest);
                rest = &rest[target.len().min(rest.len())..];
            }
            if rest.is_empty() {
                break;
            }
            offset = offset.saturating_sub(slice.len());
        }
        if rest.is_empty() { Ok(()) } else { Err(Fault::ShortBuffer) }
    }

    /// Makes `tail` the bytes from `at` on, and drops them from here.
    pub fn split_off(&mut self, at: usize, tail: &mut Self) {
        tail.clear();
        tail.append(self);
        tail.skip(at);
        self.truncate(at);
    }

    /// Reads from a tap or a socket.
    pub fn read_from(&self, file: impl AsFd) -> io::Result<usize> {
        let fd = file.as_fd().as_raw_fd();
        // SAFETY: The kernel writes only within the parts, which are guest memory.
        self.call(|parts, count| unsafe { libc::readv(fd, parts, count) })
    }

    /// Writes to a tap.
    pub fn write_to(&self, file: impl AsFd) -> io::Result<usize> {
        let fd = file.as_fd().as_raw_fd();
        // SAFETY: The kernel only reads the parts, which are guest memory.
        self.call(|parts, count| unsafe { libc::writev(fd, parts, count) })
    }

    /// Writes `prefix` and then these bytes to a tap, as one frame.
    pub fn write_behind(&mut self, prefix: &[u8], file: impl AsFd) -> io::Result<usize> {
        // The kernel only reads this part, and it is gone before anything else can see it.
        let part = iovec { iov_base: prefix.as_ptr().cast_mut().cast(), iov_len: prefix.len() };
        self.parts.insert(self.first, part);
        let written = self.write_to(file);
        self.parts.remove(self.first);
        written
    }

    /// Writes to a socket. A closed peer gives an error, and no SIGPIPE.
    pub fn send_to(&self, socket: impl AsFd) -> io::Result<usize> {
        // SAFETY: A `msghdr` is integers and raw pointers, for which zero is valid.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        self.call(|parts, count| {
            (message.msg_iov, message.msg_iovlen) = (parts.cast_mut(), count as _);
            // SAFETY: The kernel only reads the message and its parts, which are guest memory.
            unsafe { libc::sendmsg(socket.as_fd().as_raw_fd(), &message, libc::MSG_NOSIGNAL) }
        })
    }

    /// Makes a vectored system call on the parts.
    pub fn call(&self, call: impl FnOnce(*const iovec, c_int) -> isize) -> io::Result<usize> {
        let result = call(self.parts().as_ptr(), self.parts().len() as c_int);
        usize::try_from(result).map_err(|_| io::Error::last_os_error())
    }

    fn slices(&self) -> impl Iterator<Item = VolatileSlice<'_>> {
        // SAFETY: Each part lies within a slice of guest memory that was given to `push`. That
        // memory is still mapped, and every access to it is volatile or the kernel's.
        self.parts().iter().map(|p| unsafe { VolatileSlice::new(p.iov_base.cast(), p.iov_len) })
    }
}
