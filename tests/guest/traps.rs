//! A host that injects interrupts and exceptions. It may stop a call or the VM, and nothing more.

use hushfire_client::Status;
use hushfire_protocol::layout::STAGING;
use hushfire_protocol::stop::Stop;
use hushfire_sev::{Exit, Rule, RunError, Vcpu};

use crate::boot::flip_bit;
use crate::common::text;
use crate::events::{
    ERROR_CODE, Event, UNDEFINED_OPCODE, every_event, inject, ring, single_step, skipped,
};
use crate::host::{Host, Moment, launch, spec};
use crate::isolation::MACHINE_CODE;

const PAGE_FAULT: u8 = 14;

/// Runs this many instructions. False if the VM ends or calls the host first.
fn advance(vcpu: &mut Vcpu, instructions: usize) -> bool {
    let arrived = (0..instructions).all(|_| {
        single_step(vcpu, true);
        matches!(vcpu.run(), Ok(Exit::Debug))
    });
    single_step(vcpu, false);
    arrived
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
