//! The file system: the image's read-only tree, with a scratch directory wherever it asks for one.

mod contents;
mod mirrors;
mod scratch;

use alloc::borrow::ToOwned;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::Range;

use hushfire_protocol::tree::{self, Kind, Tree};
use linux_raw_sys::general::{NAME_MAX, S_IFCHR, S_IFDIR, S_IFLNK, S_IFMT, S_IFREG};

pub use self::contents::{CHUNK, Contents};
pub use self::mirrors::{Mirror, MirrorMap, Mirrors};
pub use self::scratch::{Body, Inode};
use crate::abi::Stat;
use crate::{Errno, Result};

pub const WHOLE_FILE: Range<u64> = 0..u64::MAX;
const FIRST_UMASK: u32 = 0o022;
const IMAGE_DEVICE: u64 = 1;
const MAX_LINKS_FOLLOWED: u32 = 40;

#[derive(Clone)]
pub enum Node {
    Image(tree::Node<'static>),
    Scratch(Rc<Inode>),
}

impl Node {
    pub fn mode(&self) -> u32 {
        match self {
            Self::Scratch(inode) => inode.mode(),
            Self::Image(node) => match node.kind {
                Kind::Directory | Kind::Scratch => S_IFDIR | 0o555,
                Kind::File => S_IFREG | 0o555,
                Kind::Mappings | Kind::Hosts => S_IFREG | 0o444,
                Kind::Link => S_IFLNK | 0o777,
                Kind::Null | Kind::Zero | Kind::Random | Kind::Standard => S_IFCHR | 0o666,
            },
        }
    }

    pub fn is(&self, file_type: u32) -> bool {
        self.mode() & S_IFMT == file_type
    }

    /// Unique across the image and the scratch directories.
    pub fn number(&self) -> u64 {
        match self {
            Self::Image(node) => u64::from(node.id) + 1,
            Self::Scratch(inode) => inode.number,
        }
    }

    pub fn is_durable(&self) -> bool {
        self.scratch().is_ok_and(|inode| inode.is_durable.get())
    }

    /// The node, if it can be changed.
    pub fn scratch(&self) -> Result<&Rc<Inode>> {
        match self {
            Self::Image(_) => Err(Errno::EROFS),
            Self::Scratch(inode) => Ok(inode),
        }
    }
}

/// Where a path leads: a name in a directory, and what has that name, if anything.
pub struct Place {
    pub directory: Node,
    pub name: Vec<u8>,
    pub node: Option<Node>,
    /// The path ends in a slash.
    pub wants_directory: bool,
}

/// What differs in the file system from one process to the next.
#[derive(Clone)]
pub struct Bearings {
    pub working_directory: Node,
    pub umask: u32,
    /// After an `execve`: the number of the link `/proc/self/exe`, and where it now leads.
    pub program: Option<(u64, Vec<u8>)>,
}

impl Bearings {
    pub fn new(working_directory: Node) -> Self {
        Self { working_directory, umask: FIRST_UMASK, program: None }
    }
}

pub struct FileSystem {
    pub tree: Tree<'static>,
    pub root: Node,
    /// Those of the process that is being served.
    pub bearings: Bearings,
    /// Scratch directories by the image's node, each made when it is first reached.
    pub mounts: RefCell<BTreeMap<u32, Rc<Inode>>>,
    last_number: Cell<u64>,
}

impl FileSystem {
    pub fn new(tree: Tree<'static>) -> Option<Self> {
        let root = Node::Image(tree.root()?);
        Some(Self {
            tree,
            bearings: Bearings::new(root.clone()),
            root,
            mounts: Default::default(),
            last_number: (1 << 32).into(),
        })
    }

    pub fn new_inode(&self, body: Body, permissions: u32, now: u64) -> Rc<Inode> {
        self.last_number.update(|number| number + 1);
        Rc::new(Inode::new(self.last_number.get(), body, permissions, now))
    }

    pub fn resolve(&self, start: &Node, path: &[u8], follow: bool) -> Result<Node> {
        self.locate(start, path, follow)?.node.ok_or(Errno::ENOENT)
    }

    /// Walks `path` from `start`. `follow` is about a link at its very end.
    pub fn locate(&self, start: &Node, path: &[u8], follow: bool) -> Result<Place> {
        self.walk(start, path, follow, &mut 0)
    }

    fn walk(&self, start: &Node, path: &[u8], follow: bool, links: &mut u32) -> Result<Place> {
        let start = if *path.first().ok_or(Errno::ENOENT)? == b'/' { &self.root } else { start };
        let wants_directory = path.ends_with(b"/");
        let mut place = Place {
            directory: start.clone(),
            name: b".".into(),
            node: Some(start.clone()),
            wants_directory,
        };
        let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).peekable();
        while let Some(name) = names.next() {
            place.directory = place.node.ok_or(Errno::ENOENT)?;
            place.node = self.child(&place.directory, name)?;
            name.clone_into(&mut place.name);
            let follow = follow || wants_directory || names.peek().is_some();
            if let Some(target) =
                place.node.as_ref().filter(|_| follow).and_then(|it| self.target(it))
            {
                *links += 1;
                if *links > MAX_LINKS_FOLLOWED {
                    return Err(Errno::ELOOP);
                }
                place = self.walk(&place.directory, &target, true, links)?;
            }
        }
        match &place.node {
            Some(node) if wants_directory && !node.is(S_IFDIR) => Err(Errno::ENOTDIR),
            _ => Ok(place),
        }
    }

    pub fn child(&self, directory: &Node, name: &[u8]) -> Result<Option<Node>> {
        if !directory.is(S_IFDIR) {
            return Err(Errno::ENOTDIR);
        } else if name.len() > NAME_MAX as usize {
            return Err(Errno::ENAMETOOLONG);
        }
        Ok(match (directory, name) {
            (_, b".") => Some(directory.clone()),
            (Node::Image(node), b"..") => self.tree.parent(*node).map(Node::Image),
            (Node::Image(node), _) => self.tree.find(*node, name).map(|it| self.mount(*node, it)),
            (Node::Scratch(inode), b"..") => inode.directory()?.parent.clone(),
            (Node::Scratch(inode), _) => {
                inode.directory()?.entries.get(name).cloned().map(Node::Scratch)
            }
        })
    }

    /// Visits each entry of a directory but `.` and `..`.
    pub fn list(&self, directory: &Node, mut visit: impl FnMut(&[u8], &Node)) -> Result<()> {
        match directory {
            Node::Image(node) => (0..)
                .map_while(|index| self.tree.child(*node, index))
                .for_each(|child| visit(child.name, &self.mount(*node, child))),
            Node::Scratch(inode) => (inode.directory()?.entries.iter())
                .for_each(|(name, child)| visit(name, &Node::Scratch(child.clone()))),
        }
        Ok(())
    }

    /// A symbolic link's target.
    pub fn target(&self, node: &Node) -> Option<Vec<u8>> {
        match node {
            _ if let Some((link, path)) = &self.bearings.program
                && *link == node.number() =>
            {
                Some(path.clone())
            }
            Node::Image(node) => (node.kind == Kind::Link).then(|| self.tree.data(*node).into()),
            Node::Scratch(inode) => match &inode.body {
                Body::Link(target) => Some(target.clone()),
                _ => None,
            },
        }
    }

    pub fn stat(&self, node: &Node) -> Stat {
        match node {
            Node::Scratch(inode) => inode.stat(),
            Node::Image(entry) => {
                let size = self.tree.data(*entry).len() as u64;
                Stat::new(IMAGE_DEVICE, node.number(), node.mode(), size)
            }
        }
    }

    /// The absolute path of a directory, or of any node of the image.
    pub fn path_of(&self, node: &Node) -> Result<Vec<u8>> {
        let (mut path, mut at) = (Vec::new(), node.clone());
        while at.number() != self.root.number() {
            if let Node::Image(node) = at {
                path = [b"/", node.name, &path].concat();
                at = Node::Image(self.tree.parent(node).ok_or(Errno::ENOENT)?);
                continue;
            }
            let parent = self.child(&at, b"..")?.ok_or(Errno::ENOENT)?;
            self.list(&parent, |name, child| {
                if child.number() == at.number() {
                    path = [b"/", name, &path].concat();
                }
            })?;
            at = parent;
        }
        Ok(if path.is_empty() { b"/".into() } else { path })
    }

    fn mount(&self, parent: tree::Node<'static>, node: tree::Node<'static>) -> Node {
        if node.kind != Kind::Scratch {
            return Node::Image(node);
        }
        let make = || self.new_inode(Body::directory(Node::Image(parent)), 0o1777, 0);
        Node::Scratch(self.mounts.borrow_mut().entry(node.id).or_insert_with(make).clone())
    }
}
