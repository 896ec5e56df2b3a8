//! Reads a tar archive within limits. The library would hold a name of any length in memory.

use std::cell::Cell;
use std::io::{self, Read};

use hushfire_protocol::zygote::{BLOCK_SIZE, MAX_BLOCKS};
use tar::{Archive, Entry};

use crate::files::check_length;

/// The most bytes of names, attributes and sparse maps that one entry may have.
const MAX_HEADERS_LEN: usize = 4 << 20;

/// A stream that counts what it gives against `room`, while that is set.
pub struct Metered<'a, R> {
    stream: R,
    room: &'a Cell<Option<usize>>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.stream.read(buffer)?;
        if let Some(room) = self.room.get() {
            self.room.set(Some(room.checked_sub(len).ok_or_else(|| {
                io::Error::other(format!("it has a header of more than {MAX_HEADERS_LEN} bytes"))
            })?));
        }
        Ok(len)
    }
}

pub fn for_each_entry<R: Read>(
    stream: R,
    mut visit: impl FnMut(&mut Entry<Metered<R>>) -> io::Result<()>,
) -> io::Result<()> {
    let room = Cell::new(Some(MAX_HEADERS_LEN));
    for entry in Archive::new(Metered { stream, room: &room }).entries()? {
        let mut entry = entry?;
        check_length(entry.path()?)?;
        // A sparse file can be far larger than its archive.
        if entry.size() > (MAX_BLOCKS * BLOCK_SIZE) as u64 {
            let path = entry.path()?;
            return Err(io::Error::other(format!("{path:?} is larger than an image may be")));
        }
        room.set(None);
        visit(&mut entry)?;
        // What is left unread would count as the next entry's header.
        io::copy(&mut entry, &mut io::sink())?;
        room.set(Some(MAX_HEADERS_LEN));
    }
    Ok(())
}
