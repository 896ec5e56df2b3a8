//! The files from which the monitor's zygotes are read. The monitor checks each block itself.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{PoisonError, RwLock};

use hushfire_protocol::Digest;
use hushfire_protocol::zygote::{Header, Index};
use vm_memory::VolatileSlice;

use crate::input::{FileError, Input};

/// Open images, by their digests.
#[derive(Default)]
pub struct Zygotes(RwLock<BTreeMap<Digest, File>>);

/// An open image, its digest and its index.
pub struct Image {
    pub digest: Digest,
    pub index: Vec<u8>,
    pub file: File,
}

pub fn open(path: &Path) -> Result<Image, FileError> {
    let image = Input::new("zygote image", path);
    let (file, len) = image.open()?;
    inspect(image, file, len)
}

/// Takes an image from a file that has no name.
pub fn adopt(file: &File) -> Result<Image, FileError> {
    let image = Input::new("zygote image", Path::new("(uploaded)"));
    let len = file.metadata().map_err(|cause| image.error(cause))?.len();
    inspect(image, file.try_clone().map_err(|cause| image.error(cause))?, len)
}

fn inspect(image: Input, file: File, len: u64) -> Result<Image, FileError> {
    let mut start = vec![0; size_of::<Header>().min(len as usize)];
    file.read_exact_at(&mut start, 0).map_err(|cause| image.error(cause))?;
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
    Ok(Image { digest, index, file })
}

impl Zygotes {
    pub fn insert(&self, digest: Digest, file: File) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(digest, file);
    }

    /// As [`read`], from the image with this digest.
    pub fn read(&self, digest: &Digest, offset: u64, data: VolatileSlice) -> usize {
        let files = self.0.read().unwrap_or_else(PoisonError::into_inner);
        files.get(digest).map_or(0, |file| read(file, offset, data))
    }
}

/// Fills `data` from `offset` in an image, and says how many bytes there were.
pub fn read(file: &File, offset: u64, mut data: VolatileSlice) -> usize {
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
                log::warn!("Cannot read a zygote image: {error}");
                break;
            }
        }
    }
    found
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
