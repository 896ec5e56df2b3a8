//! A function's file: a source, an executable or a zip. All that is sealed must be within reach in
//! the function's folder.

use std::fs;
use std::io::{Cursor, Write};

use hushfire_client::zygote::Needs;
use hushfire_client::{Language, read_function};
use hushfire_protocol::tree::{Kind, Tree};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::support::{join, kernels, parts, tagged};

const FILE: u8 = 0;
/// The parts are names and contents in turn.
const TO_ZIP: u8 = 1;

pub fn seeds() -> Vec<Vec<u8>> {
    let folder = join(&[&b"a/main.py"[..], b"code", b"a/b/", b"", b"a/b/c", b""].map(Vec::from));
    let program = join(&[b"bootstrap".into(), kernels::program(None)]);
    let zipped = zip(&folder).unwrap();
    vec![tagged(&[FILE], &zipped), tagged(&[TO_ZIP], &folder), tagged(&[TO_ZIP], &program)]
}

pub fn run(input: &[u8]) -> bool {
    let bytes = match input {
        [FILE, bytes @ ..] => bytes.into(),
        [TO_ZIP, entries @ ..] if let Some(bytes) = zip(entries) => bytes,
        _ => return false,
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let Ok(function) = read_function("name", file.path()) else { return false };
    let tree = Tree::open(function.code()).unwrap();
    for node in (1..).map_while(|id| tree.node(id)) {
        assert_eq!(tree.parent(node).unwrap().kind, Kind::Directory);
        assert!(!matches!(node.name, b"." | b"..") && !node.name.contains(&0));
    }
    assert_eq!(tree.entry().unwrap().kind, Kind::File);
    let is_executable = Language::of(&function) == Language::Executable;
    Needs::of(&function).is_ok_and(|needs| {
        assert_eq!(needs.is_some(), is_executable);
        true
    })
}

fn zip(entries: &[u8]) -> Option<Vec<u8>> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored);
    for [name, contents] in Vec::from_iter(parts(entries)).as_chunks().0 {
        writer.start_file(str::from_utf8(name).ok()?, options).ok()?;
        writer.write_all(contents).ok()?;
    }
    Some(writer.finish().ok()?.into_inner())
}
