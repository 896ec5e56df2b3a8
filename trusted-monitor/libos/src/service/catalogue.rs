//! A volume's catalogue: its tree of names, and the blocks of each file. This is a stored format.

use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::RefCell;

use hushfire_protocol::volume::Block;
use serde::{Deserialize, Serialize};

use crate::abi::Time;
use crate::fs::{Body, Contents, FileSystem, Inode, Node};
use crate::{Errno, Result};

const VERSION: u8 = 1;

/// Each comes after its directory.
#[derive(Serialize, Deserialize)]
struct Entry {
    /// That directory's place in the list, counted from 1. Zero is the root.
    parent: usize,
    name: Vec<u8>,
    permissions: u32,
    modified: [i64; 2],
    kind: Kind,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    /// Its length, and each chunk's number with its block. The others are zeros.
    File(u64, Vec<[u64; 3]>),
    Directory,
    Link(Vec<u8>),
}

/// The catalogue of `root`, all of whose chunks are stored.
pub fn write(root: &Rc<Inode>) -> Result<Vec<u8>> {
    let (mut entries, mut unlisted) = (Vec::new(), vec![(0, root.clone())]);
    while let Some((parent, directory)) = unlisted.pop() {
        for (name, inode) in &directory.directory()?.entries {
            let kind = match &inode.body {
                Body::File(contents) => {
                    let contents = contents.borrow();
                    let blocks = contents.stored.iter().map(|(&at, it)| [at, it.tenure, it.number]);
                    Kind::File(contents.len(), blocks.collect())
                }
                Body::Directory(_) => {
                    unlisted.push((entries.len() + 1, inode.clone()));
                    Kind::Directory
                }
                Body::Link(target) => Kind::Link(target.clone()),
                Body::Socket => continue,
            };
            let (permissions, modified) = (inode.permissions.get(), inode.modified.get().0);
            entries.push(Entry { parent, name: name.clone(), permissions, modified, kind });
        }
    }
    postcard::to_allocvec(&(VERSION, entries)).or(Err(Errno::EIO))
}

/// Fills `root` from a catalogue, and gives all that it has made.
pub fn read(bytes: &[u8], root: &Rc<Inode>, files: &FileSystem) -> Result<Vec<Rc<Inode>>> {
    let entries = bytes.strip_prefix(&[VERSION]).ok_or(Errno::EMEDIUMTYPE)?;
    let entries: Vec<Entry> = postcard::from_bytes(entries).or(Err(Errno::EUCLEAN))?;
    let mut inodes = vec![root.clone()];
    for Entry { parent, name, permissions, modified, kind } in entries {
        let parent = inodes.get(parent).ok_or(Errno::EUCLEAN)?.clone();
        let body = match kind {
            Kind::File(len, blocks) => {
                let mut contents = Contents::default();
                contents.resize(len)?;
                let block = |[at, tenure, number]: [u64; 3]| (at, Block { tenure, number });
                contents.stored.extend(blocks.into_iter().map(block));
                Body::File(RefCell::new(contents))
            }
            Kind::Directory => Body::directory(Node::Scratch(parent.clone())),
            Kind::Link(target) => Body::Link(target),
        };
        let (inode, parent_modified) =
            (files.new_inode(body, permissions, 0), parent.modified.get());
        inode.modified.set(Time(modified));
        parent.attach(&name, inode.clone(), 0)?;
        parent.modified.set(parent_modified);
        inodes.push(inode);
    }
    Ok(inodes)
}
