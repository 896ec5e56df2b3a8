//! Two random numbers in the BIOS area: the guest's generation ID, and its last snapshot's stamp.
//!
//! The first is Microsoft's Virtual Machine Generation ID. A guest that is told of a new one
//! reseeds its random generator, so copies of one snapshot do not share their secrets.

use acpi_tables::Aml;
use acpi_tables::aml::{Device, Interrupt, Method, Name, Notify, Package, Path, ResourceTemplate};
use hushfire_virtio::random;
use vm_memory::{Bytes, GuestAddress};

use super::layout::{GENERATION_ID, SNAPSHOT_STAMP};
use super::{Error, cannot, dirty_pages};
use crate::board::Hardware;

/// A PC's second serial port would have it.
const IRQ: u32 = 3;
const GENERATION_CHANGED: u8 = 0x80;

/// The ID's device, and the Generic Event Device that turns [`IRQ`] into a notice for it.
pub fn acpi_devices() -> Vec<u8> {
    let mut devices = Vec::new();
    let address = Package::new(vec![&GENERATION_ID, &0u8]);
    let names: [(&str, &dyn Aml); 4] = [
        // Guests know this ID, though ACPI wants one to end in hex digits.
        ("_HID", &"VMGENCTR"),
        ("_CID", &"VM_Gen_Counter"),
        ("_DDN", &"VM_Gen_Counter"),
        ("ADDR", &address),
    ];
    let names = names.map(|(name, value)| Name::new(name.into(), value));
    Device::new("VGEN".into(), names.iter().map(|name| name as _).collect())
        .to_aml_bytes(&mut devices);

    let kind = Name::new("_HID".into(), &"ACPI0013");
    let interrupt = Interrupt::new(true, true, false, false, IRQ);
    let resources = Name::new("_CRS".into(), &ResourceTemplate::new(vec![&interrupt]));
    let target = Path::new("\\_SB_.VGEN");
    let notify = Notify::new(&target, &GENERATION_CHANGED);
    let on_event = Method::new("_EVT".into(), 1, true, vec![&notify]);
    Device::new("GED_".into(), vec![&kind, &resources, &on_event]).to_aml_bytes(&mut devices);
    devices
}

pub fn renew_generation(hardware: &Hardware) -> Result<(), Error> {
    renew(hardware, GENERATION_ID).map(drop)
}

/// Gives a restored guest a new ID, and the interrupt that says so.
pub fn announce_generation(hardware: &Hardware) -> Result<(), Error> {
    renew_generation(hardware)?;
    let pulse = [true, false].into_iter().try_for_each(|up| hardware.vm.set_irq_line(IRQ, up));
    pulse.map_err(cannot("interrupt the guest"))
}

pub fn renew_stamp(hardware: &Hardware) -> Result<[u8; 16], Error> {
    renew(hardware, SNAPSHOT_STAMP)
}

pub fn stamp(hardware: &Hardware) -> Result<[u8; 16], Error> {
    Ok(hardware.memory.read_obj(GuestAddress(SNAPSHOT_STAMP))?)
}

fn renew(hardware: &Hardware, address: u64) -> Result<[u8; 16], Error> {
    let number: [u8; 16] = random::bytes().map_err(cannot("get random bytes"))?;
    hardware.memory.write_obj(number, GuestAddress(address))?;
    dirty_pages::mark(hardware, address..address + number.len() as u64);
    Ok(number)
}
