//! Takes a zygote image into the state directory.
//!
//! An image is writable until it has reached the disk, so a start after a crash knows which to drop.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use hushfire_host::durable;
use hushfire_protocol::Digest;
use hushfire_protocol::zygote::{BLOCK_SIZE, Header, Index};
use tempfile::NamedTempFile;

use crate::Error;
use crate::state::State;

/// How many blocks are read and written at once. They stay in the cache to be hashed.
const BATCH: usize = 4;

/// An image that can be used, but that a restart would drop.
#[must_use]
pub struct Unsettled(File, PathBuf);

impl State {
    /// Checks every byte, or a damaged image would abort calls for as long as it is kept.
    pub fn add_zygote(&self, digest: &Digest, image: &mut impl Read) -> Result<Unsettled, Error> {
        let path = self.zygote(digest);
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        let mut pass_on = |bytes: &mut [u8]| {
            let cut_short = |why| Error::invalid(format!("the zygote image is cut short: {why}"));
            image.read_exact(bytes).map_err(cut_short)?;
            Ok::<_, Error>(file.write_all(bytes)?)
        };
        let mut start = vec![0; size_of::<Header>()];
        pass_on(&mut start)?;
        let header = Header::parse(&start).map_err(Error::invalid)?;
        start.resize(header.block_offset(0) as usize, 0);
        pass_on(&mut start[size_of::<Header>()..])?;
        let (index, padding) = start.split_at(header.index_len());
        let index = Index::parse(index).map_err(Error::invalid)?;
        if index.digest() != *digest || padding.iter().any(|byte| *byte != 0) {
            return Err(Error::invalid("the zygote image has another digest"));
        }
        let mut buffer = vec![0; BATCH * BLOCK_SIZE];
        for first in (0..header.blocks()).step_by(BATCH) {
            let blocks = &mut buffer[..BATCH.min(header.blocks() - first) * BLOCK_SIZE];
            pass_on(blocks)?;
            let mut numbered = (first..).zip(blocks.chunks(BLOCK_SIZE));
            numbered.try_for_each(|(at, block)| index.check(at, block)).map_err(Error::invalid)?;
        }
        // Jailed VMMs read it through links of their own.
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        Ok(Unsettled(file.persist(&path).map_err(io::Error::from)?, path))
    }
}

impl Unsettled {
    pub fn settle(self) -> io::Result<()> {
        let Self(file, path) = self;
        file.sync_all()?;
        file.set_permissions(Permissions::from_mode(0o444))?;
        file.sync_all().and_then(|()| durable::sync_directory_of(&path))
    }
}
