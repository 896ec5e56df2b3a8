//! The memory file: the guest's RAM without its gaps. A diff has holes for the clean pages.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

use hushfire_protocol::PAGE_SIZE;
use vm_memory::bitmap::AtomicBitmap;
use vm_memory::{
    GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion, MemoryRegionAddress,
    VolatileMemoryError, WriteVolatile,
};
use vmm_sys_util::seek_hole::SeekHole;

/// Writes the pages that `only` marks, or else all of them.
pub fn write(
    memory: &GuestMemoryMmap,
    only: Option<&AtomicBitmap>,
    file: &mut File,
) -> io::Result<()> {
    let mut offset = 0;
    for region in memory.iter() {
        let base = region.start_addr().0 as usize;
        let is_wanted = |at| only.is_none_or(|dirty| dirty.is_addr_set(base + at));
        for run in runs(region.len() as usize, is_wanted) {
            let pages = region.get_slice(MemoryRegionAddress(run.start as u64), run.len());
            file.seek(SeekFrom::Start(offset + run.start as u64))?;
            file.write_all_volatile(&pages.map_err(io::Error::other)?).map_err(cause)?;
        }
        offset += region.len();
    }
    Ok(())
}

/// Copies the file at `path`, with its holes, if there is one and it is `len` bytes long.
///
/// A file system that can share blocks between files does so.
pub fn copy_base(path: &Path, len: u64, target: &File) -> io::Result<()> {
    let mut base = match File::open(path) {
        Ok(base) if base.metadata()?.len() == len => base,
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => return Ok(()),
    };
    let mut done = 0;
    while let Some(start) = base.seek_data(done)? {
        let count = base.seek_hole(start)?.unwrap_or(start) - start;
        let (from, to) = (base.as_raw_fd(), target.as_raw_fd());
        let (mut from_offset, mut to_offset) = (start as i64, start as i64);
        // SAFETY: The call writes only to the two offsets.
        let copied = unsafe {
            libc::copy_file_range(from, &mut from_offset, to, &mut to_offset, count as usize, 0)
        };
        match copied {
            1.. => done = start + copied as u64,
            0 => return Err(io::Error::other("it shrank while it was read")),
            _ => return Err(io::Error::last_os_error()),
        }
    }
    Ok(())
}

/// The longest runs of wanted pages among `len` bytes.
fn runs(len: usize, is_wanted: impl Fn(usize) -> bool) -> impl Iterator<Item = Range<usize>> {
    let mut pages = (0..len).step_by(PAGE_SIZE);
    std::iter::from_fn(move || {
        let start = pages.find(|&page| is_wanted(page))?;
        Some(start..pages.find(|&page| !is_wanted(page)).unwrap_or(len))
    })
}

fn cause(error: VolatileMemoryError) -> io::Error {
    match error {
        VolatileMemoryError::IOError(cause) => cause,
        other => io::Error::other(other),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use vm_memory::{Bytes, GuestAddress};

    use super::*;

    #[test]
    fn diffs_lie_over_their_base_and_skip_the_gap_in_ram() {
        const PAGES: usize = 32;
        let half = PAGES / 2 * PAGE_SIZE;
        let ranges = [0, 1 << 20].map(|start| (GuestAddress(start), half));
        let memory = GuestMemoryMmap::from_ranges(&ranges).unwrap();
        let (mut rng, mut expected) = (fastrand::Rng::with_seed(1), [0; PAGES]);
        let mut base = tempfile::NamedTempFile::new().unwrap();
        for round in 1..20 {
            let dirty = AtomicBitmap::new(2 << 20, PAGE_SIZE.try_into().unwrap());
            for (page, expected) in expected.iter_mut().enumerate() {
                let address = (page / (PAGES / 2)) << 20 | (page * PAGE_SIZE % half);
                memory.write_slice(&[round; PAGE_SIZE], GuestAddress(address as u64)).unwrap();
                if rng.u8(..4) == 0 {
                    dirty.set_addr_range(address, 1);
                    *expected = round;
                }
            }
            let mut merged = tempfile::NamedTempFile::new().unwrap();
            merged.as_file().set_len(2 * half as u64).unwrap();
            copy_base(base.path(), 2 * half as u64, merged.as_file()).unwrap();
            write(&memory, Some(&dirty), merged.as_file_mut()).unwrap();

            let mut found = vec![0; 2 * half];
            merged.as_file().read_exact_at(&mut found, 0).unwrap();
            assert!(found == expected.map(|byte| [byte; PAGE_SIZE]).as_flattened(), "{round}");
            base = merged;
        }
    }
}
