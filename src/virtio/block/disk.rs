//! The host's file behind a drive.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use virtio_bindings::virtio_blk::VIRTIO_BLK_ID_BYTES;

use super::Error;

pub const SECTOR_SIZE: u64 = 512;

pub struct Disk {
    /// Shared with the requests under way, which outlast a change of file.
    pub file: Arc<File>,
    pub read_only: bool,
    /// A last, partial sector is out of the guest's reach.
    pub sectors: u64,
    pub serial: [u8; VIRTIO_BLK_ID_BYTES as usize],
}

impl Disk {
    pub fn open(path: &Path, read_only: bool) -> Result<Self, Error> {
        Self::try_open(path, read_only).map_err(|cause| Error::Open(path.to_owned(), cause))
    }

    fn try_open(path: &Path, read_only: bool) -> io::Result<Self> {
        // Without O_NONBLOCK, opening a FIFO would wait for a writer.
        let mut options = File::options();
        let mut file =
            options.read(true).write(!read_only).custom_flags(libc::O_NONBLOCK).open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() && !metadata.file_type().is_block_device() {
            return Err(io::Error::other("it is neither a regular file nor a block device"));
        }
        // With it, io_uring may fail a request that has to wait.
        // SAFETY: The call takes no pointer, and changes only a file that nothing else uses yet.
        if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, 0) } < 0 {
            return Err(io::Error::last_os_error());
        }
        // A block device's metadata has no length.
        let sectors = file.seek(SeekFrom::End(0))? / SECTOR_SIZE;
        let name = format!("{}{}{}", metadata.dev(), metadata.rdev(), metadata.ino());
        let serial = std::array::from_fn(|i| name.as_bytes().get(i).copied().unwrap_or(0));
        Ok(Self { file: Arc::new(file), read_only, sectors, serial })
    }

    /// Where `len` bytes at `sector` start, if they are whole sectors within the disk.
    pub fn offset(&self, sector: u64, len: usize) -> Option<u64> {
        let end = sector.checked_add(len as u64 / SECTOR_SIZE)?;
        ((len as u64).is_multiple_of(SECTOR_SIZE) && end <= self.sectors)
            .then(|| sector * SECTOR_SIZE)
    }
}
