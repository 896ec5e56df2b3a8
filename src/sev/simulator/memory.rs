//! Guest memory and the state of each page: the simulator's RMP.
//!
//! As on hardware, a page has private backing and shared backing. The guest finds the first at its
//! address plus the C-bit and the second at the address itself, but only while its state allows:
//!
//! | State | With the C-bit | Without |
//! |---|---|---|
//! | private, not validated (all RAM at first) | `PROT_NONE` | no memory slot |
//! | private, validated | accessible | no memory slot |
//! | shared | `PROT_NONE` | a memory slot |

use std::io;
use std::ops::Range;
use std::sync::Arc;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::{LARGE_PAGE, SIMULATED_C_BIT};
use kvm_bindings::kvm_userspace_memory_region;
use rangemap::RangeSet;
use vm_memory::{MmapRegion, VolatileMemory, VolatileSlice};

use super::Rule;
use crate::error::{KvmError, failed};
use crate::ram::is_ram;
use crate::vm::Common;
use crate::{LaunchError, PAGE, RunError};

/// The C-bit as a mask.
pub const C_BIT: u64 = 1 << SIMULATED_C_BIT;
/// Private RAM gets its slots in pieces, on first use, since KVM's work grows with a slot's size.
const SLOT_SIZE: u64 = 64 << 20;

pub struct Memory {
    common: Arc<Common>,
    private: MmapRegion,
    /// Where address zero lies in `private`: aligned, so that the host can use large pages.
    origin: usize,
    validated: RangeSet<u64>,
    /// The address at which each of KVM's memory slots starts. A shared page of RAM has its own.
    slots: Vec<Option<u64>>,
}

impl Memory {
    pub fn new(common: Arc<Common>) -> Result<Self, LaunchError> {
        let size = (common.ram.last().map_or(0, |ram| ram.end) + LARGE_PAGE) as usize;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let private = MmapRegion::build(None, size, libc::PROT_NONE, flags)
            .map_err(|error| LaunchError::Memory(io::Error::other(error)))?;
        // SAFETY: The range is exactly this mapping, and the advice changes none of its contents.
        // It fails only on a kernel without large pages, which is merely slower.
        unsafe { libc::madvise(private.as_ptr().cast(), size, libc::MADV_HUGEPAGE) };
        let origin = private.as_ptr().align_offset(LARGE_PAGE as usize);

        let window = common.window.range();
        let (validated, slots) = Default::default();
        let mut memory = Self { common, private, origin, validated, slots };
        memory.add_slot(window)?;
        Ok(memory)
    }

    /// PVALIDATE, for whole pages.
    pub fn validate(&mut self, pages: Range<u64>) -> Result<(), RunError> {
        if let Some(page) = self.first_shared(&pages) {
            return Err(Rule::ValidatedShared(page).into());
        }
        if !is_ram(&self.common.ram, &pages) {
            return Err(Rule::ValidatedNoRam(pages.start).into());
        }
        if let Some(valid) = self.validated.overlapping(&pages).next() {
            return Err(Rule::ValidatedTwice(valid.start.max(pages.start)).into());
        }
        Ok(self.open(pages)?)
    }

    /// Marks pages of private RAM as validated, as the AMD-SP does for a launch page.
    pub fn open(&mut self, pages: Range<u64>) -> Result<(), KvmError> {
        self.protect(&pages, libc::PROT_READ | libc::PROT_WRITE)?;
        self.populate_small_pages(&pages);
        let ram_end = self.common.ram.iter().map(|ram| ram.end).find(|&end| end >= pages.end);
        for start in (pages.start / SLOT_SIZE * SLOT_SIZE..pages.end).step_by(SLOT_SIZE as usize) {
            if self.slot_at(start | C_BIT).is_none() {
                let end = ram_end.expect("the pages are RAM").min(start + SLOT_SIZE);
                self.add_slot(start + C_BIT..end + C_BIT)?;
            }
        }
        self.validated.insert(pages);
        Ok(())
    }

    /// PVALIDATE with the validated flag clear.
    pub fn rescind(&mut self, page: u64) -> Result<(), RunError> {
        if !self.validated.contains(&page) {
            return Err(Rule::RescindedInvalid(page).into());
        }
        self.validated.remove(page..page + PAGE);
        Ok(self.protect(&(page..page + PAGE), libc::PROT_NONE)?)
    }

    /// A page state change.
    pub fn set_shared(&mut self, page: u64, shared: bool) -> Result<(), RunError> {
        let range = page..page + PAGE;
        if !is_ram(&self.common.ram, &range) {
            return Err(RunError::NotRam(page));
        }
        match (shared, self.slot_at(page)) {
            (true, None) if self.validated.contains(&page) => Err(Rule::SharedWhileValid(page))?,
            (true, None) => self.add_slot(range)?,
            (false, Some(slot)) => self.set_slot(slot, page..page)?,
            (true, Some(_)) | (false, None) => {}
        }
        Ok(())
    }

    /// Private memory as the guest sees it, if all of `range` is validated.
    pub fn private(&self, range: Range<u64>) -> Option<VolatileSlice<'_>> {
        let len = (range.end - range.start) as usize;
        self.validated.get(&range.start).filter(|valid| range.end <= valid.end)?;
        self.private.get_slice(self.origin + range.start as usize, len).ok()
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
            Some(Rule::RawMmio(plain))
        } else if with_c_bit {
            (!self.validated.contains(&plain)).then_some(Rule::TouchedUnvalidated { rip })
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
        self.slots
            .iter()
            .flatten()
            .copied()
            .find(|start| start & C_BIT == 0 && pages.contains(start))
    }

    fn private_address(&self, address: u64) -> *mut u8 {
        self.private.as_ptr().wrapping_add(self.origin + address as usize)
    }

    fn protect(&mut self, pages: &Range<u64>, protection: i32) -> Result<(), KvmError> {
        assert!(is_ram(&self.common.ram, pages));
        let (start, len) = (self.private_address(pages.start), (pages.end - pages.start) as usize);
        // SAFETY: All RAM lies within `private`, and `&mut self` shows that none is borrowed.
        match unsafe { libc::mprotect(start.cast(), len, protection) } {
            0 => Ok(()),
            _ => Err(failed("mprotect")(kvm_ioctls::Error::last())),
        }
    }

    /// Backs pages that no large page will cover, so that shadow paging maps several at each fault.
    fn populate_small_pages(&self, pages: &Range<u64>) {
        let (start, len) = (self.private_address(pages.start), pages.end - pages.start);
        if len < LARGE_PAGE {
            // SAFETY: The advice changes no contents. If it fails, pages are backed on first use.
            unsafe { libc::madvise(start.cast(), len as usize, libc::MADV_POPULATE_WRITE) };
        }
    }

    fn slot_at(&self, start: u64) -> Option<usize> {
        self.slots.iter().position(|&slot| slot == Some(start))
    }

    fn add_slot(&mut self, range: Range<u64>) -> Result<(), KvmError> {
        let free = self.slots.iter().position(Option::is_none).unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.set_slot(free, range)
    }

    /// Maps `range` to the backing that its C-bit selects. An empty range deletes the slot.
    fn set_slot(&mut self, slot: usize, range: Range<u64>) -> Result<(), KvmError> {
        let region = kvm_userspace_memory_region {
            slot: slot as u32,
            flags: 0,
            guest_phys_addr: range.start,
            memory_size: range.end - range.start,
            userspace_addr: match range.start & C_BIT {
                0 => self.common.window.host_address(range.start),
                _ => self.private_address(range.start & !C_BIT) as u64,
            },
        };
        // SAFETY: The range lies within one of the two backings. They are only accessed as volatile
        // memory, and every vCPU keeps them mapped for as long as it can run.
        unsafe { self.common.fd.set_user_memory_region(region) }
            .map_err(failed("KVM_SET_USER_MEMORY_REGION"))?;
        self.slots[slot] = (!range.is_empty()).then_some(range.start);
        Ok(())
    }
}
