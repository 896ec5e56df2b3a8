//! The state in which an ordinary VM's vCPUs meet their kernel.
//!
//! The local APICs stay as KVM resets them: the first passes on the PIC's interrupts, as firmware
//! would have it do, and the others wait for the kernel's start-up signal.

use std::io;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::{GIB, LARGE_PAGE, pte};
use kvm_bindings::{Msrs, kvm_dtable, kvm_msr_entry, kvm_regs, kvm_segment};
use kvm_ioctls::VcpuFd;
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};
use zerocopy::IntoBytes;

use super::kernel::Entry;
use super::layout::{GDT, LOW_RAM_LIMIT, PAGE_TABLES, PVH_START_INFO, STACK_TOP, ZERO_PAGE};
use super::{Error, cannot};

/// Flat 32-bit code, and flat 64-bit code and data at the selectors that Linux's protocol names.
const DESCRIPTORS: [u64; 4] =
    [0, 0x00cf_9b00_0000_ffff, 0x00af_9b00_0000_ffff, 0x00cf_9300_0000_ffff];
const CODE_32_SELECTOR: u16 = 0x08;
const CODE_64_SELECTOR: u16 = 0x10;
const DATA_SELECTOR: u16 = 0x18;
/// That of a task state segment with no I/O map, which PVH asks for.
const TSS_LIMIT: u32 = 0x67;

/// PE, ET.
const CR0_PROTECTED: u64 = 0x11;
const CR0_PAGING: u64 = 1 << 31;
/// PAE.
const CR4: u64 = 0x20;
/// LME, LMA.
const EFER: u64 = 0x500;
/// Only the bit that is always set.
const RFLAGS: u64 = 2;

/// What firmware sets in every processor.
const FIRMWARE_MSRS: [(u32, u64); 2] = [
    // IA32_MISC_ENABLE: fast strings, without which Linux avoids `rep movs` on Intel.
    (0x1a0, 1),
    // IA32_MTRR_DEF_TYPE: on, and write-back, without which Linux does not use the PAT.
    (0x2ff, 1 << 11 | 6),
];

pub fn set_firmware_msrs(vcpu: &VcpuFd) -> Result<(), Error> {
    let entries =
        FIRMWARE_MSRS.map(|(index, data)| kvm_msr_entry { index, data, ..Default::default() });
    let set = || match vcpu.set_msrs(&Msrs::from_entries(&entries).map_err(io::Error::other)?)? {
        taken if taken == entries.len() => Ok(()),
        taken => Err(io::Error::other(format!("KVM refuses {:#x}", entries[taken].index))),
    };
    set().map_err(cannot("set the vCPU's MSRs"))
}

/// Puts the first vCPU at the kernel's entry point, in the state that its protocol asks for.
pub fn enter(vcpu: &VcpuFd, memory: &GuestMemoryMmap, entry: &Entry) -> Result<(), Error> {
    memory.write_slice(DESCRIPTORS.as_bytes(), GuestAddress(GDT))?;
    let mut regs = kvm_regs { rflags: RFLAGS, ..Default::default() };
    let mut sregs = vcpu.get_sregs().map_err(cannot("read the vCPU's registers"))?;
    let data = segment(DATA_SELECTOR);
    (sregs.ds, sregs.es, sregs.fs, sregs.gs, sregs.ss) = (data, data, data, data, data);
    sregs.gdt =
        kvm_dtable { base: GDT, limit: size_of_val(&DESCRIPTORS) as u16 - 1, padding: [0; 3] };
    sregs.idt = kvm_dtable::default();
    sregs.cr0 = CR0_PROTECTED;
    match *entry {
        Entry::Pvh(address) => {
            (sregs.cs, sregs.tr.limit) = (segment(CODE_32_SELECTOR), TSS_LIMIT);
            (regs.rip, regs.rbx) = (address, PVH_START_INFO);
        }
        Entry::Linux(address, _) => {
            write_identity_map(memory)?;
            sregs.cs = segment(CODE_64_SELECTOR);
            sregs.cr0 |= CR0_PAGING;
            (sregs.cr3, sregs.cr4, sregs.efer) = (PAGE_TABLES, CR4, EFER);
            (regs.rip, regs.rsp, regs.rsi) = (address, STACK_TOP, ZERO_PAGE);
        }
    }
    vcpu.set_sregs(&sregs)
        .and_then(|()| vcpu.set_regs(&regs))
        .map_err(cannot("set the vCPU's registers"))
}

fn write_identity_map(memory: &GuestMemoryMmap) -> Result<(), Error> {
    let table = |index: u64| PAGE_TABLES + index * PAGE_SIZE as u64;
    let entry = |address: u64| address | pte::PRESENT | pte::WRITABLE;
    let directories: Vec<_> = (0..LOW_RAM_LIMIT / GIB).map(|gib| entry(table(2 + gib))).collect();
    let addresses = (0..LOW_RAM_LIMIT).step_by(LARGE_PAGE as usize);
    let pages: Vec<_> = addresses.map(|address| entry(address) | pte::LARGE).collect();
    memory.write_obj(entry(table(1)), GuestAddress(table(0)))?;
    memory.write_slice(directories.as_bytes(), GuestAddress(table(1)))?;
    Ok(memory.write_slice(pages.as_bytes(), GuestAddress(table(2)))?)
}

/// What loading `selector` would put in a segment register (AMD APM volume 2, section 4.8).
fn segment(selector: u16) -> kvm_segment {
    let descriptor = DESCRIPTORS[usize::from(selector >> 3)];
    let bit = |position: u8| (descriptor >> position & 1) as u8;
    kvm_segment {
        selector,
        limit: u32::MAX,
        type_: (descriptor >> 40 & 0xf) as u8,
        s: bit(44),
        present: bit(47),
        l: bit(53),
        db: bit(54),
        g: bit(55),
        ..Default::default()
    }
}
