//! The bytes of a writable file.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::iter;
use core::ops::Range;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::volume::Block;

use crate::memory::PAGE;
use crate::{Errno, Result};

/// A file in a volume is stored in chunks of this size, each as one block.
pub const CHUNK: u64 = 512 << 10;
const PAGES_PER_CHUNK: u64 = CHUNK / PAGE;
const MAX_FILE_SIZE: u64 = i64::MAX as u64;

/// A file's bytes. Pages that were never written take no memory.
#[derive(Default)]
pub struct Contents {
    len: u64,
    /// What those pages read as, followed by zeros.
    original: &'static [u8],
    pages: BTreeMap<u64, Box<[u8; PAGE_SIZE]>>,
    /// The chunks that are as a block of the volume has them. They may have left memory, and have
    /// to be [recalled](crate::System::recall) before they are read or changed.
    pub stored: BTreeMap<u64, Block>,
}

impl From<&'static [u8]> for Contents {
    fn from(original: &'static [u8]) -> Self {
        Self { len: original.len() as u64, original, ..Self::default() }
    }
}

impl Contents {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn whole(&self) -> Result<Cow<'static, [u8]>> {
        if self.pages.is_empty() && self.len == self.original.len() as u64 {
            return Ok(self.original.into());
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.len as usize).or(Err(Errno::ENOMEM))?;
        bytes.resize(self.len as usize, 0);
        self.read(0, &mut bytes);
        Ok(bytes.into())
    }

    pub fn is_in_memory(&self, chunk: u64) -> bool {
        self.pages.range(pages_of(chunk)).next().is_some()
    }

    /// The chunks that are in memory and in no block.
    pub fn unstored(&self) -> impl Iterator<Item = u64> {
        let next = |from| self.pages.range(from..).next().map(|(page, _)| page / PAGES_PER_CHUNK);
        let chunks = iter::successors(next(0), move |&chunk| next(pages_of(chunk).end));
        chunks.filter(|chunk| !self.stored.contains_key(chunk))
    }

    pub fn evict(&mut self, chunk: u64) {
        self.pages.extract_if(pages_of(chunk), |_, _| true).for_each(drop);
    }

    /// The offsets of the pages among `offsets` that are not holes.
    pub fn filled_pages(&self, offsets: &Range<u64>) -> Vec<u64> {
        let (first, originals) =
            (offsets.start / PAGE, (self.original.len() as u64).div_ceil(PAGE));
        let written = self.pages.range(first.max(originals)..).map(|(&page, _)| page);
        let pages = (first..originals).chain(written).map(|page| page * PAGE);
        pages.take_while(|&offset| offset < offsets.end).collect()
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let len = self.len.saturating_sub(offset).min(buffer.len() as u64) as usize;
        for (page, within, part) in pieces(offset, len) {
            match self.pages.get(&page) {
                Some(bytes) => buffer[part.clone()].copy_from_slice(&bytes[within..][..part.len()]),
                None => copy_padded(self.original, page * PAGE + within as u64, &mut buffer[part]),
            }
        }
        len
    }

    pub fn write(&mut self, offset: u64, buffer: &[u8]) -> Result<usize> {
        if !buffer.is_empty() {
            self.resize(self.len.max(offset.saturating_add(buffer.len() as u64)))?;
        }
        for (page, within, part) in pieces(offset, buffer.len()) {
            self.stored.remove(&(page / PAGES_PER_CHUNK));
            let bytes = self.pages.entry(page).or_insert_with(|| {
                let mut bytes = Box::new([0; PAGE_SIZE]);
                copy_padded(self.original, page * PAGE, &mut *bytes);
                bytes
            });
            bytes[within..][..part.len()].copy_from_slice(&buffer[part]);
        }
        Ok(buffer.len())
    }

    pub fn resize(&mut self, len: u64) -> Result<()> {
        if len > MAX_FILE_SIZE {
            return Err(Errno::EFBIG);
        } else if len < self.len {
            self.original = self.original.get(..len as usize).unwrap_or(self.original);
            self.stored.split_off(&(len / CHUNK));
            self.pages.split_off(&len.div_ceil(PAGE));
            if let Some(last) = self.pages.get_mut(&(len / PAGE)) {
                last[(len % PAGE) as usize..].fill(0);
            }
        }
        self.len = len;
        Ok(())
    }
}

fn pages_of(chunk: u64) -> Range<u64> {
    chunk * PAGES_PER_CHUNK..(chunk + 1) * PAGES_PER_CHUNK
}

/// Fills `buffer` from `offset` in `source`, and with zeros past its end.
fn copy_padded(source: &[u8], offset: u64, buffer: &mut [u8]) {
    let rest = source.get(offset as usize..).unwrap_or_default();
    let (copied, padding) = buffer.split_at_mut(rest.len().min(buffer.len()));
    copied.copy_from_slice(&rest[..copied.len()]);
    padding.fill(0);
}

/// Splits `len` bytes at `offset` into a page's number, an offset in it, and a part of the bytes.
fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (u64, usize, Range<usize>)> {
    let mut done = 0;
    iter::from_fn(move || {
        let (start, at) = (done, offset + done as u64);
        let within = (at % PAGE) as usize;
        done = len.min(start + PAGE_SIZE - within);
        (start < len).then_some((at / PAGE, within, start..done))
    })
}
