//! What the monitor needs from the machine under it. Tests stand in for it on the host.

use hushfire_protocol::trust::{Phase, Profile};
use rand_core::CryptoRng;

use crate::Stopwatch;
use crate::ledger::{Account, Payer};
use crate::memory::{OutOfMemory, PageTables};
use crate::monitor::Monitor;
use crate::trustlet::Registers;

/// One vCPU, the nucleus and the shared window.
pub trait Machine: CryptoRng {
    /// Runs a trustlet until it traps. Returns the address of an access that faulted, if one did.
    ///
    /// Nothing else is known about the trap, because nothing else can be believed.
    fn run(&mut self, tables: &mut PageTables, registers: &mut Registers) -> Option<u64>;

    /// Page tables that map nothing but the nucleus.
    fn empty_tables(&self) -> Result<PageTables, OutOfMemory>;

    /// Lets every vCPU with an index below `count` serve `monitor`, once the host runs it.
    fn prepare_vcpus(&self, count: usize, monitor: &'static Monitor) -> Result<(), OutOfMemory>;

    /// Whether there is memory left for one more request, and the payer is within its quota.
    fn has_room(&self) -> bool;

    /// Charges this request's allocations to `payer` from now on. Gives the one before.
    fn set_payer(&mut self, payer: Payer) -> Payer;

    /// Does `work`, whose allocations all tenants will have the use of.
    fn for_all<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let payer = self.set_payer(Account::COMMON.into());
        self.set_payer(Payer { is_for_all: true, ..payer });
        let result = work(self);
        self.set_payer(payer);
        result
    }

    /// Opens an account with a quota in bytes, or changes an `open` one's, if there is room.
    fn set_quota(open: Option<Account>, quota: usize) -> Option<Account>;

    /// How many bytes an account has left.
    fn room_in(account: Account) -> usize;

    /// Closes an account. What is left in it becomes common.
    fn close_account(account: Account);

    /// Puts the present request aside, and has this vCPU serve others. Returns if the host resumes
    /// the request, and `self` is then whichever vCPU it has chosen.
    fn suspend(&mut self);

    /// Goes on with the request that has this ticket, and so returns only if none has. Nothing on
    /// the caller's stack is dropped.
    fn resume(&mut self, ticket: u32);

    /// Rescinds about `most` bytes that are free, or fewer if they are scattered. Says how many it
    /// has, and whether there may be more. The heap takes them back when it needs them.
    ///
    /// `tell_host` gets the start and end of each run. While other vCPUs have to be waited for, it
    /// is called again with none. It has to exit to the host each time.
    fn give_back(
        &mut self,
        most: u64,
        tell_host: impl FnMut(&mut Self, &[[u64; 2]]),
    ) -> (u64, bool);

    /// The bytes of RAM.
    fn memory_size(&self) -> u64;

    /// Whether the CPUID page lists the SHA extensions.
    fn has_sha(&self) -> bool;

    /// An address in this vCPU's part of the shared window, given the first vCPU's.
    fn own_shared(&self, address: u64) -> u64;

    /// Copies from that part, given the first vCPU's address. It reads each byte once.
    fn read_shared(&self, address: u64, bytes: &mut [u8]);

    /// Copies to that part.
    fn write_shared(&mut self, address: u64, bytes: &[u8]);

    /// The time-stamp counter.
    fn ticks(&self) -> u64;

    /// This vCPU's stopwatch.
    fn stopwatch(&mut self) -> &mut Stopwatch;

    /// Counts the time since the last lap for `phase`.
    fn lap(&mut self, phase: Phase) -> &mut Profile {
        let ticks = self.ticks();
        self.stopwatch().lap(phase, ticks)
    }

    /// Hands the GHCB to the host, and returns when the host runs this vCPU again.
    fn vmgexit(&mut self);
}
