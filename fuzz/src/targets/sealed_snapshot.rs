//! The frames of a sealed snapshot, under its valid key. If a monitor takes it in, a call's receipt
//! must name it, and the monitor must be able to seal it again.

use hushfire_protocol::mailbox::Operation;
use hushfire_protocol::maintenance::Turn;
use hushfire_protocol::trust::grant::{Application, Grant, Purpose};
use hushfire_protocol::trust::{FrameKey, Payload, Snapshot};

use crate::support::parties::{PARTIES, broker_key};
use crate::support::vm::{self, Vm};
use crate::support::{join, parts, rng};

const ID: [u8; 32] = [5; 32];

fn heading_and_key(id: [u8; 32]) -> (Vec<u8>, FrameKey) {
    let (deployment, claim) = (&PARTIES.deployment, PARTIES.claim.clone());
    let application = Application::new(deployment, claim, Purpose::Open(id), &mut rng(0));
    let answer = vm::grant(&application.to_bytes());
    let grant = PARTIES.gate.open_grant(&application, broker_key().id(), answer);
    let Ok(Grant::Open(secret, _)) = grant else { panic!("the broker gives no key") };
    Snapshot::begin(deployment, Grant::Seal(id, secret)).unwrap()
}

fn export(vm: &mut Vm) -> Vec<Vec<u8>> {
    let mut sent = Vec::new();
    let turns = &mut |turn, data: &[u8]| {
        sent.extend((turn == Turn::Send).then(|| data.to_vec()));
        Vec::new()
    };
    vm.maintain(b"snapshot\0export", turns).map_err(String::from_utf8).unwrap();
    sent
}

/// One function has been loaded in it, and the other is still code.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut vm = Vm::with_functions();
    vm.ask(Operation::Call, &PARTIES.call("first", Payload::json(b"1")).0).unwrap();
    let mut frames = export(&mut vm);
    let mut key = heading_and_key(Snapshot::parse(&frames.remove(0)).unwrap().id).1;
    frames.iter_mut().for_each(|frame| key.open(frame).unwrap());
    vec![join(&frames)]
}

pub fn run(input: &[u8]) -> bool {
    let ((heading, mut key), mut vm) = (heading_and_key(ID), Vm::boot());
    let frames = parts(input).map(Vec::from).map(|mut frame| {
        key.seal(&mut frame);
        frame
    });
    let mut stream = [heading].into_iter().chain(frames);
    let turns = &mut |turn, _: &[u8]| match turn {
        Turn::Receive => stream.next().unwrap_or_default(),
        _ => Vec::new(),
    };
    if vm.maintain(b"snapshot\0import", turns).is_err() {
        return false;
    }
    let (call, pending) = PARTIES.call("both", Payload::json(b"1"));
    let Ok(reply) = vm.ask(Operation::Call, &call) else { return false };
    let reply = pending.open(reply, &PARTIES.monitor).unwrap();
    assert_eq!(reply.receipt().origin.and_then(|it| it.snapshot), Some(ID));
    !export(&mut vm).is_empty()
}
