//! The archive that the lab boots from. It holds the caller's environment, so it is never on disk.

use std::io::{self, Cursor};

use cpio::NewcBuilder;

use crate::parts::{GUEST_FILES, Parts};

pub fn pack(parts: &Parts, job: &[u8]) -> io::Result<Vec<u8>> {
    let mut files = vec![("init", include_bytes!("init.sh").to_vec()), ("job", job.to_vec())];
    for name in GUEST_FILES {
        files.push((name, parts.read(name)?));
    }
    let entries = files.into_iter().map(|(name, contents)| {
        (NewcBuilder::new(name).mode(libc::S_IFREG | 0o700), Cursor::new(contents))
    });
    cpio::write_cpio(entries, Vec::new())
}
