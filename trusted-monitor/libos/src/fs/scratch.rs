//! Writable files and directories. They live on the library OS's heap, so a reset removes them.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell, RefMut};
use core::iter;
use core::ops::Range;

use hushfire_protocol::PAGE_SIZE;
use linux_raw_sys::general::{S_IFDIR, S_IFLNK, S_IFREG};

use super::Node;
use crate::abi::{Stat, Timespec};
use crate::memory::PAGE;
use crate::{Errno, Result};

const SCRATCH_DEVICE: u64 = 2;
const MAX_FILE_SIZE: u64 = i64::MAX as u64;

/// A file's bytes. Pages that were never written take no memory.
#[derive(Default)]
pub struct Contents {
    len: u64,
    /// What those pages read as, followed by zeros.
    original: &'static [u8],
    pages: BTreeMap<u64, Box<[u8; PAGE_SIZE]>>,
}

impl From<&'static [u8]> for Contents {
    fn from(original: &'static [u8]) -> Self {
        Self { len: original.len() as u64, original, pages: BTreeMap::new() }
    }
}

impl Contents {
    pub fn len(&self) -> u64 {
        self.len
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
            self.pages.split_off(&len.div_ceil(PAGE));
            if let Some(last) = self.pages.get_mut(&(len / PAGE)) {
                last[(len % PAGE) as usize..].fill(0);
            }
        }
        self.len = len;
        Ok(())
    }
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

pub struct Directory {
    /// None once the directory is removed.
    pub parent: Option<Node>,
    pub entries: BTreeMap<Vec<u8>, Rc<Inode>>,
}

pub enum Body {
    File(RefCell<Contents>),
    Directory(RefCell<Directory>),
    Link(Vec<u8>),
}

impl Body {
    pub fn file() -> Self {
        Self::File(RefCell::default())
    }

    pub fn directory(parent: Node) -> Self {
        Self::Directory(RefCell::new(Directory { parent: Some(parent), entries: BTreeMap::new() }))
    }
}

pub struct Inode {
    pub number: u64,
    pub body: Body,
    pub permissions: Cell<u32>,
    pub accessed: Cell<Timespec>,
    pub modified: Cell<Timespec>,
    names: Cell<u64>,
}

impl Inode {
    pub fn new(number: u64, body: Body, permissions: u32, now: u64) -> Self {
        let now = Cell::new(Timespec::from_nanos(now));
        let permissions = Cell::new(permissions & 0o7777);
        Self {
            number,
            body,
            permissions,
            accessed: now.clone(),
            modified: now,
            names: Cell::new(0),
        }
    }

    pub fn mode(&self) -> u32 {
        self.permissions.get()
            | match self.body {
                Body::File(_) => S_IFREG,
                Body::Directory(_) => S_IFDIR,
                Body::Link(_) => S_IFLNK,
            }
    }

    pub fn stat(&self) -> Stat {
        let (size, links) = match &self.body {
            Body::File(contents) => (contents.borrow().len, self.names.get()),
            Body::Directory(_) => (0, 1),
            Body::Link(target) => (target.len() as u64, self.names.get()),
        };
        let (accessed, modified) = (self.accessed.get(), self.modified.get());
        let stat = Stat::new(SCRATCH_DEVICE, self.number, self.mode(), size);
        Stat { links, accessed, modified, changed: modified, ..stat }
    }

    pub fn touch(&self, now: u64) {
        self.modified.set(Timespec::from_nanos(now));
    }

    pub fn contents(&self) -> Result<RefMut<'_, Contents>> {
        match &self.body {
            Body::File(contents) => Ok(contents.borrow_mut()),
            Body::Directory(_) => Err(Errno::EISDIR),
            Body::Link(_) => Err(Errno::EINVAL),
        }
    }

    pub fn directory(&self) -> Result<RefMut<'_, Directory>> {
        match &self.body {
            Body::Directory(directory) => Ok(directory.borrow_mut()),
            _ => Err(Errno::ENOTDIR),
        }
    }

    /// Gives `child` a name in this directory. The name must be free.
    pub fn attach(self: &Rc<Self>, name: &[u8], child: Rc<Self>, now: u64) -> Result<()> {
        let mut directory = self.directory()?;
        directory.parent.as_ref().ok_or(Errno::ENOENT)?;
        if let Ok(mut subdirectory) = child.directory() {
            subdirectory.parent = Some(Node::Scratch(self.clone()));
        }
        child.names.update(|names| names + 1);
        directory.entries.insert(name.into(), child);
        self.touch(now);
        Ok(())
    }

    /// Takes a name out of this directory.
    pub fn detach(&self, name: &[u8], now: u64) -> Result<Rc<Self>> {
        // Only `.` and `..` can be found and yet not be entries.
        let child = self.directory()?.entries.remove(name).ok_or(Errno::EINVAL)?;
        if let Ok(mut subdirectory) = child.directory() {
            subdirectory.parent = None;
        }
        child.names.update(|names| names - 1);
        self.touch(now);
        Ok(child)
    }
}
