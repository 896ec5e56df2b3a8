//! The processors and interrupt lines, for a kernel without ACPI (MultiProcessor Specification
//! 1.4, chapter 4).

use super::layout::MP_TABLE;
use crate::board::{IO_APIC, LOCAL_APIC, VIRTIO_IRQS};

const REVISION: u8 = 4;
const POINTER_SIZE: u32 = 16;
const HEADER_SIZE: usize = 44;

const PROCESSOR: u8 = 0;
const BUS: u8 = 1;
const IO_APIC_ENTRY: u8 = 2;
const IO_INTERRUPT: u8 = 3;
const LOCAL_INTERRUPT: u8 = 4;

const ENABLED: u8 = 1;
const BOOTS: u8 = 2;
/// The versions that KVM's controllers report.
const LOCAL_APIC_VERSION: u8 = 0x14;
const IO_APIC_VERSION: u8 = 0x11;

const VECTORED: u8 = 0;
const NMI: u8 = 1;
const FROM_PIC: u8 = 3;
const EVERY_PROCESSOR: u8 = 0xff;

/// The floating pointer and the table, as they lie in memory from [`MP_TABLE`].
pub fn table(vcpu_count: u8) -> Vec<u8> {
    let entries = entries(vcpu_count);
    let (count, entries) = (entries.len() as u16, entries.concat());
    let len = (HEADER_SIZE + entries.len()) as u16;
    let mut table = [
        &b"PCMP"[..],
        &len.to_le_bytes(),
        &[REVISION, 0],
        b"HUSHFIREMICROVM     ",
        // No table of the maker's own.
        &[0; 6],
        &count.to_le_bytes(),
        &LOCAL_APIC.to_le_bytes(),
        // No extended entries.
        &[0; 4],
        &entries,
    ]
    .concat();
    table[7] = checksum(&table);

    let address = MP_TABLE as u32 + POINTER_SIZE;
    let mut pointer = [&b"_MP_"[..], &address.to_le_bytes(), &[1, REVISION], &[0; 6]].concat();
    pointer[10] = checksum(&pointer);
    [pointer, table].concat()
}

fn entries(vcpu_count: u8) -> Vec<Vec<u8>> {
    let io_apic_id = vcpu_count;
    let processor = |id| {
        let flags = if id == 0 { ENABLED | BOOTS } else { ENABLED };
        // The rest repeats CPUID, which a kernel asks for itself.
        [&[PROCESSOR, id, LOCAL_APIC_VERSION, flags][..], &[0; 16]].concat()
    };
    // Bus 0's line `irq`, with that bus's polarity and trigger, leads to `pin` of `apic`.
    let wire = |entry, kind, irq, apic, pin| vec![entry, kind, 0, 0, 0, irq, apic, pin];

    let mut entries: Vec<_> = (0..vcpu_count).map(processor).collect();
    entries.push([&[BUS, 0][..], b"ISA   "].concat());
    entries.push(
        [[IO_APIC_ENTRY, io_apic_id, IO_APIC_VERSION, ENABLED], IO_APIC.to_le_bytes()].concat(),
    );
    let irqs = 0..VIRTIO_IRQS.end as u8;
    entries.extend(irqs.map(|irq| wire(IO_INTERRUPT, VECTORED, irq, io_apic_id, irq)));
    entries.push(wire(LOCAL_INTERRUPT, FROM_PIC, 0, 0, 0));
    entries.push(wire(LOCAL_INTERRUPT, NMI, 0, EVERY_PROCESSOR, 1));
    entries
}

/// The byte that makes the sum of `bytes` zero.
fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, &byte| sum.wrapping_sub(byte))
}
