//! A host that injects interrupts and exceptions. It may stop a call or the VM, and nothing more.

use std::path::Path;

use hushfire_client::Status;
use hushfire_protocol::layout::STAGING;
use hushfire_protocol::stop::Stop;
use hushfire_sev::{Exit, Rule, RunError, Vcpu};
use kvm_bindings::{KVM_GUESTDBG_ENABLE, KVM_GUESTDBG_SINGLESTEP, kvm_guest_debug};

use crate::boot::flip_bit;
use crate::common::text;
use crate::host::{Host, Moment, launch, spec};
use crate::isolation::MACHINE_CODE;

/// KVM injects no NMI as an exception, and treats #BP and #OF as instructions to step over.
const ONLY_AS_INTERRUPTS: [u8; 3] = [2, 3, 4];
const UNDEFINED_OPCODE: u8 = 6;
const PAGE_FAULT: u8 = 14;
/// Present, write, user: what a store to a read-only page reports.
const ERROR_CODE: u32 = 7;

#[derive(Clone, Copy, Debug)]
enum Event {
    Interrupt(u8),
    Exception(u8, Option<u32>),
}

/// Every vector, and every exception with and without an error code. AMD-V refuses exception 31.
fn every_event() -> impl Iterator<Item = Event> {
    let exceptions = (0..31).filter(|vector| !ONLY_AS_INTERRUPTS.contains(vector));
    let exceptions =
        exceptions.flat_map(|it| [None, Some(ERROR_CODE)].map(|code| Event::Exception(it, code)));
    (0..=u8::MAX).map(Event::Interrupt).chain(exceptions)
}

fn inject(vcpu: &Vcpu, event: Event) {
    let mut events = vcpu.fd().get_vcpu_events().unwrap();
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

/// Runs this many instructions. False if the VM ends or calls the host first.
fn advance(vcpu: &mut Vcpu, instructions: usize) -> bool {
    let debug = |vcpu: &Vcpu, control| {
        vcpu.fd().set_guest_debug(&kvm_guest_debug { control, ..Default::default() }).unwrap();
    };
    let arrived = (0..instructions).all(|_| {
        debug(vcpu, KVM_GUESTDBG_ENABLE | KVM_GUESTDBG_SINGLESTEP);
        matches!(vcpu.run(), Ok(Exit::Debug))
    });
    debug(vcpu, 0);
    arrived
}

fn ring(vcpu: &Vcpu) -> u16 {
    vcpu.fd().get_sregs().unwrap().cs.selector & 3
}

/// Software KVM does not deliver events as a processor does.
fn skipped() -> bool {
    let standard =
        ["kvm_amd", "kvm_intel"].iter().any(|it| Path::new("/sys/module").join(it).exists());
    if !standard {
        crate::common::skip("events are injected only in the lab or on real KVM");
    }
    !standard
}

#[test]
fn any_event_in_a_function_aborts_the_call() {
    if skipped() {
        return;
    }
    let mut deployed = Host::deploy(&format!("{MACHINE_CODE}def handler(code): return run(code)"));
    // xor eax, eax; mov al, [rax]. It leaves CR2 pointing at a page that is not mapped.
    assert_eq!(deployed.call(r#""31c0 8a00""#).status(), Status::Crashed);
    for event in every_event() {
        deployed.node.hook(move |vcpu, moment| {
            if let Moment::InFunction = moment {
                assert_eq!(ring(vcpu), 3);
                inject(vcpu, event);
            }
        });
        deployed.node.stop_in_function();
        let reply = deployed.call(r#""31c0""#);
        assert_eq!(reply.status(), Status::Aborted, "{event:?}: {}", text(reply.output()));
    }
    assert_eq!(deployed.result(r#""31c0""#), "0");
}

#[test]
fn any_event_in_the_nucleus_or_the_monitor_ends_the_vm() {
    if skipped() {
        return;
    }
    for (number, event) in every_event().enumerate() {
        // Only #UD has an entry of its own, so the others take turns in the two rings.
        let is_undefined = matches!(
            event,
            Event::Interrupt(UNDEFINED_OPCODE) | Event::Exception(UNDEFINED_OPCODE, _)
        );
        let rings = [0, 3].into_iter().enumerate();
        for (_, wanted) in rings.filter(|(turn, _)| is_undefined || number / 2 % 2 == *turn) {
            let (_vm, mut vcpu) = launch(&spec());
            vcpu.run().unwrap();
            while ring(&vcpu) != wanted {
                assert!(advance(&mut vcpu, 1));
            }
            inject(&vcpu, event);
            match vcpu.run() {
                Err(RunError::Terminated(end)) if end.stop == Some(Stop::Trap) => {}
                other => panic!("{event:?} in ring {wanted}: {other:?}"),
            }
        }
    }
}

#[test]
fn no_event_makes_the_verifier_start_a_changed_kernel() {
    if skipped() {
        return;
    }
    let some = [
        Event::Exception(UNDEFINED_OPCODE, None),
        Event::Exception(UNDEFINED_OPCODE, Some(ERROR_CODE)),
        Event::Exception(PAGE_FAULT, Some(ERROR_CODE)),
    ];
    // Some events at each of its first instructions, and every event once it is in ring 3.
    const INTO_RING_3: usize = 48;
    let early = (0..INTO_RING_3).flat_map(|steps| some.map(|event| (steps, event)));
    for (steps, event) in early.chain(every_event().map(|event| (INTO_RING_3, event))) {
        let (_vm, mut vcpu) = launch(&spec());
        flip_bit(&vcpu, STAGING);
        assert!(advance(&mut vcpu, steps));
        assert!(steps < INTO_RING_3 || ring(&vcpu) == 3);
        inject(&vcpu, event);
        match vcpu.run() {
            Err(RunError::Terminated(end)) if end.stop == Some(Stop::Trap) => {}
            // Ring 0 has no stack yet, or runs off it into the page that is never validated.
            Err(RunError::Shutdown | RunError::Rule(Rule::TouchedUnvalidated { .. })) => {}
            other => panic!("{event:?} after {steps} instructions: {other:?}"),
        }
    }
}
