//! Finding, opening and listing files.

use alloc::vec::Vec;

use hushfire_protocol::tree::Kind;
use linux_raw_sys::general::*;
use zerocopy::IntoBytes;

use super::attributes::permit;
use crate::abi::Buffer;
use crate::descriptors::Object;
use crate::fs::{Body, Node, Place};
use crate::{Errno, Result, System};

/// The length of `struct linux_dirent64` up to its name, and the offset of its own length.
const ENTRY_HEADER_LEN: usize = 19;
const ENTRY_LEN_OFFSET: usize = 16;

/// A file as the `…at` calls name it.
#[derive(Clone, Copy)]
pub struct Path {
    pub directory: u64,
    pub address: u64,
    pub flags: u32,
}

/// The names of descriptors 0 to 2.
const STANDARD_STREAMS: [&[u8]; 3] = [b"stdin", b"stdout", b"stderr"];

impl System {
    pub(super) fn place(&self, path: Path, follow: bool) -> Result<Place> {
        let text = self.memory.path(path.address)?;
        let start =
            if text.starts_with(b"/") { self.files.root.clone() } else { self.start_of(path)? };
        self.files.locate(&start, &text, follow)
    }

    pub(super) fn node(&self, path: Path) -> Result<Node> {
        if self.names_descriptor(path) {
            return self.start_of(path);
        }
        self.place(path, path.flags & AT_SYMLINK_NOFOLLOW == 0)?.node.ok_or(Errno::ENOENT)
    }

    /// Whether `path` means its descriptor's own file.
    pub(super) fn names_descriptor(&self, path: Path) -> bool {
        path.flags & AT_EMPTY_PATH != 0
            && (path.address == 0 || self.memory.read(path.address) == Ok(0u8))
    }

    fn start_of(&self, path: Path) -> Result<Node> {
        if path.directory as i32 == AT_FDCWD {
            return Ok(self.files.bearings.working_directory.clone());
        }
        self.descriptors.file(path.directory)?.node().cloned().ok_or(Errno::ENOTDIR)
    }

    pub(super) fn open(&mut self, path: Path, flags: u32, mode: u32) -> Result {
        let has = |wanted| flags & wanted == wanted;
        let place = self.place(path, !has(O_NOFOLLOW) && !has(O_CREAT | O_EXCL))?;
        let node = match &place.node {
            None if has(O_CREAT) && place.wants_directory => return Err(Errno::EISDIR),
            None if has(O_CREAT) => {
                self.create(&place, Body::file(), mode & !self.files.bearings.umask)?
            }
            None => return Err(Errno::ENOENT),
            Some(_) if has(O_CREAT | O_EXCL) => return Err(Errno::EEXIST),
            Some(node) if has(O_DIRECTORY) && !node.is(S_IFDIR) => return Err(Errno::ENOTDIR),
            Some(_) if has(O_TMPFILE) => return Err(Errno::EOPNOTSUPP),
            Some(node) if has(O_PATH) => node.clone(),
            Some(node) if node.is(S_IFLNK) => return Err(Errno::ELOOP),
            Some(node) if node.is(S_IFSOCK) => return Err(Errno::ENXIO),
            Some(Node::Image(node)) if node.kind == Kind::Standard => {
                let number = STANDARD_STREAMS.iter().position(|it| *it == node.name);
                return self.duplicate(number.ok_or(Errno::ENXIO)? as u64, 0, has(O_CLOEXEC));
            }
            Some(node) => {
                let wanted = match flags & O_ACCMODE {
                    O_RDONLY => R_OK,
                    _ if node.is(S_IFDIR) => return Err(Errno::EISDIR),
                    O_WRONLY => W_OK,
                    _ => R_OK | W_OK,
                };
                permit(node, wanted)?;
                if has(O_TRUNC) && node.is(S_IFREG) {
                    self.resize(node, 0)?;
                }
                self.snapshot_of(node)?
            }
        };
        self.descriptors.open(node.into(), if has(O_PATH) { flags & !O_ACCMODE } else { flags })
    }

    /// A file that describes the process is made as it is opened. Any other is itself.
    fn snapshot_of(&mut self, node: &Node) -> Result<Node> {
        let text = match node {
            Node::Image(it) if it.kind == Kind::Mappings => self.list_mappings()?,
            Node::Image(it) if it.kind == Kind::Hosts => {
                crate::network::hosts_file(&mut *self.memory.machine)
            }
            _ => return Ok(node.clone()),
        };
        let inode = self.files.new_inode(Body::file(), node.mode(), self.clock.unix());
        inode.contents()?.write(0, &text)?;
        Ok(Node::Scratch(inode))
    }

    pub(super) fn open_anonymous(&mut self, flags: u32) -> Result {
        let node = Node::Scratch(self.files.new_inode(Body::file(), 0o777, self.clock.unix()));
        self.descriptors
            .open(node.into(), O_RDWR | if flags & MFD_CLOEXEC != 0 { O_CLOEXEC } else { 0 })
    }

    pub(super) fn read_directory(&mut self, descriptor: u64, buffer: Buffer) -> Result {
        let file = self.descriptors.file(descriptor)?;
        let Object::Node { node, position, listing } = &file.object else {
            return Err(Errno::ENOTDIR);
        };
        if position.get() == 0 {
            listing.replace(self.listing(node)?);
        }
        let listing = listing.borrow();
        let rest = listing.get(position.get() as usize..).unwrap_or_default();
        let mut len = 0;
        while let Some(&[low, high, ..]) = rest.get(len + ENTRY_LEN_OFFSET..) {
            let end = len + usize::from(u16::from_le_bytes([low, high]));
            if end == len || end > rest.len().min(buffer.len as usize) {
                break;
            }
            len = end;
        }
        if len == 0 && !rest.is_empty() {
            return Err(Errno::EINVAL);
        }
        self.memory.write(buffer.address, &rest[..len])?;
        position.update(|position| position + len as u64);
        Ok(len as u64)
    }

    fn listing(&self, directory: &Node) -> Result<Vec<u8>> {
        let parent = self.files.child(directory, b"..")?.ok_or(Errno::ENOENT)?;
        let mut bytes = Vec::new();
        let mut add = |name: &[u8], node: &Node| {
            let len = (ENTRY_HEADER_LEN + name.len() + 1).next_multiple_of(8);
            let end = bytes.len() + len;
            bytes.extend_from_slice([node.number(), end as u64].as_bytes());
            bytes.extend_from_slice((len as u16).as_bytes());
            bytes.push((node.mode() >> S_IFMT.trailing_zeros()) as u8);
            bytes.extend_from_slice(name);
            bytes.resize(end, 0);
        };
        add(b".", directory);
        add(b"..", &parent);
        self.files.list(directory, add)?;
        Ok(bytes)
    }

    pub(super) fn working_directory(&mut self, buffer: Buffer) -> Result {
        let mut path = self.files.path_of(&self.files.bearings.working_directory)?;
        path.push(0);
        if path.len() as u64 > buffer.len {
            return Err(Errno::ERANGE);
        }
        self.memory.write(buffer.address, &path[..])?;
        Ok(path.len() as u64)
    }

    pub(super) fn change_directory(&mut self, path: Path) -> Result {
        let node = Some(self.node(path)?).filter(|node| node.is(S_IFDIR));
        self.files.bearings.working_directory = node.ok_or(Errno::ENOTDIR)?;
        Ok(0)
    }
}
