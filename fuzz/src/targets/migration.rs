//! The frames of a migration, from a source that has passed the handshake. If a monitor takes them
//! in, a call's receipt must name that source.

use std::sync::LazyLock;

use hushfire_protocol::mailbox::Operation;
use hushfire_protocol::maintenance::Turn;
use hushfire_protocol::trust::{Handshake, Link, Meeting, Payload, Record, Request, Side};

use crate::support::parties::PARTIES;
use crate::support::vm::Vm;
use crate::support::{join, parts, rng, tagged};

/// The frames of a monitor with one session, and that session's next call.
static GENUINE: LazyLock<(Vec<u8>, Vec<u8>)> = LazyLock::new(|| {
    let (mut vm, monitor) = (Vm::with_functions(), &PARTIES.monitor);
    let request = Request { input: Payload::json(b"1"), unix_nanos: 2 };
    let started = Handshake::start(&PARTIES.deployment, "first", monitor, &mut rng(0));
    let (hello, handshake) = started.unwrap();
    let session = handshake.finish(&vm.ask(Operation::OpenSession, &hello).unwrap(), monitor);
    let (call, pending) = session.unwrap().seal(&request, &mut rng(0)).unwrap();
    let session = pending.open(vm.ask(Operation::Call, &call).unwrap(), monitor).unwrap().1;

    let (record, mut frames) = (Record::Barrier.to_bytes(), Vec::new());
    let barrier = tagged(&(record.len() as u32).to_le_bytes(), &record);
    let has_left = meet(&mut vm, Side::Destination, |link, turn, data| {
        let mut frame = if turn == Turn::Send { data.to_vec() } else { barrier.clone() };
        match turn {
            Turn::Send => link.receiving.open(&mut frame).map(|()| frames.push(frame)).unwrap(),
            Turn::Receive => return sealed(link, frame),
            _ => {}
        }
        Vec::new()
    });
    assert!(has_left);
    (join(&frames), session.unwrap().seal(&request, &mut rng(0)).unwrap().0)
});

fn sealed(link: &mut Link, mut frame: Vec<u8>) -> Vec<u8> {
    link.sending.seal(&mut frame);
    frame
}

/// Plays `side` to `vm`, with `turns` after the handshake. Says whether the migration succeeded.
fn meet(vm: &mut Vm, side: Side, mut turns: impl FnMut(&mut Link, Turn, &[u8]) -> Vec<u8>) -> bool {
    let (ours, meeting) = Meeting::start(&PARTIES.gate, PARTIES.claim.clone(), side, &mut rng(0));
    let (mut ours, mut meeting, mut link) = (Some(ours), Some(meeting), None);
    let request = if side == Side::Source { b"migration\0import" } else { b"migration\0export" };
    let outcome = vm.maintain(request, &mut |turn, data| match &mut link {
        Some(link) => ours.take().unwrap_or_else(|| turns(link, turn, data)),
        None => {
            link = meeting.take().map(|it| it.finish(data).unwrap());
            Vec::new()
        }
    });
    outcome.is_ok()
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![GENUINE.0.clone()]
}

pub fn run(input: &[u8]) -> bool {
    let (mut vm, mut frames) = (Vm::boot(), parts(input));
    let has_arrived = meet(&mut vm, Side::Source, |link, turn, _| match turn {
        Turn::Receive => frames.next().map(|it| sealed(link, it.into())).unwrap_or_default(),
        _ => Vec::new(),
    });
    if !has_arrived {
        return false;
    }
    let (call, pending) = PARTIES.call("first", Payload::json(b"1"));
    if let Ok(reply) = vm.ask(Operation::Call, &call) {
        let origin = pending.open(reply, &PARTIES.monitor).unwrap().receipt().origin.unwrap();
        assert_eq!(origin.migrated_from, Some(PARTIES.claim.evidence.report_hash()));
    }
    vm.ask(Operation::Call, &GENUINE.1).is_ok()
}
