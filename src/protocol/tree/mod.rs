//! A file tree and the command that starts it: the contents of a zygote image, or a function.
//!
//! ```text
//! Header
//! records    the root first; a directory's children are adjacent, and sorted by name
//! strings    names, link targets, arguments and environment
//! files      each starts on a page and is padded with zeros, so that it can be mapped
//! ```
//!
//! The tree is searched where it lies, so opening it reads the header alone.

#[cfg(feature = "trust")]
mod builder;

#[cfg(feature = "trust")]
pub use builder::{Builder, Entry, Table, padding};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

/// The scratch directory of an image that gets the function's files.
pub const FUNCTION_FOLDER: &str = "/function";
/// The name of the program in a function that is an executable.
pub const EXECUTABLE: &str = "bootstrap";
/// What an image for such functions gives as its command.
pub const EXECUTABLE_PATH: &str = "/function/bootstrap";

/// The first bytes of the contents.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    records: U32,
    strings_len: U32,
    arguments: Text,
    environment: Text,
    contents_len: U64,
}

impl Header {
    /// The length of the whole tree, this header included.
    pub fn contents_len(&self) -> u64 {
        self.contents_len.get()
    }
}

/// A stretch of the strings.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Text {
    start: U32,
    len: U32,
}

/// `start` and `len` are a file's or link's bytes in the contents, or a directory's records.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Record {
    kind: u8,
    name: Text,
    parent: U32,
    start: U64,
    len: U64,
}

/// What a node is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Kind {
    /// A read-only directory.
    Directory,
    /// A read-only file.
    File,
    /// A symbolic link.
    Link,
    /// A writable directory that starts empty.
    Scratch,
    /// A device that is always empty.
    Null,
    /// A device that reads as zeros.
    Zero,
    /// A device that reads as random bytes.
    Random,
    /// A file that lists the process's mappings.
    Mappings,
    /// A file that gives an address to each host that the process may reach.
    Hosts,
    /// `stdin`, `stdout` or `stderr`, by its name. Opening it duplicates that descriptor.
    Standard,
}

/// A file tree. A malformed one has nodes missing, and causes no panic.
#[derive(Clone, Copy, Debug)]
pub struct Tree<'a> {
    header: &'a Header,
    records: &'a [Record],
    strings: &'a [u8],
    contents: &'a [u8],
}

/// A file, directory, link or device in a [`Tree`].
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    /// Its number, which no other node has.
    pub id: u32,
    /// What it is.
    pub kind: Kind,
    /// Its name in its directory.
    pub name: &'a [u8],
    record: &'a Record,
}

impl Node<'_> {
    /// Where in the contents a file's bytes start.
    pub fn offset(&self) -> u64 {
        self.record.start.get()
    }
}

impl<'a> Tree<'a> {
    /// Opens the tree in an image's contents.
    pub fn open(contents: &'a [u8]) -> Option<Self> {
        let (header, rest) = Header::ref_from_prefix(contents).ok()?;
        let count = header.records.get() as usize;
        let (records, rest) = <[Record]>::ref_from_prefix_with_elems(rest, count).ok()?;
        let strings = rest.get(..header.strings_len.get() as usize)?;
        Some(Self { header, records, strings, contents })
    }

    /// The runtime's arguments, each ended by a zero byte. The first is its program's path.
    pub fn arguments(&self) -> &'a [u8] {
        self.text(self.header.arguments)
    }

    /// The runtime's environment: `NAME=value` pairs, each ended by a zero byte.
    pub fn environment(&self) -> &'a [u8] {
        self.text(self.header.environment)
    }

    /// The file at the top that a function's first argument names.
    pub fn entry(&self) -> Option<Node<'a>> {
        self.find(self.root()?, self.arguments().split(|&byte| byte == 0).next()?)
    }

    /// The bytes of that file, if it is an ELF file.
    pub fn program(&self) -> Option<&'a [u8]> {
        Some(self.data(self.entry()?)).filter(|bytes| bytes.starts_with(b"\x7fELF"))
    }

    /// The root directory.
    pub fn root(&self) -> Option<Node<'a>> {
        self.node(0)
    }

    /// The directory that holds `node`. The root holds itself.
    pub fn parent(&self, node: Node<'a>) -> Option<Node<'a>> {
        self.node(node.record.parent.get().into())
    }

    /// The child of `directory` that has this name.
    pub fn find(&self, directory: Node<'a>, name: &[u8]) -> Option<Node<'a>> {
        let children = self.children(directory);
        let index = children.binary_search_by(|child| self.text(child.name).cmp(name)).ok()?;
        self.child(directory, index)
    }

    /// The child of `directory` that comes at `index` in the order of names.
    pub fn child(&self, directory: Node<'a>, index: usize) -> Option<Node<'a>> {
        self.children(directory).get(index)?;
        self.node(directory.record.start.get() + index as u64)
    }

    /// A file's bytes or a link's target.
    pub fn data(&self, node: Node<'a>) -> &'a [u8] {
        match node.kind {
            Kind::File | Kind::Link => stretch(self.contents, node.record.start, node.record.len),
            _ => &[],
        }
    }

    fn children(&self, node: Node<'a>) -> &'a [Record] {
        match node.kind {
            Kind::Directory => stretch(self.records, node.record.start, node.record.len),
            _ => &[],
        }
    }

    /// The node with this number.
    pub fn node(&self, id: u64) -> Option<Node<'a>> {
        let record = self.records.get(id as usize)?;
        let kind = Kind::try_read_from_bytes(&[record.kind]).ok()?;
        Some(Node { id: id as u32, kind, name: self.text(record.name), record })
    }

    fn text(&self, text: Text) -> &'a [u8] {
        stretch(self.strings, text.start.get(), text.len.get())
    }
}

fn stretch<T>(all: &[T], start: impl Into<u64>, len: impl Into<u64>) -> &[T] {
    let rest = all.get(start.into() as usize..);
    rest.and_then(|rest| rest.get(..len.into() as usize)).unwrap_or_default()
}
