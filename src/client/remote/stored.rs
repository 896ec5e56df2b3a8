//! Stored files, as their users name them: `photo.<reference>.jpg`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use hushfire_protocol::Digest;
use hushfire_protocol::trust::Reference;
use hushfire_protocol::trustlet::{MAX_DATA_SIZE, REFERENCE_SIZE};
use ureq::http::Method;
use zerocopy::{FromBytes, IntoBytes};

use super::Node;
use super::node::delete_on_each;
use super::retry::first_success;
use crate::files::{FileError, at, walk};
use crate::{Error, rng};

/// A file that is ready for a store.
pub struct Sealed {
    /// What reads it. It is as secret as the contents.
    pub name: String,
    /// What the store knows it by.
    pub id: Digest,
    /// What the store holds.
    pub bytes: Vec<u8>,
}

/// Seals `contents`, and puts their reference into `name`.
pub fn seal(name: &Path, contents: &[u8]) -> Result<Sealed, Error> {
    let (reference, bytes) = Reference::seal(contents, &mut rng()).map_err(Error::input)?;
    let stem = name.file_stem().unwrap_or("file".as_ref()).to_string_lossy();
    let extension = name.extension().map(|it| format!(".{}", it.display())).unwrap_or_default();
    let name = format!("{stem}.{}{extension}", hex::encode(reference.as_bytes()));
    Ok(Sealed { name, id: reference.id(), bytes })
}

/// The same for a file, or for a folder as a tar archive.
pub fn seal_path(path: &Path) -> Result<Sealed, Error> {
    let contents = if path.is_dir() { archive(path) } else { read(path).map_err(at(path)) };
    seal(path, &contents.map_err(Error::input)?)
}

/// The last reference in `name`.
pub fn reference(name: &str) -> Result<Reference, Error> {
    let words = name.rsplit(|it: char| !it.is_ascii_hexdigit());
    let mut found = words.filter(|word| word.len() == 2 * REFERENCE_SIZE).flat_map(hex::decode);
    let reference = found.next().and_then(|bytes| Reference::read_from_bytes(&bytes).ok());
    reference.ok_or_else(|| Error::input(format!("{name:?} is not the name of a stored file")))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let (file, mut contents) = (File::open(path)?, Vec::new());
    check_size(file.metadata()?.len())?;
    file.take(MAX_DATA_SIZE as u64 + 1).read_to_end(&mut contents).map(|_| contents)
}

fn archive(root: &Path) -> Result<Vec<u8>, FileError> {
    let mut archive = tar::Builder::new(Vec::new());
    for found in walk(root, |_| false) {
        let found = found?;
        let len = archive.get_ref().len() as u64 + found.content.file_len().unwrap_or(0);
        check_size(len).map_err(at(root))?;
        archive.append_path_with_name(&found.path, &found.within).map_err(at(&found.path))?;
    }
    archive.into_inner().map_err(at(root))
}

fn check_size(len: u64) -> io::Result<()> {
    let too_large = || io::Error::other(format!("it is larger than {} MiB", MAX_DATA_SIZE >> 20));
    (len <= MAX_DATA_SIZE as u64).then_some(()).ok_or_else(too_large)
}

/// Adds a file to the store of each of `nodes`, and gives its name.
pub fn put(nodes: &[Node], file: Sealed) -> Result<String, Error> {
    for node in nodes {
        node.manage(Method::PUT, &path_of(&file.id), &file.bytes[..])?;
    }
    Ok(file.name)
}

/// The checked contents of the stored file `name`, from the first of `nodes` that has it.
pub fn fetch(nodes: &[Node], name: &str) -> Result<Vec<u8>, Error> {
    let reference = reference(name)?;
    let get = |node: &Node| Ok(node.ask(Method::GET, &path_of(&reference.id()), ())?);
    Ok(reference.open(&mut first_success(nodes.iter(), get)?)?.into())
}

/// Removes it from each of `nodes`.
pub fn remove(nodes: &[Node], name: &str) -> Result<(), Error> {
    delete_on_each(nodes, &path_of(&reference(name)?.id()))
}

fn path_of(id: &Digest) -> String {
    format!("/store/{}", hex::encode(id))
}
