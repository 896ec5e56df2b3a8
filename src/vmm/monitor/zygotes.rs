//! The files from which the monitor's zygotes are read. The monitor checks each block itself.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, RwLock};

use hushfire_host::sync::unpoisoned;
use hushfire_protocol::Digest;
use hushfire_protocol::zygote::{BLOCK_SIZE, Header, Index, IndexError, MAX_BLOCKS};
use vm_memory::VolatileSlice;

use crate::input::{FileError, Input};

/// Open images, by their digests.
#[derive(Default)]
pub struct Zygotes(RwLock<BTreeMap<Digest, Arc<Image>>>);

/// An open image, which may be a part of its file.
pub struct Image {
    pub digest: Digest,
    pub index: Vec<u8>,
    pub len: u64,
    file: File,
    offset: u64,
}

impl Image {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let input = Input::new("zygote image", path);
        let (file, len) = input.open()?;
        Self::within(file, 0, len).map_err(|why| input.invalid(why))
    }

    /// Takes an image from a file that has no name.
    pub fn adopt(file: &File) -> Result<Self, FileError> {
        let adopt = || Self::within(file.try_clone()?, 0, file.metadata()?.len());
        adopt().map_err(|why| Input::new("zygote image", Path::new("(uploaded)")).invalid(why))
    }

    /// The image that starts at `offset`, and has at most `room` bytes.
    pub fn within(file: File, offset: u64, room: u64) -> io::Result<Self> {
        let mut start = vec![0; size_of::<Header>().min(room as usize)];
        file.read_exact_at(&mut start, offset)?;
        let header = Header::parse(&start).map_err(io::Error::other)?;
        let len = header.block_offset(header.blocks());
        if room < len {
            let why = format!("it has {room} of its {len} bytes, so blocks are missing");
            return Err(io::Error::other(why));
        }
        let mut index = vec![0; header.index_len()];
        file.read_exact_at(&mut index, offset)?;
        let digest = Index::parse(&index).map_err(io::Error::other)?.digest();
        Ok(Self { digest, index, len, file, offset })
    }

    /// Refuses a length that no image has.
    pub fn check_size(len: u64) -> io::Result<()> {
        let most = Header::new(MAX_BLOCKS).map_err(io::Error::other)?.block_offset(MAX_BLOCKS);
        (len <= most).then_some(()).ok_or(io::Error::other(IndexError::TooLarge))
    }

    /// Checks all of its bytes, and shows them to `visit` in order.
    pub fn check(&self, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let index = Index::parse(&self.index).map_err(io::Error::other)?;
        let mut bytes = vec![0; index.header.block_offset(0) as usize];
        self.file.read_exact_at(&mut bytes, self.offset)?;
        if bytes[self.index.len()..].iter().any(|&padding| padding != 0) {
            return Err(io::Error::other("the zygote image's padding is damaged"));
        }
        visit(&bytes)?;
        bytes.resize(BLOCK_SIZE, 0);
        (0..index.hashes.len()).try_for_each(|number| {
            self.file.read_exact_at(&mut bytes, self.offset + index.header.block_offset(number))?;
            index.check(number, &bytes).map_err(io::Error::other)?;
            visit(&bytes)
        })
    }

    /// Fills `data` from `offset` in the image, and says how many bytes there were.
    pub fn read(&self, offset: u64, mut data: VolatileSlice) -> usize {
        let (offset, mut found) = (self.offset.saturating_add(offset), 0);
        while !data.is_empty() {
            match read_at(&self.file, offset.saturating_add(found as u64), data) {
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
}

impl Zygotes {
    pub fn insert(&self, image: Arc<Image>) {
        unpoisoned(self.0.write()).insert(image.digest, image);
    }

    pub fn get(&self, digest: &Digest) -> Option<Arc<Image>> {
        unpoisoned(self.0.read()).get(digest).cloned()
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
