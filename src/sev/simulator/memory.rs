//! Guest memory and the state of each page: the simulator's RMP.
//!
//! As on hardware, a page has private backing and shared backing. The guest finds the first at its
//! address plus the C-bit and the second at the address itself, but only while its state allows:
//!
//! | State | With the C-bit | Without |
//! |---|---|---|
//! | private, not validated (all RAM at first) | closed | closed |
//! | private, validated | open | closed |
//! | shared | closed | open |

use std::ops::Range;
use std::sync::Arc;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::SIMULATED_C_BIT;
use kvm_bindings::kvm_userspace_memory_region;
use rangemap::RangeSet;
use vm_memory::VolatileSlice;

use super::Rule;
use super::backing::Backing;
use crate::error::{KvmError, failed};
use crate::ram::is_ram;
use crate::vm::Common;
use crate::{LaunchError, PAGE, RunError};

/// The C-bit as a mask.
pub const C_BIT: u64 = 1 << SIMULATED_C_BIT;
/// RAM gets its slots on first use, in multiples of this, since KVM's work grows with their size.
const SLOT_SIZE: u64 = 64 << 20;
/// What a vCPU reaches in real mode.
const FIRST_MIB: Range<u64> = 0..1 << 20;

pub struct Memory {
    common: Arc<Common>,
    /// Its open pages are the validated ones.
    private: Backing,
    shared: Backing,
    /// The addresses, C-bit included, that KVM has a memory slot for.
    slotted: RangeSet<u64>,
    slot_count: u32,
}

impl Memory {
    pub fn new(common: Arc<Common>) -> Result<Self, LaunchError> {
        let private = Backing::private(&common.ram).map_err(LaunchError::Memory)?;
        let shared = Backing::shared(&common.ram, &common.window).map_err(LaunchError::Memory)?;
        let window = common.window.range();
        let host_address = common.window.host_address(window.start);
        let mut memory = Self { common, private, shared, slotted: RangeSet::new(), slot_count: 0 };
        memory.add_slot(window, host_address)?;
        Ok(memory)
    }

    /// Has KVM report a walk of page tables without the C-bit. With no slot it would retry for ever.
    pub fn watch_shared_alias(&mut self) -> Result<(), KvmError> {
        for ram in self.common.ram.clone() {
            let pages = ram.start.max(FIRST_MIB.end)..ram.end;
            self.add_slot(pages.clone(), self.shared.host_address(pages.start) as u64)?;
        }
        Ok(())
    }

    /// Without paging every access is private, though it has no C-bit. So from now on the first
    /// MiB, where Linux starts its other vCPUs, has its private backing at both aliases.
    pub fn allow_real_mode(&mut self) -> Result<(), KvmError> {
        if self.slotted.overlaps(&FIRST_MIB) {
            return Ok(());
        }
        self.add_slot(FIRST_MIB, self.private.host_address(FIRST_MIB.start) as u64)
    }

    /// PVALIDATE, for whole pages.
    pub fn validate(&mut self, pages: Range<u64>) -> Result<(), RunError> {
        if let Some(page) = self.first_shared(&pages) {
            return Err(Rule::ValidatedShared(page).into());
        }
        if !is_ram(&self.common.ram, &pages) {
            return Err(Rule::ValidatedNoRam(pages.start).into());
        }
        if let Some(page) = self.private.first_open(&pages) {
            return Err(Rule::ValidatedTwice(page).into());
        }
        Ok(self.open(pages)?)
    }

    /// Marks pages of private RAM as validated, as the AMD-SP does for a launch page.
    pub fn open(&mut self, pages: Range<u64>) -> Result<(), KvmError> {
        self.private.open(pages.clone())?;
        self.private.populate_small_pages(&pages);
        self.cover(&pages, C_BIT)
    }

    /// PVALIDATE with the validated flag clear.
    pub fn rescind(&mut self, pages: Range<u64>) -> Result<(), RunError> {
        if let Some(page) = self.private.first_closed(&pages) {
            return Err(Rule::RescindedInvalid(page).into());
        }
        Ok(self.private.close(pages)?)
    }

    /// Frees the private backing of pages of RAM.
    pub fn discard(&mut self, pages: Range<u64>) -> Result<(), RunError> {
        if let Some(page) = self.private.first_open(&pages) {
            return Err(Rule::DiscardedValid(page).into());
        }
        Ok(self.private.discard(&pages)?)
    }

    /// A page state change.
    pub fn set_shared(&mut self, pages: Range<u64>, shared: bool) -> Result<(), RunError> {
        if !is_ram(&self.common.ram, &pages) {
            return Err(RunError::NotRam(pages.start));
        }
        self.common.tally.page_state_changes.add(1);
        if !shared {
            return Ok(self.shared.close(pages)?);
        }
        if let Some(page) = self.private.first_open(&pages) {
            return Err(Rule::SharedWhileValid(page).into());
        }
        self.cover(&pages, 0)?;
        Ok(self.shared.open(pages)?)
    }

    /// Private memory as the guest sees it, if all of `range` is validated.
    pub fn private(&self, range: Range<u64>) -> Option<VolatileSlice<'_>> {
        self.private.slice(range)
    }

    /// A page as the host may see it.
    pub fn shared(&self, page: u64) -> Result<VolatileSlice<'_>, Rule> {
        let backing = self.common.window.backing(page, PAGE_SIZE);
        backing.filter(|_| self.is_shared(page)).ok_or(Rule::HostTouchedPrivate(page))
    }

    /// The rule that forbids the instruction at `rip` to touch `address`, C-bit included, if any.
    pub fn forbids(&self, address: u64, rip: u64) -> Option<Rule> {
        let (with_c_bit, plain) = (address & C_BIT != 0, address & !C_BIT);
        if self.is_shared(plain / PAGE * PAGE) {
            with_c_bit.then_some(Rule::SharedAsPrivate(plain))
        } else if !is_ram(&self.common.ram, &(plain..plain + 1)) {
            Some(if with_c_bit { Rule::DeviceAsPrivate(plain) } else { Rule::RawMmio(plain) })
        } else if with_c_bit {
            (!self.private.is_open(plain)).then_some(Rule::TouchedUnvalidated { rip })
        } else {
            Some(Rule::PrivateAsShared(plain))
        }
    }

    fn is_shared(&self, page: u64) -> bool {
        self.first_shared(&(page..page + PAGE)).is_some()
    }

    fn first_shared(&self, pages: &Range<u64>) -> Option<u64> {
        if self.common.window.range().contains(&pages.start) {
            return Some(pages.start);
        }
        self.shared.first_open(pages)
    }

    /// Sees that KVM has slots for these pages of RAM at `alias`, which is the C-bit or zero.
    fn cover(&mut self, pages: &Range<u64>, alias: u64) -> Result<(), KvmError> {
        if self.slotted.gaps(&(alias + pages.start..alias + pages.end)).next().is_none() {
            return Ok(());
        }
        let ram_end = self.common.ram.iter().map(|ram| ram.end).find(|&end| end >= pages.end);
        let end = pages.end.next_multiple_of(SLOT_SIZE).min(ram_end.expect("the pages are RAM"));
        let wanted = alias + pages.start / SLOT_SIZE * SLOT_SIZE..alias + end;
        for gap in self.slotted.gaps(&wanted).collect::<Vec<_>>() {
            let backing = if alias == C_BIT { &self.private } else { &self.shared };
            let host_address = backing.host_address(gap.start - alias) as u64;
            self.add_slot(gap, host_address)?;
        }
        Ok(())
    }

    fn add_slot(&mut self, range: Range<u64>, host_address: u64) -> Result<(), KvmError> {
        let region = kvm_userspace_memory_region {
            slot: self.slot_count,
            flags: 0,
            guest_phys_addr: range.start,
            memory_size: range.end - range.start,
            userspace_addr: host_address,
        };
        // SAFETY: The range lies within the window or one of the backings. They are only accessed
        // as volatile memory, and every vCPU keeps them mapped for as long as it can run.
        unsafe { self.common.fd.set_user_memory_region(region) }
            .map_err(failed("KVM_SET_USER_MEMORY_REGION"))?;
        self.slot_count += 1;
        self.slotted.insert(range);
        Ok(())
    }
}
