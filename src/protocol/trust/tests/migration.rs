//! The handshake between two monitors, and sessions on their way.

use super::sessions::opened;
use super::*;

fn greet(gate: &Gate, side: Side) -> (Vec<u8>, Meeting) {
    Meeting::start(gate, gate.claim(256, 1), side, &mut rng())
}

#[test]
fn only_the_two_that_greeted_each_other_share_keys() {
    let [source, destination] = [(); 2].map(|()| boot(Realm::Real).0);
    let (hello, meeting) = greet(&source, Side::Source);
    let (answer, other) = greet(&destination, Side::Destination);
    let mut frame = INPUT.to_vec();
    let mut link = meeting.finish(&answer).unwrap();
    link.sending.seal(&mut frame);
    assert!(link.receiving.open(&mut frame.clone()).is_err(), "it is reflected");

    // The host replays all that it has seen to the same destination.
    let mut again = greet(&destination, Side::Destination).1.finish(&hello).unwrap();
    assert!(again.receiving.open(&mut frame.clone()).is_err());
    let mut link = other.finish(&hello).unwrap();
    let mut repeated = frame.clone();
    assert_eq!(link.receiving.open(&mut frame).map(|()| frame), Ok(INPUT.into()));
    assert!(link.receiving.open(&mut repeated).is_err());
    for changed in damaged(&hello).step_by(13) {
        assert!(greet(&destination, Side::Destination).1.finish(&changed).is_err());
    }
}

#[test]
fn a_session_is_served_by_one_gate_at_a_time() {
    let (source, first_monitor, session) = opened();
    let (destination, second_monitor) = boot(Realm::Real);
    let held = &source.deployments()[0];
    let cleared = [*held.signed.hash()];
    destination.hold(destination.unpack(held.parcel()).unwrap()).unwrap();
    let (call, pending) = session.seal(&REQUEST, &mut rng()).unwrap();

    let (_, leaving) = source.freeze().seal(&mut rng()).unwrap();
    assert_eq!(echo(&source, &call, Status::Succeeded), Err(TrustError::UnknownSession));
    drop(leaving);
    let reply = echo(&source, &call, Status::Succeeded).unwrap();
    let session = pending.open(reply, &first_monitor).unwrap().1.unwrap();

    let (sealed, leaving) = source.freeze().seal(&mut rng()).unwrap();
    let (Record::LastKey(key), states) = leaving.erase() else { panic!("it is another record") };
    let welcome = |cleared: &[Digest], state| {
        destination.welcome(sealed.clone(), key.clone(), cleared, |_, _| state)
    };
    assert!(welcome(&[], Some(1)).is_err(), "no broker was asked");
    assert!(welcome(&cleared, None).is_err(), "its receipts would name no origin");
    welcome(&cleared, states.first().copied()).unwrap();

    let replayed = echo(&destination, &call, Status::Succeeded);
    assert_eq!(replayed, Err(TrustError::OutOfTurn { expected: 1, found: 0 }));
    let (call, pending) = session.seal(&REQUEST, &mut rng()).unwrap();
    assert_eq!(echo(&source, &call, Status::Succeeded), Err(TrustError::UnknownSession));
    pending.open(echo(&destination, &call, Status::Succeeded).unwrap(), &second_monitor).unwrap();
}

#[test]
fn a_receipt_with_every_field_fits_its_limit() {
    let (gate, monitor, session) = opened();
    let request = Request { unix_nanos: u64::MAX, ..REQUEST };
    let (mut message, pending) = session.seal(&request, &mut rng()).unwrap();
    let (call, mut draft) = (gate.open_call(&mut message).unwrap().0, draft(b"", b""));
    draft.origin =
        Some(Origin { broker: [1; 32], snapshot: Some([2; 32]), migrated_from: Some([3; 32]) });
    let sealed = gate.seal_reply(call.ticket, (Status::Succeeded, draft), None, &mut rng());
    // The count of earlier calls can take nine bytes more.
    let reply = pending.open(sealed, &monitor).unwrap().0;
    assert!(reply.signed_receipt().len() + 9 <= <Receipt as signed::Signable>::MAX_SIZE);
}
