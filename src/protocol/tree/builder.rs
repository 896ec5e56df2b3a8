//! Writes a file tree.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;

use zerocopy::IntoBytes;

use super::{Header, Kind, Record, Text};
use crate::PAGE_SIZE;

/// Something to put in a tree.
#[derive(Clone, Copy, Debug)]
pub enum Entry<'a> {
    /// A file of this many bytes.
    File(u64),
    /// A symbolic link to this target.
    Link(&'a [u8]),
    /// A node that holds nothing.
    Empty(Kind),
}

#[derive(Debug)]
struct Draft {
    kind: Kind,
    /// Where a file's bytes are among the files, or a link's among the strings.
    start: usize,
    len: usize,
    children: BTreeMap<Vec<u8>, Draft>,
}

impl Default for Draft {
    fn default() -> Self {
        Self { kind: Kind::Directory, start: 0, len: 0, children: BTreeMap::new() }
    }
}

/// Lays a tree out from the lengths of its files, so that their bytes can be streamed after it.
#[derive(Debug, Default)]
pub struct Builder {
    root: Draft,
    strings: Vec<u8>,
    files_len: usize,
}

/// The start of a tree. Each file follows in the order of its addition, then its [`padding`].
#[derive(Debug)]
pub struct Table {
    /// The header, the records and the strings.
    pub bytes: Vec<u8>,
    /// The length of the whole tree.
    pub contents_len: usize,
}

/// What follows a file of `len` bytes.
pub fn padding(len: usize) -> &'static [u8] {
    &[0; PAGE_SIZE][..len.next_multiple_of(PAGE_SIZE) - len]
}

impl Builder {
    /// Puts `entry` at `path` and directories above it, in place of whatever is in their way.
    pub fn add(&mut self, path: &[u8], entry: Entry<'_>) {
        let (kind, start, len) = match entry {
            Entry::File(len) => {
                let start = self.files_len;
                self.files_len += (len as usize).next_multiple_of(PAGE_SIZE);
                (Kind::File, start, len as usize)
            }
            Entry::Link(target) => {
                (Kind::Link, intern(&mut self.strings, target).start.get() as usize, target.len())
            }
            Entry::Empty(kind) => (kind, 0, 0),
        };
        let names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        let draft = names.fold(&mut self.root, |above, name| {
            above.kind = Kind::Directory;
            above.children.entry(name.into()).or_default()
        });
        *draft = Draft { kind, start, len, children: BTreeMap::new() };
    }

    /// The table of a tree that starts the program named by the first of `arguments`.
    pub fn finish(mut self, arguments: &[&str], environment: &[&str]) -> Table {
        let [arguments, environment] = [arguments, environment].map(|list| {
            let bytes: Vec<u8> = list.iter().flat_map(|text| text.bytes().chain([0])).collect();
            intern(&mut self.strings, &bytes)
        });

        // Breadth first, which puts each directory's children side by side.
        let mut nodes = vec![(&self.root, Record::default())];
        let mut next = 0;
        while let Some(&(draft, _)) = nodes.get(next) {
            nodes[next].1.start = (nodes.len() as u64).into();
            for (name, child) in &draft.children {
                let (name, parent) = (intern(&mut self.strings, name), (next as u32).into());
                nodes.push((child, Record { name, parent, ..Record::default() }));
            }
            next += 1;
        }

        let strings_start = size_of::<Header>() + nodes.len() * size_of::<Record>();
        let files_start = (strings_start + self.strings.len()).next_multiple_of(PAGE_SIZE);
        let contents_len = files_start + self.files_len;
        let header = Header {
            contents_len: (contents_len as u64).into(),
            records: (nodes.len() as u32).into(),
            strings_len: (self.strings.len() as u32).into(),
            arguments,
            environment,
        };
        let mut bytes = header.as_bytes().to_vec();
        for (draft, record) in nodes {
            let (start, len) = match draft.kind {
                Kind::File => (files_start + draft.start, draft.len),
                Kind::Link => (strings_start + draft.start, draft.len),
                _ => (record.start.get() as usize, draft.children.len()),
            };
            let (kind, start, len) = (draft.kind as u8, (start as u64).into(), (len as u64).into());
            bytes.extend_from_slice(Record { kind, start, len, ..record }.as_bytes());
        }
        bytes.extend_from_slice(&self.strings);
        bytes.resize(files_start, 0);
        Table { bytes, contents_len }
    }

    /// The whole tree, with these `files` added and the program named by `arguments`.
    pub fn with_files(mut self, files: &[(&str, &[u8])], arguments: &[&str]) -> Vec<u8> {
        for (path, bytes) in files {
            self.add(path.as_bytes(), Entry::File(bytes.len() as u64));
        }
        let mut contents = self.finish(arguments, &[]).bytes;
        for (_, bytes) in files {
            contents.extend_from_slice(bytes);
            contents.extend_from_slice(padding(bytes.len()));
        }
        contents
    }
}

fn intern(strings: &mut Vec<u8>, text: &[u8]) -> Text {
    let start = strings.len() as u32;
    strings.extend_from_slice(text);
    Text { start: start.into(), len: (text.len() as u32).into() }
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use super::*;
    use crate::tree::{Node, Tree};

    fn walk<'a>(tree: &Tree<'a>, path: &str) -> Option<Node<'a>> {
        path.split('/').try_fold(tree.root()?, |at, name| tree.find(at, name.as_bytes()))
    }

    #[test]
    fn every_file_is_found_whole_and_aligned() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut builder, mut files) = (Builder::default(), BTreeMap::new());
        for _ in 0..300 {
            let path = format!("d{}/e{}/{}", rng.u8(..5), rng.u8(..3), rng.u8(..));
            let bytes = vec![rng.u8(..); rng.usize(..3 * PAGE_SIZE)];
            files.insert(path, bytes);
        }
        builder.add(b"/link", Entry::Link(b"d0"));
        let list: Vec<_> = files.iter().map(|(path, bytes)| (&path[..], &bytes[..])).collect();
        let contents = builder.with_files(&list, &["/bin/sh", "-e"]);
        let tree = Tree::open(&contents).unwrap();

        for (path, bytes) in &files {
            let file = walk(&tree, path).unwrap();
            assert_eq!((tree.data(file), file.offset() % PAGE_SIZE as u64), (&bytes[..], 0));
            let directory = walk(&tree, path.rsplit_once('/').unwrap().0).unwrap();
            assert_eq!(tree.parent(file).unwrap().id, directory.id);
        }
        assert_eq!(tree.data(walk(&tree, "link").unwrap()), b"d0");
        assert!(walk(&tree, "d0/missing").is_none());
        assert_eq!(tree.arguments(), b"/bin/sh\0-e\0");
        assert_eq!(tree.header.contents_len(), contents.len() as u64);
    }

    #[test]
    fn a_directory_takes_the_place_of_a_file_that_is_in_its_way() {
        let contents = Builder::default().with_files(&[("a", b"old"), ("a/b", b"new")], &["a/b"]);
        let tree = Tree::open(&contents).unwrap();
        assert_eq!(walk(&tree, "a").unwrap().kind, Kind::Directory);
        assert_eq!(tree.data(walk(&tree, "a/b").unwrap()), b"new");
    }

    #[test]
    fn a_damaged_table_gives_nothing_outside_the_contents() {
        let intact = Builder::default().with_files(&[("a/b", b"bytes")], &["a/b"]);
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let mut contents = intact.clone();
            contents[rng.usize(..128)] = rng.u8(..);
            let found = Tree::open(&contents).and_then(|tree| Some(tree.data(walk(&tree, "a/b")?)));
            assert!(found.is_none_or(|data| data.len() <= contents.len()));
        }
    }
}
