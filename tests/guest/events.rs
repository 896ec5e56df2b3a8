//! Injecting interrupts and exceptions, which takes a KVM that delivers them as a processor does.

use std::path::Path;

use hushfire_sev::Vcpu;
use kvm_bindings::{KVM_GUESTDBG_ENABLE, KVM_GUESTDBG_SINGLESTEP, kvm_guest_debug};

/// KVM injects no NMI as an exception, and treats #BP and #OF as instructions to step over.
const ONLY_AS_INTERRUPTS: [u8; 3] = [2, 3, 4];
pub const UNDEFINED_OPCODE: u8 = 6;
/// Present, write, user: what a store to a read-only page reports.
pub const ERROR_CODE: u32 = 7;

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Interrupt(u8),
    Exception(u8, Option<u32>),
}

/// Every vector, and every exception with and without an error code. AMD-V refuses exception 31.
pub fn every_event() -> impl Iterator<Item = Event> {
    let exceptions = (0..31).filter(|vector| !ONLY_AS_INTERRUPTS.contains(vector));
    let exceptions =
        exceptions.flat_map(|it| [None, Some(ERROR_CODE)].map(|code| Event::Exception(it, code)));
    (0..=u8::MAX).map(Event::Interrupt).chain(exceptions)
}

/// It takes the place of any event that was on its way.
pub fn inject(vcpu: &Vcpu, event: Event) {
    let mut events = vcpu.fd().get_vcpu_events().unwrap();
    (events.interrupt, events.exception) = Default::default();
    match event {
        Event::Interrupt(vector) => (events.interrupt.injected, events.interrupt.nr) = (1, vector),
        Event::Exception(vector, code) => {
            (events.exception.injected, events.exception.nr) = (1, vector);
            events.exception.has_error_code = code.is_some().into();
            events.exception.error_code = code.unwrap_or(0);
        }
    }
    vcpu.fd().set_vcpu_events(&events).unwrap();
}

/// Chooses whether the next entry ends after one instruction.
pub fn single_step(vcpu: &Vcpu, is_on: bool) {
    let control = if is_on { KVM_GUESTDBG_ENABLE | KVM_GUESTDBG_SINGLESTEP } else { 0 };
    vcpu.fd().set_guest_debug(&kvm_guest_debug { control, ..Default::default() }).unwrap();
}

pub fn ring(vcpu: &Vcpu) -> u16 {
    vcpu.fd().get_sregs().unwrap().cs.selector & 3
}

/// Software KVM delivers events in its own way.
pub fn can_inject() -> bool {
    ["kvm_amd", "kvm_intel"].iter().any(|it| Path::new("/sys/module").join(it).exists())
}

/// Whether they cannot be injected, which it then says.
pub fn skipped() -> bool {
    if !can_inject() {
        hushfire_host::testing::skip("events are injected only in the lab or on real KVM");
    }
    !can_inject()
}
