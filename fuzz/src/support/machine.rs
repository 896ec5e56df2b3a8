//! The machine under the monitor: closures stand in for the host and for a trustlet's processor.

use std::convert::Infallible;

use hushfire_monitor::Monitor;
use hushfire_monitor::ledger::{Account, Payer};
use hushfire_monitor::memory::{OutOfMemory, PageTables};
use hushfire_monitor::trustlet::Registers;
use hushfire_monitor::{Machine, Stopwatch};
use hushfire_protocol::ghcb::{Field, exit};
use hushfire_protocol::guest_message::*;
use hushfire_protocol::layout::{self, GHCB, INCOMING, MAILBOX_DATA, OUTGOING, STAGING, WINDOW};
use hushfire_protocol::mailbox::{Incoming, Outgoing, Reason};
use hushfire_protocol::zygote::BLOCK_SIZE;
use rand_chacha::ChaCha8Rng;
use rand_core::{TryCryptoRng, TryRng};
use zerocopy::{FromBytes, FromZeros, IntoBytes, TryFromBytes};

use super::parties::{BLOCK, MONITOR, PARTIES};

pub const VMPCK: [u8; 32] = [9; 32];

/// What the host leaves in the mailbox.
pub type Answer = (Incoming, Vec<u8>);

pub fn answer(data: Vec<u8>) -> Answer {
    (Incoming { len: data.len() as u64, ..Incoming::new_zeroed() }, data)
}

/// What outlasts a request.
pub struct Board {
    window: Vec<u8>,
    rng: ChaCha8Rng,
    stopwatch: Stopwatch,
}

impl Default for Board {
    fn default() -> Self {
        let window = vec![0; (STAGING - WINDOW.start) as usize];
        Self { window, rng: super::rng(MONITOR), stopwatch: Stopwatch::default() }
    }
}

pub struct Mock<'a> {
    pub board: &'a mut Board,
    /// Gets all but requests for blocks, with the mailbox's data.
    pub host: &'a mut dyn FnMut(&Outgoing, &[u8]) -> Answer,
    pub processor: &'a mut dyn FnMut(&mut Registers) -> Option<u64>,
}

impl Mock<'_> {
    fn at(&self, address: u64) -> &[u8] {
        &self.board.window[(address - WINDOW.start) as usize..]
    }

    fn play_amd_sp(&mut self) {
        let asked = GuestMessage::read_from_prefix(self.at(layout::GUEST_REQUEST)).unwrap().0;
        let (sequence, kind) = (asked.header.sequence + 1, asked.header.kind + 1);
        let response = if asked.header.kind == REPORT_REQUEST {
            let report = PARTIES.claim.evidence.report[..].try_into().unwrap();
            let report_size = REPORT_SIZE as u32;
            let response = ReportResponse { report, report_size, ..FromZeros::new_zeroed() };
            GuestMessage::seal(&VMPCK, sequence, kind, &response)
        } else {
            GuestMessage::seal(&VMPCK, sequence, kind, &KeyResponse::new_zeroed())
        };
        self.write_shared(layout::GUEST_RESPONSE, response.as_bytes());
    }
}

impl Machine for Mock<'_> {
    fn vmgexit(&mut self) {
        for field in [Field::ExitInfo1, Field::ExitInfo2] {
            self.write_shared(GHCB + field as u64, &[0; 8]);
        }
        if self.at(GHCB + Field::ExitCode as u64).starts_with(exit::GUEST_REQUEST.as_bytes()) {
            return self.play_amd_sp();
        }
        let asked = Outgoing::try_read_from_prefix(self.at(OUTGOING)).unwrap().0;
        let data = &self.board.window[(MAILBOX_DATA - WINDOW.start) as usize..];
        let (incoming, data) = match asked.reason {
            Reason::NeedBlocks => answer(BLOCK.repeat(asked.len as usize / BLOCK_SIZE)),
            _ => (self.host)(&asked, &data[..data.len().min(asked.len as usize)]),
        };
        self.write_shared(INCOMING, incoming.as_bytes());
        self.write_shared(MAILBOX_DATA, &data);
    }

    fn run(&mut self, _: &mut PageTables, registers: &mut Registers) -> Option<u64> {
        (self.processor)(registers)
    }

    fn read_shared(&self, address: u64, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.at(address)[..bytes.len()]);
    }

    fn write_shared(&mut self, address: u64, bytes: &[u8]) {
        let start = (address - WINDOW.start) as usize;
        self.board.window[start..][..bytes.len()].copy_from_slice(bytes);
    }

    fn empty_tables(&self) -> Result<PageTables, OutOfMemory> {
        PageTables::new(1 << 51, 511, 0)
    }

    fn stopwatch(&mut self) -> &mut Stopwatch {
        &mut self.board.stopwatch
    }

    // The rest is the bare machine's: it has one vCPU and one stack here, and keeps no accounts.
    fn prepare_vcpus(&self, _: usize, _: &'static Monitor) -> Result<(), OutOfMemory> {
        Ok(())
    }
    fn has_room(&self) -> bool {
        true
    }
    fn set_payer(&mut self, payer: Payer) -> Payer {
        payer
    }
    fn set_quota(_: Option<Account>, _: usize) -> Option<Account> {
        Some(Account::COMMON)
    }
    fn room_in(_: Account) -> usize {
        usize::MAX
    }
    fn close_account(_: Account) {}
    fn suspend(&mut self) {}
    fn resume(&mut self, _: u32) {}
    fn give_back(&mut self, _: u64, _: impl FnMut(&mut Self, &[[u64; 2]])) -> (u64, bool) {
        (0, false)
    }
    fn memory_size(&self) -> u64 {
        256 << 20
    }
    fn has_sha(&self) -> bool {
        false
    }
    fn own_shared(&self, address: u64) -> u64 {
        address
    }
    fn ticks(&self) -> u64 {
        0
    }
}

impl TryRng for Mock<'_> {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        self.board.rng.try_next_u32()
    }
    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        self.board.rng.try_next_u64()
    }
    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.board.rng.try_fill_bytes(bytes)
    }
}

impl TryCryptoRng for Mock<'_> {}
