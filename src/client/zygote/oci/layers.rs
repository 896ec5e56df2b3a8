//! Stacks a container image's layers.
//!
//! The tree exists only in memory, and each file's bytes go to a numbered file. So no name or link
//! in a layer can reach the host's file system.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use hushfire_protocol::tree::Kind;
use tar::EntryType;

use super::archive::for_each_entry;
use crate::files::{Content, Files, check_length};
use crate::zygote::draft::{remove, replace};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
const MAX_LINKS_FOLLOWED: u32 = 40;

enum Change {
    Put(Content),
    HardLink(PathBuf),
}

pub struct Layers {
    pub files: Files,
    spool: PathBuf,
    spooled: u64,
}

impl Layers {
    pub fn new(spool: PathBuf) -> io::Result<Self> {
        fs::create_dir(&spool)?;
        Ok(Self { files: Files::new(), spool, spooled: 0 })
    }

    pub fn apply(&mut self, layer: impl Read) -> io::Result<()> {
        // A whiteout hides only what lower layers have, wherever it comes in this one.
        let mut changes = Vec::new();
        for_each_entry(layer, |entry| {
            let path = entry.path()?.into_owned();
            let Some(name) = path.file_name() else { return Ok(()) };
            // Its bytecode is checked against times that a zygote image does not keep.
            if path.iter().any(|name| name == "__pycache__") {
                return Ok(());
            }
            if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
                return self.hide(&path, hidden);
            }
            let target = entry.link_name()?.unwrap_or_default().into_owned();
            check_length(&target)?;
            let change = match entry.header().entry_type() {
                EntryType::Directory => Change::Put(Content::Empty(Kind::Directory)),
                EntryType::Symlink => Change::Put(Content::Link(target)),
                EntryType::Link => Change::HardLink(target),
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    Change::Put(self.keep(entry)?)
                }
                _ => return Ok(()),
            };
            changes.push((path, change));
            Ok(())
        })?;
        for (path, change) in changes {
            let content = match change {
                Change::Put(content) => content,
                Change::HardLink(target) => {
                    let linked = self.files.get(&self.place(&target)?).cloned();
                    linked.ok_or(io::Error::other(format!("{path:?} is a hard link to nothing")))?
                }
            };
            let place = self.place(&path)?;
            replace(&mut self.files, place, content);
        }
        Ok(())
    }

    fn hide(&mut self, whiteout: &Path, name: &[u8]) -> io::Result<()> {
        // The lower layers' links do not count: this layer has a directory where it has entries.
        let directory = resolve(&Files::new(), whiteout.parent().unwrap_or(whiteout))?;
        match name {
            OPAQUE => remove(&mut self.files, &directory),
            _ => remove(&mut self.files, &directory.join(OsStr::from_bytes(name))),
        }
        Ok(())
    }

    /// Where `path` leads if its last name is not followed.
    fn place(&self, path: &Path) -> io::Result<PathBuf> {
        let directory = resolve(&self.files, path.parent().unwrap_or(path))?;
        Ok(directory.join(path.file_name().unwrap_or_default()))
    }

    fn keep(&mut self, bytes: &mut impl Read) -> io::Result<Content> {
        self.spooled += 1;
        let path = self.spool.join(self.spooled.to_string());
        let mut file = File::options().write(true).create_new(true).mode(0o500).open(&path)?;
        Ok(Content::Disk { len: io::copy(bytes, &mut file)?, offset: 0, path })
    }
}

/// The absolute path that `path` leads to in `files`, with no link or `..` in it.
pub fn resolve(files: &Files, path: &Path) -> io::Result<PathBuf> {
    let (mut resolved, mut rest, mut links) = (PathBuf::from("/"), path.to_owned(), 0);
    loop {
        let mut components = rest.components();
        match components.next() {
            None => return Ok(resolved),
            Some(Component::ParentDir) => drop(resolved.pop()),
            Some(Component::CurDir) => {}
            Some(component) => resolved.push(component),
        }
        check_length(&resolved)?;
        rest = components.as_path().into();
        if let Some(Content::Link(target)) = files.get(&resolved) {
            links += 1;
            if links > MAX_LINKS_FOLLOWED {
                return Err(io::Error::other(format!("{path:?} leads through a loop of links")));
            }
            resolved.pop();
            rest = target.join(rest);
        }
    }
}
