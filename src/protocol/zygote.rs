//! A zygote image as the monitor sees it: an index, then blocks of contents.
//!
//! ```text
//! index      Header, then the SHA-256 of each block    the image's digest is the index's SHA-256
//! padding    zeros, up to a page boundary
//! contents   whole blocks: a file tree, which only the library OS reads
//! ```

use sha2::{Digest as _, Sha256};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Digest, PAGE_SIZE};

/// The unit in which contents are fetched and checked.
pub const BLOCK_SIZE: usize = 64 << 10;
/// The most blocks in an image: 16 GiB of contents.
pub const MAX_BLOCKS: usize = 1 << 18;

const MAGIC: [u8; 8] = *b"HFZYGOTE";
/// Covers the file tree's format as well.
const VERSION: u32 = 1;

/// Why bytes are not a zygote image's index.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum IndexError {
    /// The magic number is wrong.
    #[error("this is not a zygote image")]
    NotAnImage,
    /// A later release wrote it.
    #[error("the zygote image has format version {0}, and this release reads version {VERSION}")]
    Version(u32),
    /// It has more than [`MAX_BLOCKS`].
    #[error("the zygote image is larger than the limit of 16 GiB")]
    TooLarge,
    /// There are not as many hashes as the header says.
    #[error("the zygote image's index is cut short or too long")]
    Length,
    /// This block does not match its hash.
    #[error("block {0} of the zygote image is damaged")]
    Block(usize),
}

/// The first bytes of an image.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    magic: [u8; 8],
    version: U32,
    blocks: U32,
}

impl Header {
    /// The header of an image with this many blocks.
    pub fn new(blocks: usize) -> Result<Self, IndexError> {
        if blocks > MAX_BLOCKS {
            return Err(IndexError::TooLarge);
        }
        Ok(Self { magic: MAGIC, version: VERSION.into(), blocks: (blocks as u32).into() })
    }

    /// Reads the header at the start of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Self, IndexError> {
        match Self::read_from_prefix(bytes) {
            Ok((header, _)) if header.magic == MAGIC => match header.version.get() {
                VERSION => Self::new(header.blocks()),
                other => Err(IndexError::Version(other)),
            },
            _ => Err(IndexError::NotAnImage),
        }
    }

    /// How many blocks the image has.
    pub fn blocks(&self) -> usize {
        self.blocks.get() as usize
    }

    /// The length of the index, this header included.
    pub fn index_len(&self) -> usize {
        size_of::<Self>() + self.blocks() * size_of::<Digest>()
    }

    /// Where in the file a block starts. With [`Header::blocks`], the file's length.
    pub fn block_offset(&self, block: usize) -> u64 {
        (self.index_len().next_multiple_of(PAGE_SIZE) + block * BLOCK_SIZE) as u64
    }
}

/// An image's index.
#[derive(Clone, Copy, Debug)]
pub struct Index<'a> {
    /// Its header.
    pub header: Header,
    /// The hash of each block.
    pub hashes: &'a [Digest],
}

impl<'a> Index<'a> {
    /// Reads an index that is exactly `bytes` long.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, IndexError> {
        let header = Header::parse(bytes)?;
        if bytes.len() != header.index_len() {
            return Err(IndexError::Length);
        }
        Ok(Self { header, hashes: bytes[size_of::<Header>()..].as_chunks().0 })
    }

    /// Checks the block with this number.
    pub fn check(&self, number: usize, block: &[u8]) -> Result<(), IndexError> {
        let is_whole = self.hashes.get(number).is_some_and(|hash| Sha256::digest(block) == *hash);
        is_whole.then_some(()).ok_or(IndexError::Block(number))
    }

    /// The image's digest: the root of its tree of hashes.
    pub fn digest(&self) -> Digest {
        let hasher = Sha256::new_with_prefix(self.header.as_bytes());
        hasher.chain_update(self.hashes.as_flattened()).finalize().into()
    }
}
