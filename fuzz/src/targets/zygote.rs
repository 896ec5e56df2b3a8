//! A zygote image's index, and its file tree. What is read must be what was written.

use hushfire_protocol::tree::{Builder, Entry, Kind, Tree};
use hushfire_protocol::zygote::Index;
use sha2::{Digest, Sha256};

use crate::support::parties::{self, BLOCK};
use crate::support::{join, parts, tagged};

const INDEX: u8 = 0;
const TREE: u8 = 1;
/// The parts are paths, of which a tree is built.
const PATHS: u8 = 2;

pub fn seeds() -> Vec<Vec<u8>> {
    let mut builder = Builder::default();
    builder.add(b"lib/link", Entry::Link(b"../main"));
    builder.add(b"tmp", Entry::Empty(Kind::Scratch));
    let mut tree = builder.with_files(&[("main", b""), ("lib/a", b"")], &["main"]);
    // Mutations would be wasted on its padding.
    tree.truncate(512);
    let paths = join(&[b"a/b".into(), b"/a//c".into()]);
    vec![tagged(&[INDEX], &parties::index()), tagged(&[TREE], &tree), tagged(&[PATHS], &paths)]
}

pub fn run(input: &[u8]) -> bool {
    match *input {
        [INDEX, ref bytes @ ..] => Index::parse(bytes).is_ok_and(|index| {
            assert_eq!(index.digest(), Sha256::digest(bytes)[..]);
            assert!(index.check(index.header.blocks(), &BLOCK).is_err());
            index.check(0, &BLOCK).is_ok()
        }),
        [TREE, ref contents @ ..] => Tree::open(contents).is_some_and(|tree| walk(&tree)),
        [PATHS, ref paths @ ..] => build(paths),
        _ => false,
    }
}

fn walk(tree: &Tree) -> bool {
    for node in (0..64).filter_map(|id| tree.node(id)) {
        let _ = (tree.data(node), tree.parent(node));
        for child in (0..64).filter_map(|index| tree.child(node, index)) {
            assert!(tree.find(node, child.name).is_none_or(|found| found.name == child.name));
        }
    }
    let _ = (tree.environment(), tree.program());
    tree.entry().is_some()
}

/// The last path is a link to all of them, and is found whatever was in its way.
fn build(paths: &[u8]) -> bool {
    // The builder's drafts are freed by recursion, so depth is bounded as a real path's is.
    let paths = &paths[..paths.len().min(4096)];
    let mut builder = Builder::default();
    parts(paths).for_each(|path| builder.add(path, Entry::Link(paths)));
    let table = builder.finish(&[], &[]);
    let tree = Tree::open(&table.bytes).unwrap();
    let names = parts(paths).last().unwrap().split(|&byte| byte == b'/');
    let mut names = names.filter(|name| !name.is_empty());
    let node = names.try_fold(tree.root().unwrap(), |above, name| tree.find(above, name));
    assert_eq!(tree.data(node.unwrap()), paths);
    true
}
