//! The state in which an ordinary VM's vCPU meets its kernel.

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::{GIB, LARGE_PAGE, pte};
use kvm_bindings::{KVM_MAX_CPUID_ENTRIES, kvm_dtable, kvm_regs, kvm_segment};
use kvm_ioctls::{Kvm, VcpuFd};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};
use zerocopy::IntoBytes;

use super::linux::ZERO_PAGE;
use super::{Error, cannot};

const GDT: u64 = 0x500;
const STACK_TOP: u64 = 0x8ff0;
/// A PML4, a PDPT, then a directory for each mapped GiB.
const PAGE_TABLES: u64 = 0x9000;
/// The identity map covers all RAM that can hold a kernel or an initrd.
const MAPPED_GIBS: u64 = 3;

/// Flat 64-bit code and data, at the selectors that the boot protocol names.
const DESCRIPTORS: [u64; 4] = [0, 0, 0x00af_9b00_0000_ffff, 0x00cf_9300_0000_ffff];
const CODE_SELECTOR: u16 = 0x10;
const DATA_SELECTOR: u16 = 0x18;

/// PE, ET, PG.
const CR0: u64 = 0x8000_0011;
/// PAE.
const CR4: u64 = 0x20;
/// LME, LMA.
const EFER: u64 = 0x500;
/// Only the bit that is always set.
const RFLAGS: u64 = 2;

/// Sets CPUID to what KVM supports, on a machine with one processor.
pub fn identify(kvm: &Kvm, vcpu: &VcpuFd) -> Result<(), Error> {
    const HYPERVISOR_PRESENT: u32 = 1 << 31;

    let mut cpuid = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).map_err(cannot("read CPUID"))?;
    // KVM reports the APIC ID and the topology of whichever host processor answered.
    for leaf in cpuid.as_mut_slice() {
        match leaf.function {
            1 => {
                leaf.ebx = leaf.ebx & 0xffff | 1 << 16;
                leaf.ecx |= HYPERVISOR_PRESENT;
            }
            0xb | 0x1f => leaf.edx = 0,
            0x8000_0008 => leaf.ecx = 0,
            _ => {}
        }
    }
    vcpu.set_cpuid2(&cpuid).map_err(cannot("set CPUID"))
}

/// Puts the vCPU at `entry` in 64-bit mode, on an identity map, with the zero page in RSI.
pub fn enter_long_mode(vcpu: &VcpuFd, memory: &GuestMemoryMmap, entry: u64) -> Result<(), Error> {
    memory.write_slice(DESCRIPTORS.as_bytes(), GuestAddress(GDT))?;
    write_identity_map(memory)?;

    let mut sregs = vcpu.get_sregs().map_err(cannot("read the vCPU's registers"))?;
    let data = segment(DATA_SELECTOR);
    sregs.cs = segment(CODE_SELECTOR);
    (sregs.ds, sregs.es, sregs.fs, sregs.gs, sregs.ss) = (data, data, data, data, data);
    sregs.gdt =
        kvm_dtable { base: GDT, limit: size_of_val(&DESCRIPTORS) as u16 - 1, padding: [0; 3] };
    sregs.idt = kvm_dtable::default();
    (sregs.cr0, sregs.cr3, sregs.cr4, sregs.efer) = (CR0, PAGE_TABLES, CR4, EFER);
    let regs = kvm_regs {
        rip: entry,
        rsp: STACK_TOP,
        rsi: ZERO_PAGE,
        rflags: RFLAGS,
        ..Default::default()
    };
    vcpu.set_sregs(&sregs)
        .and_then(|()| vcpu.set_regs(&regs))
        .map_err(cannot("set the vCPU's registers"))
}

fn write_identity_map(memory: &GuestMemoryMmap) -> Result<(), Error> {
    let table = |index: u64| PAGE_TABLES + index * PAGE_SIZE as u64;
    let entry = |address: u64| address | pte::PRESENT | pte::WRITABLE;
    let directories: Vec<_> = (0..MAPPED_GIBS).map(|gib| entry(table(2 + gib))).collect();
    let addresses = (0..MAPPED_GIBS * GIB).step_by(LARGE_PAGE as usize);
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
