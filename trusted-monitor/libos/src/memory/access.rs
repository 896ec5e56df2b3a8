//! Checked access to the memory of the process that is being served, wherever that lies.

use alloc::vec::Vec;

use hushfire_protocol::trustlet::{OBJECTS, WRITE};
use linux_raw_sys::general::PATH_MAX;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{COMMON, Memory, PAGE};
use crate::{Errno, Result};

impl Memory {
    pub fn bytes(&self, address: u64, len: u64) -> Result<&[u8]> {
        if len == 0 {
            return Ok(&[]);
        }
        self.check(address, len, |permissions| permissions != 0)?;
        Ok(self.machine.bytes(self.locate(address), len as usize))
    }

    pub fn bytes_mut(&mut self, address: u64, len: u64) -> Result<&mut [u8]> {
        if len == 0 {
            return Ok(&mut []);
        }
        self.check(address, len, |permissions| permissions & WRITE != 0)?;
        let address = self.locate(address);
        Ok(self.machine.bytes_mut(address, len as usize))
    }

    pub fn read<T: FromBytes>(&self, address: u64) -> Result<T> {
        T::read_from_bytes(self.bytes(address, size_of::<T>() as u64)?).map_err(|_| Errno::EFAULT)
    }

    /// Reads the element at `index` of an array.
    pub fn read_element<T: FromBytes>(&self, array: u64, index: u64) -> Result<T> {
        self.read(array.saturating_add(index.saturating_mul(size_of::<T>() as u64)))
    }

    /// Reads through a pointer that may be null.
    pub fn read_optional<T: FromBytes>(&self, address: u64) -> Result<Option<T>> {
        (address != 0).then(|| self.read(address)).transpose()
    }

    /// Returns zero, as most calls do that end by writing their result.
    pub fn write<T: IntoBytes + Immutable + ?Sized>(&mut self, address: u64, value: &T) -> Result {
        let bytes = value.as_bytes();
        self.bytes_mut(address, bytes.len() as u64)?.copy_from_slice(bytes);
        Ok(0)
    }

    /// Writes through a pointer that may be null.
    pub fn write_optional<T: IntoBytes + Immutable>(&mut self, address: u64, value: &T) -> Result {
        if address == 0 { Ok(0) } else { self.write(address, value) }
    }

    /// Reads a path, without its closing zero.
    pub fn path(&self, address: u64) -> Result<Vec<u8>> {
        self.string(address, PATH_MAX as usize)?.ok_or(Errno::ENAMETOOLONG)
    }

    /// Reads up to a zero, unless that is not among the first `limit` bytes.
    pub fn string(&self, address: u64, limit: usize) -> Result<Option<Vec<u8>>> {
        let mut text = Vec::new();
        while text.len() < limit {
            let next = address.saturating_add(text.len() as u64);
            let bytes = self.bytes(next, PAGE - next % PAGE)?;
            let end = bytes.iter().position(|&byte| byte == 0);
            text.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
            if end.is_some() {
                break;
            }
        }
        Ok((text.len() < limit).then_some(text))
    }

    pub(super) fn check(
        &self,
        mut address: u64,
        len: u64,
        allows: impl Fn(u64) -> bool,
    ) -> Result<()> {
        let end = address.checked_add(len).ok_or(Errno::EFAULT)?;
        // Only the monitor knows what is there. A wrong address ends the trustlet.
        if OBJECTS.contains(&address) && end <= OBJECTS.end {
            return Ok(());
        }
        if address < COMMON.start && end > COMMON.start {
            return Err(Errno::EFAULT);
        }
        while address < end {
            match self.regions_at(address).get_key_value(&address) {
                Some((range, region)) if allows(region.permissions) => address = range.end,
                _ => return Err(Errno::EFAULT),
            }
        }
        Ok(())
    }
}
