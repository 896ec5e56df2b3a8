//! Writable files and directories. They live on the library OS's heap, so a reset removes them.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell, RefMut};

use linux_raw_sys::general::{S_IFDIR, S_IFLNK, S_IFREG, S_IFSOCK};

use super::{CHUNK, Contents, Node};
use crate::abi::{Stat, Timespec};
use crate::{Errno, Result};

const SCRATCH_DEVICE: u64 = 2;
const VOLUME_DEVICE: u64 = 4;

pub struct Directory {
    /// None once the directory is removed.
    pub parent: Option<Node>,
    pub entries: BTreeMap<Vec<u8>, Rc<Inode>>,
}

pub enum Body {
    File(RefCell<Contents>),
    Directory(RefCell<Directory>),
    Link(Vec<u8>),
    /// The name of a Unix socket.
    Socket,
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
    /// Whether it is in a service's volume.
    pub is_durable: Cell<bool>,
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
            is_durable: Cell::new(false),
            names: Cell::new(0),
        }
    }

    pub fn mode(&self) -> u32 {
        self.permissions.get()
            | match self.body {
                Body::File(_) => S_IFREG,
                Body::Directory(_) => S_IFDIR,
                Body::Link(_) => S_IFLNK,
                Body::Socket => S_IFSOCK,
            }
    }

    pub fn stat(&self) -> Stat {
        let (size, links) = match &self.body {
            Body::File(contents) => (contents.borrow().len(), self.names.get()),
            Body::Directory(_) | Body::Socket => (0, 1),
            Body::Link(target) => (target.len() as u64, self.names.get()),
        };
        let (accessed, modified) = (self.accessed.get(), self.modified.get());
        let mut stat = Stat::new(SCRATCH_DEVICE, self.number, self.mode(), size);
        if self.is_durable.get() {
            // The C library sizes its buffers by this, and a system call is dear.
            (stat.device, stat.block_size) = (VOLUME_DEVICE, CHUNK / 8);
        }
        Stat { links, accessed, modified, changed: modified, ..stat }
    }

    pub fn touch(&self, now: u64) {
        self.modified.set(Timespec::from_nanos(now));
    }

    pub fn contents(&self) -> Result<RefMut<'_, Contents>> {
        match &self.body {
            Body::File(contents) => Ok(contents.borrow_mut()),
            Body::Directory(_) => Err(Errno::EISDIR),
            Body::Link(_) | Body::Socket => Err(Errno::EINVAL),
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
