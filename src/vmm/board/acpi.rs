//! The ACPI tables that list the processors and devices (ACPI 6.5, chapters 5 and 6).

use acpi_tables::Aml;
use acpi_tables::aml::{self, Device, EISAName, IO, Interrupt, Memory32Fixed, Name};
use acpi_tables::fadt::{FADTBuilder, Flags};
use acpi_tables::madt::{
    EnabledStatus, IoApic, LocalInterruptController, MADT, ProcessorLocalApic,
};
use acpi_tables::rsdp::Rsdp;
use acpi_tables::sdt::Sdt;
use acpi_tables::xsdt::XSDT;

use super::{IO_APIC, LOCAL_APIC, VirtioSlot};
use crate::devices::{MmioBus, i8042, serial};

const OEM: [u8; 6] = *b"HUSHFR";
const OEM_TABLE: [u8; 8] = *b"MICROVM ";
const OEM_REVISION: u32 = 1;
const HEADER_SIZE: u32 = 36;
/// The revision from which AML's integers have 64 bits.
const DSDT_REVISION: u8 = 2;
const TABLE_ALIGNMENT: usize = 16;

const HAS_I8042: u16 = 1 << 1;
const NO_VGA: u16 = 1 << 2;
const NO_CMOS_CLOCK: u16 = 1 << 5;

/// All the tables, as they lie in memory from the RSDP, which is at `start`.
///
/// `others` is the AML of any further devices on the system bus.
pub fn tables(start: u64, vcpu_count: u8, virtio: &[VirtioSlot], others: &[u8]) -> Vec<u8> {
    let mut tables = vec![0; Rsdp::len()];
    let mut place = |table: &dyn Aml| {
        tables.resize(tables.len().next_multiple_of(TABLE_ALIGNMENT), 0);
        let address = start + tables.len() as u64;
        table.to_aml_bytes(&mut tables);
        address
    };
    let dsdt = place(&dsdt(virtio, others));
    let mut xsdt = XSDT::new(OEM, OEM_TABLE, OEM_REVISION);
    xsdt.add_entry(place(&fadt(dsdt)));
    xsdt.add_entry(place(&madt(vcpu_count)));
    let rsdp = Rsdp::new(OEM, place(&xsdt));
    tables[..Rsdp::len()].copy_from_slice(&encode(&rsdp));
    tables
}

/// A machine with none of ACPI's fixed hardware, which a kernel then does not probe.
fn fadt(dsdt: u64) -> impl Aml {
    let mut fadt =
        FADTBuilder::new(OEM, OEM_TABLE, OEM_REVISION).dsdt_64(dsdt).flag(Flags::HwReducedAcpi);
    fadt.iapc_boot_arch = (HAS_I8042 | NO_VGA | NO_CMOS_CLOCK).into();
    fadt.finalize()
}

fn madt(vcpu_count: u8) -> MADT {
    let local_apic = LocalInterruptController::Address(LOCAL_APIC);
    let mut madt = MADT::new(OEM, OEM_TABLE, OEM_REVISION, local_apic);
    madt.add_structure(IoApic::new(0, IO_APIC, 0));
    for id in 0..vcpu_count {
        madt.add_structure(ProcessorLocalApic::new(id, id, EnabledStatus::Enabled));
    }
    madt
}

fn dsdt(virtio: &[VirtioSlot], others: &[u8]) -> Sdt {
    let ports = |first, last| IO::new(first, first, 1, (last - first + 1) as u8);
    let port = |port| ports(port, port);
    let com1 = ports(serial::FIRST_PORT, serial::LAST_PORT);
    let (data, command) = (port(i8042::DATA_PORT), port(i8042::COMMAND_PORT));

    let mut devices = device("COM1", &EISAName::new("PNP0501"), 0, &[&com1], serial::IRQ);
    devices.extend(device("PS2K", &EISAName::new("PNP0303"), 0, &[&data, &command], i8042::IRQ));
    for (index, slot) in (0..).zip(virtio) {
        let registers = Memory32Fixed::new(true, slot.address, MmioBus::DEVICE_SIZE);
        devices.extend(device(
            &format!("V{index:03}"),
            &"LNRO0005",
            index,
            &[&registers],
            slot.irq,
        ));
    }
    devices.extend(others);
    let mut dsdt = Sdt::new(*b"DSDT", HEADER_SIZE, DSDT_REVISION, OEM, OEM_TABLE, OEM_REVISION);
    dsdt.append_slice(&aml::Scope::raw("\\_SB_".into(), devices));
    dsdt
}

/// A device with an edge-triggered interrupt of its own. `index` tells it from others of its kind.
fn device(name: &str, kind: &dyn Aml, index: u8, registers: &[&dyn Aml], irq: u32) -> Vec<u8> {
    let interrupt = Interrupt::new(true, true, false, false, irq);
    let resources = aml::ResourceTemplate::new([registers, &[&interrupt]].concat());
    let kind = Name::new("_HID".into(), kind);
    let index = Name::new("_UID".into(), &index);
    let resources = Name::new("_CRS".into(), &resources);
    encode(&Device::new(name.into(), vec![&kind, &index, &resources]))
}

fn encode(object: &dyn Aml) -> Vec<u8> {
    let mut bytes = Vec::new();
    object.to_aml_bytes(&mut bytes);
    bytes
}
