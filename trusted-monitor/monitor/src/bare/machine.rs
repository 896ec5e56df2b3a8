//! The real [`Machine`].

use alloc::vec::Vec;
use core::arch::asm;
use core::arch::x86_64::{_rdrand64_step, _rdtsc};
use core::convert::Infallible;

use hushfire_monitor::Monitor;
use hushfire_monitor::ledger::{Account, Payer};
use hushfire_monitor::memory::{OutOfMemory, PageTables};
use hushfire_monitor::trustlet::Registers;
use hushfire_monitor::{Machine, Stopwatch};
use hushfire_nucleus::ROOT_INDEX;
use hushfire_protocol::layout::{VCPU_STRIDE, WINDOW};
use hushfire_protocol::stop::Stop;
use rand_core::{TryCryptoRng, TryRng};

use super::heap::{self, Loan};
use super::{nucleus, stack, switch, tlb, vcpus};

/// RDRAND may fail for a moment. One that fails this often is broken.
const RDRAND_TRIES: usize = 1000;

/// One vCPU, once [`boot`](super::boot()) or [`vcpus`] has set it up. No other vCPU uses the value.
pub struct Bare {
    pub(super) c_bit: u64,
    /// The first vCPU's CR3.
    pub(super) identity_root: u64,
    pub(super) index: usize,
    /// The address of its exchange.
    pub(super) exchange: usize,
    /// The root entry that maps the nucleus with that exchange.
    pub(super) nucleus_entry: u64,
    pub(super) memory_size: u64,
    pub(super) stopwatch: Stopwatch,
}

impl Bare {
    fn shared(&self, address: u64, len: usize) -> *mut u8 {
        assert!(WINDOW.start <= address && address + len as u64 <= WINDOW.start + VCPU_STRIDE);
        self.own_shared(address) as *mut u8
    }
}

impl Machine for Bare {
    fn run(&mut self, tables: &mut PageTables, registers: &mut Registers) -> Option<u64> {
        tables.lend(ROOT_INDEX, self.nucleus_entry);
        // SAFETY: tables come from `empty_tables`, and let ring 3 write only to pages that they alone
        // own. We hold them exclusively, so no reference to such a page exists and no other vCPU runs
        // on them. They now map our exchange.
        let run = || unsafe { switch::run(self.exchange as *mut _, tables.root(), registers) };
        tlb::away(self.index, run)
    }

    fn empty_tables(&self) -> Result<PageTables, OutOfMemory> {
        PageTables::new(self.c_bit, ROOT_INDEX, self.nucleus_entry)
    }

    fn prepare_vcpus(&self, count: usize, monitor: &'static Monitor) -> Result<(), OutOfMemory> {
        vcpus::prepare(count, self, monitor)
    }

    fn has_room(&self) -> bool {
        heap::has_room()
    }

    fn set_payer(&mut self, payer: Payer) -> Payer {
        let before = stack::payer();
        stack::set_payer(payer);
        before
    }

    fn set_quota(open: Option<Account>, quota: usize) -> Option<Account> {
        heap::with_ledger(|ledger, capacity| ledger.set_quota(open, quota, capacity))
    }

    fn room_in(account: Account) -> usize {
        heap::with_ledger(|ledger, _| ledger.room(account).unwrap_or(0))
    }

    fn close_account(account: Account) {
        heap::with_ledger(|ledger, _| ledger.close(account));
    }

    fn suspend(&mut self) {
        stack::suspend(self);
    }

    fn resume(&mut self, ticket: u32) {
        stack::resume(self, ticket);
    }

    fn give_back(
        &mut self,
        most: u64,
        mut tell_host: impl FnMut(&mut Self, &[[u64; 2]]),
    ) -> (u64, bool) {
        let loans = heap::borrow(most);
        let runs: Vec<_> = loans.iter().flat_map(Loan::runs).map(|it| [it.start, it.end]).collect();
        for &[start, end] in &runs {
            // SAFETY: they are free, and nothing can allocate them before they are settled.
            unsafe { nucleus::rescind(start..end) };
        }
        tlb::mark_all_stale();
        tell_host(self, &runs);
        while tlb::is_any_in_use() {
            tell_host(self, &[]);
        }
        // SAFETY: each run has been rescinded, and each vCPU has flushed or will before it goes on.
        unsafe { heap::settle(&loans) };
        let given = runs.iter().map(|[start, end]| end - start).sum();
        (given, given >= most || loans.len() == loans.capacity())
    }

    fn memory_size(&self) -> u64 {
        self.memory_size
    }

    fn has_sha(&self) -> bool {
        hushfire_freestanding::cpuid_page_has_sha()
    }

    fn own_shared(&self, address: u64) -> u64 {
        address + self.index as u64 * VCPU_STRIDE
    }

    fn read_shared(&self, address: u64, bytes: &mut [u8]) {
        // SAFETY: `shared` checks the one range, and the other is a slice of that length.
        unsafe { copy_once(self.shared(address, bytes.len()), bytes.as_mut_ptr(), bytes.len()) }
    }

    fn write_shared(&mut self, address: u64, bytes: &[u8]) {
        // SAFETY: as above.
        unsafe { copy_once(bytes.as_ptr(), self.shared(address, bytes.len()), bytes.len()) }
    }

    fn ticks(&self) -> u64 {
        // SAFETY: the instruction has no effect. A host that intercepts it only ends the VM.
        unsafe { _rdtsc() }
    }

    fn stopwatch(&mut self) -> &mut Stopwatch {
        &mut self.stopwatch
    }

    fn vmgexit(&mut self) {
        tlb::away(self.index, nucleus::vmgexit);
    }
}

/// A copy that the compiler cannot see through, and so cannot replace with reads of the source,
/// which the host may have changed by then.
///
/// # Safety
/// Both ranges must be mapped, and apart.
pub(super) unsafe fn copy_once(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for the ranges.
    unsafe {
        asm!(
            "rep movsb",
            inout("rsi") from => _, inout("rdi") to => _, inout("rcx") len => _,
            options(nostack, preserves_flags),
        );
    }
}

/// Straight from RDRAND, which the host cannot intercept. So there is no generator state to steal.
impl TryRng for Bare {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        self.try_next_u64().map(|word| word as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        let mut word = 0;
        // SAFETY: every processor with SEV-SNP has RDRAND; on another, the VM ends with a trap.
        // Some have reported success with all bits set for ever, so that value is refused too.
        if (0..RDRAND_TRIES).any(|_| unsafe { _rdrand64_step(&mut word) } == 1 && word != u64::MAX)
        {
            Ok(word)
        } else {
            nucleus::stop(Stop::Randomness)
        }
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        rand_core::utils::fill_bytes_via_next_word(bytes, || self.try_next_u64())
    }
}

impl TryCryptoRng for Bare {}
