//! A [`Machine`] for tests on the host: a scripted processor, and a host that serves one image.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::convert::Infallible;

use hushfire_protocol::layout::{MAILBOX_DATA, OUTGOING, STAGING, WINDOW};
use hushfire_protocol::mailbox::{Outgoing, Reason};
use hushfire_protocol::zygote::{BLOCK_SIZE, Header, Index};
use rand_core::{TryCryptoRng, TryRng};
use sha2::{Digest as _, Sha256};
use zerocopy::{IntoBytes, TryFromBytes};

use crate::image::Image;
use crate::ledger::{Account, Payer};
use crate::memory::{AddressSpace, OutOfMemory, PageTables};
use crate::monitor::Monitor;
use crate::trustlet::Registers;
use crate::{Machine, Stopwatch};

pub const IMAGE_BLOCKS: usize = 8;

/// What a trustlet does between an entry and its next trap. Returns the address of a page fault.
pub type Run = Box<dyn FnOnce(&mut Registers) -> Option<u64>>;
/// What the host does to the shared window at an exit.
pub type Exit = Box<dyn FnOnce(&mut Window)>;

pub struct Window(Vec<u8>);

impl Window {
    pub fn at(&mut self, address: u64, len: usize) -> &mut [u8] {
        &mut self.0[(address - WINDOW.start) as usize..][..len]
    }
}

pub struct Mock {
    pub window: Window,
    /// The image's contents, as the host will serve them.
    pub contents: Vec<u8>,
    pub runs: VecDeque<Run>,
    /// Once these are used up, the host only serves blocks.
    pub exits: VecDeque<Exit>,
    stopwatch: Stopwatch,
    random: fastrand::Rng,
}

impl Mock {
    pub fn new() -> Self {
        let mut random = fastrand::Rng::with_seed(7);
        let mut contents = vec![0; IMAGE_BLOCKS * BLOCK_SIZE];
        random.fill(&mut contents);
        let window = Window(vec![0; (STAGING - WINDOW.start) as usize]);
        let (runs, exits, stopwatch) = Default::default();
        Self { window, contents, runs, exits, stopwatch, random }
    }

    /// An empty address space over the image as it is now.
    pub fn space(&self) -> AddressSpace {
        let hashes: Vec<_> =
            self.contents.chunks(BLOCK_SIZE).map(|block| Sha256::digest(block).into()).collect();
        let image = Image::new(&Index { header: header(), hashes: &hashes }).unwrap();
        AddressSpace::new(self.empty_tables().unwrap(), Arc::new(image))
    }
}

fn header() -> Header {
    Header::new(IMAGE_BLOCKS).unwrap()
}

impl Machine for Mock {
    fn run(&mut self, _: &mut PageTables, registers: &mut Registers) -> Option<u64> {
        self.runs.pop_front().expect("the trustlet is entered as often as scripted")(registers)
    }

    fn empty_tables(&self) -> Result<PageTables, OutOfMemory> {
        PageTables::new(1 << 51, 511, 0)
    }

    fn prepare_vcpus(&self, _: usize, _: &'static Monitor) -> Result<(), OutOfMemory> {
        unreachable!("the mock has one processor")
    }

    fn has_room(&self) -> bool {
        true
    }

    fn set_payer(&mut self, payer: Payer) -> Payer {
        payer
    }

    fn set_quota(_: Option<Account>, _: usize) -> Option<Account> {
        None
    }

    fn room_in(_: Account) -> usize {
        usize::MAX
    }

    fn close_account(_: Account) {}

    fn suspend(&mut self) {
        unreachable!("the mock has one stack")
    }

    fn resume(&mut self, _: u32) {}

    fn give_back(&mut self, _: u64, _: impl FnMut(&mut Self, &[[u64; 2]])) -> (u64, bool) {
        (0, false)
    }

    fn memory_size(&self) -> u64 {
        0
    }

    fn has_sha(&self) -> bool {
        false
    }

    fn own_shared(&self, address: u64) -> u64 {
        address
    }

    fn read_shared(&self, address: u64, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.window.0[(address - WINDOW.start) as usize..][..bytes.len()]);
    }

    fn write_shared(&mut self, address: u64, bytes: &[u8]) {
        self.window.at(address, bytes.len()).copy_from_slice(bytes);
    }

    fn ticks(&self) -> u64 {
        0
    }

    fn stopwatch(&mut self) -> &mut Stopwatch {
        &mut self.stopwatch
    }

    fn vmgexit(&mut self) {
        use hushfire_protocol::ghcb::Field;
        for field in [Field::ExitInfo1, Field::ExitInfo2] {
            self.write_shared(hushfire_protocol::layout::GHCB + field as u64, 0_u64.as_bytes());
        }
        if let Some(exit) = self.exits.pop_front() {
            return exit(&mut self.window);
        }
        let asked = self.window.at(OUTGOING, size_of::<Outgoing>());
        let asked = Outgoing::try_read_from_bytes(asked).unwrap();
        if asked.reason == Reason::NeedBlocks {
            let start = (asked.offset - header().block_offset(0)) as usize;
            let blocks = &self.contents[start..][..asked.len as usize];
            self.window.at(MAILBOX_DATA, blocks.len()).copy_from_slice(blocks);
        }
    }
}

impl TryRng for Mock {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.random.u32(..))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.random.u64(..))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.random.fill(bytes);
        Ok(())
    }
}

impl TryCryptoRng for Mock {}
