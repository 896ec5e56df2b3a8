//! The files from which the monitor's zygotes are read. The monitor checks each block itself.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use hushfire_protocol::Digest;
use hushfire_protocol::zygote::{Header, Index};
use vm_memory::VolatileSlice;

use crate::input::{FileError, Input};

/// Open images, by their digests.
#[derive(Default)]
pub struct Zygotes(BTreeMap<Digest, File>);

/// Opens an image, and gives its digest and index too.
pub fn open(path: &Path) -> Result<(Digest, Vec<u8>, File), FileError> {
    let image = Input::new("zygote image", path);
    let (file, len) = image.open()?;
    let mut start = Vec::with_capacity(size_of::<Header>());
    let mut reader = (&file).take(size_of::<Header>() as u64);
    reader.read_to_end(&mut start).map_err(|cause| image.error(cause))?;
    let header = Header::parse(&start).map_err(|why| image.invalid(why))?;
    let whole = header.block_offset(header.blocks());
    if len < whole {
        return Err(
            image.invalid(format!("it has {len} of its {whole} bytes, so blocks are missing"))
        );
    }
    let mut index = vec![0; header.index_len()];
    file.read_exact_at(&mut index, 0).map_err(|cause| image.error(cause))?;
    let digest = Index::parse(&index).map_err(|why| image.invalid(why))?.digest();
    Ok((digest, index, file))
}

impl Zygotes {
    /// Sets or forgets the file for a digest, and gives the one that it had.
    pub fn replace(&mut self, digest: Digest, file: Option<File>) -> Option<File> {
        match file {
            Some(file) => self.0.insert(digest, file),
            None => self.0.remove(&digest),
        }
    }

    /// Fills `data` from `offset` in an image, and says how many bytes there were.
    pub fn read(&self, digest: &Digest, offset: u64, mut data: VolatileSlice) -> usize {
        let Some(file) = self.0.get(digest) else { return 0 };
        let mut found = 0;
        while !data.is_empty() {
            match read_at(file, offset.saturating_add(found as u64), data) {
                Ok(0) => break,
                Ok(len) => {
                    found += len;
                    let Ok(rest) = data.offset(len) else { break };
                    data = rest;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    log::warn!("Cannot read the zygote image {}: {error}", hex::encode(digest));
                    break;
                }
            }
        }
        found
    }
}

/// `pread`, into memory that no Rust reference may point to.
fn read_at(file: &File, offset: u64, data: VolatileSlice) -> io::Result<usize> {
    let offset = offset.try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
    let buffer = data.ptr_guard_mut();
    // SAFETY: The guard keeps its bytes mapped and writable, and the kernel writes no others.
    let len =
        unsafe { libc::pread(file.as_raw_fd(), buffer.as_ptr().cast(), buffer.len(), offset) };
    len.try_into().map_err(|_| io::Error::last_os_error())
}
