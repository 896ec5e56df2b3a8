//! A zygote image: blocks fetched from the host on first use, checked, and shared from then on.

use alloc::vec::Vec;

use hushfire_protocol::layout::MAILBOX_DATA;
use hushfire_protocol::zygote::{BLOCK_SIZE, Header, Index};
use hushfire_protocol::{Digest, PAGE_SIZE};
use sha2::{Digest as _, Sha256};
use spin::Once;
use zerocopy::IntoBytes;

use crate::ending::Abort;
use crate::memory::{self, OutOfMemory, Page, SharedPage};
use crate::{Machine, mailbox};

const PAGES_PER_BLOCK: usize = BLOCK_SIZE / PAGE_SIZE;
/// How many blocks are fetched at once when the runtime seems to be reading in order.
const READ_AHEAD: usize = 4;

struct Block {
    hash: Digest,
    pages: Once<Vec<SharedPage>>,
}

/// The contents of one image.
pub struct Image {
    digest: Digest,
    header: Header,
    blocks: Vec<Block>,
}

impl Image {
    /// An image of which nothing is fetched yet.
    pub fn new(index: &Index) -> Result<Self, OutOfMemory> {
        let mut blocks = memory::with_capacity(index.hashes.len())?;
        blocks.extend(index.hashes.iter().map(|&hash| Block { hash, pages: Once::new() }));
        Ok(Self { digest: index.digest(), header: index.header, blocks })
    }

    /// The digest of its index.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The bytes of its index.
    pub fn index(&self) -> Result<Vec<u8>, OutOfMemory> {
        let mut index = memory::with_capacity(self.header.index_len())?;
        index.extend(self.header.as_bytes());
        index.extend(self.blocks.iter().flat_map(|block| block.hash));
        Ok(index)
    }

    /// The length of the contents.
    pub fn size(&self) -> u64 {
        (self.blocks.len() * BLOCK_SIZE) as u64
    }

    /// The page at `offset`, if its block has been fetched.
    pub fn cached(&self, offset: u64) -> Option<&SharedPage> {
        let page = offset as usize / PAGE_SIZE;
        self.blocks.get(page / PAGES_PER_BLOCK)?.pages.get()?.get(page % PAGES_PER_BLOCK)
    }

    /// The page at `offset`, which is below [`Image::size`].
    pub fn page(&self, machine: &mut impl Machine, offset: u64) -> Result<&SharedPage, Abort> {
        let block = offset as usize / BLOCK_SIZE;
        if self.cached(offset).is_none() {
            machine.for_all(|machine| self.fetch(machine, block))?;
        }
        self.cached(offset).ok_or(Abort::Block(block))
    }

    fn fetch(&self, machine: &mut impl Machine, first: usize) -> Result<(), Abort> {
        let fetched = |block: &Block| block.pages.get().is_some();
        let in_order = self.blocks[..first].last().is_some_and(fetched);
        let wanted = self.blocks[first..].iter().take(if in_order { READ_AHEAD } else { 1 });
        let count = wanted.take_while(|block| !fetched(block)).count();
        let offset = self.header.block_offset(first);
        mailbox::ask_for_blocks(machine, self.digest, offset, count * BLOCK_SIZE);

        let mut shared = MAILBOX_DATA;
        for (number, block) in self.blocks.iter().enumerate().skip(first).take(count) {
            let mut hasher = Sha256::new();
            let mut pages = Vec::with_capacity(PAGES_PER_BLOCK);
            for _ in 0..PAGES_PER_BLOCK {
                let mut page = Page::zeroed()?;
                machine.read_shared(shared, &mut page.0);
                hasher.update(page.0.as_slice());
                pages.push(page.into());
                shared += PAGE_SIZE as u64;
            }
            if hasher.finalize() != block.hash {
                return Err(Abort::Block(number));
            }
            block.pages.call_once(|| pages);
        }
        Ok(())
    }
}
