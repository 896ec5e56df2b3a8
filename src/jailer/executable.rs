//! The program to jail.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use elf::abi::{EI_NIDENT, PT_INTERP};
use elf::endian::LittleEndian;
use elf::file::{FileHeader, parse_ident};
use elf::segment::SegmentTable;

use crate::error::{Context, Error};

/// Linkers put the program headers right after the file header, well within this.
const HEADERS_SIZE: u64 = 4096;

/// A statically linked program, open at its start.
pub struct Executable {
    file: File,
    name: OsString,
}

impl Executable {
    pub fn open(given: &Path) -> Result<Self, Error> {
        let action = || format!("read the --exec-file {given:?}");
        let path = given.canonicalize().cannot(action)?;
        let (true, Some(name)) = (path.is_file(), path.file_name()) else {
            return Err(Error::NotElf(path));
        };
        let mut file = File::open(&path).cannot(action)?;
        let mut headers = Vec::with_capacity(HEADERS_SIZE as usize);
        (&file).take(HEADERS_SIZE).read_to_end(&mut headers).cannot(action)?;
        file.rewind().cannot(action)?;
        match needs_interpreter(&headers) {
            Some(false) => Ok(Self { file, name: name.to_owned() }),
            Some(true) => Err(Error::DynamicallyLinked(path)),
            None => Err(Error::NotElf(path)),
        }
    }

    /// Its file name, after symbolic links.
    pub fn name(&self) -> &OsStr {
        &self.name
    }

    /// Makes a new file at `path`. Unlike a hard link, it shares no memory with other jails.
    pub fn copy_to(mut self, path: &Path) -> io::Result<File> {
        // What is there may be a link, through which we would overwrite one of the host's files.
        match std::fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let mut copy = File::options().write(true).create_new(true).mode(0o700).open(path)?;
        io::copy(&mut self.file, &mut copy)?;
        Ok(copy)
    }
}

/// `None` if these are not the headers of an ELF executable.
fn needs_interpreter(headers: &[u8]) -> Option<bool> {
    let (ident, tail) = headers.split_at_checked(EI_NIDENT)?;
    let header = FileHeader::parse_tail(parse_ident::<LittleEndian>(ident).ok()?, tail).ok()?;
    let len = usize::from(header.e_phnum) * usize::from(header.e_phentsize);
    let table = headers.get(usize::try_from(header.e_phoff).ok()?..)?.get(..len)?;
    let segments = SegmentTable::new(header.endianness, header.class, table);
    (!segments.is_empty()).then(|| segments.iter().any(|segment| segment.p_type == PT_INTERP))
}
