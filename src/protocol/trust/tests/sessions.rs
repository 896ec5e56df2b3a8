//! Handshakes and numbered calls.

use super::*;

fn start(provider: &Provider, monitor: &Monitor) -> (Vec<u8>, Handshake) {
    Handshake::start(&provider.deployment, "echo", monitor, &mut rng()).unwrap()
}

fn opened() -> (Gate, Monitor, Session) {
    let (mut gate, monitor, provider) = deployed();
    let (hello, handshake) = start(&provider, &monitor);
    let welcome = gate.open_session(&hello, &mut rng()).unwrap();
    let session = handshake.finish(&welcome, &monitor).unwrap();
    (gate, monitor, session)
}

#[test]
fn each_receipt_chains_over_the_one_before() {
    let (mut gate, monitor, mut session) = opened();
    let mut last: Option<Receipt> = None;
    for status in [Status::Succeeded, Status::Failed, Status::Succeeded] {
        let (message, pending) = session.seal(&REQUEST, &mut rng()).unwrap();
        assert!(!contains(&message, REQUEST.input));
        let sealed = echo(&mut gate, &message, status).unwrap();
        let (reply, next) = pending.open(sealed, &monitor).unwrap();
        assert_eq!(reply.output(), REQUEST.input);
        let history = reply.receipt().subject.history.unwrap();
        if let Some(last) = last {
            assert_eq!(history, wire::hash("session history", &last, &[]));
        }
        (last, session) = (Some(*reply.receipt()), next.unwrap());
    }
}

#[test]
fn a_call_runs_at_most_once() {
    let (mut gate, _, session) = opened();
    let (message, _) = session.seal(&REQUEST, &mut rng()).unwrap();
    echo(&mut gate, &message, Status::Succeeded).unwrap();
    let replayed = echo(&mut gate, &message, Status::Succeeded);
    assert_eq!(replayed, Err(TrustError::OutOfTurn { expected: 1, found: 0 }));
}

#[test]
fn a_call_that_was_never_answered_does_not_run_again() {
    let (mut gate, _, session) = opened();
    let (message, _) = session.seal(&REQUEST, &mut rng()).unwrap();
    drop(gate.open_call(&mut message.clone()).unwrap());
    assert_eq!(echo(&mut gate, &message, Status::Succeeded), Err(TrustError::UnknownSession));
}

#[test]
fn a_replayed_hello_does_not_revive_a_session() {
    let (mut gate, monitor, provider) = deployed();
    let (hello, handshake) = start(&provider, &monitor);
    let welcome = gate.open_session(&hello, &mut rng()).unwrap();
    let session = handshake.finish(&welcome, &monitor).unwrap();
    assert_eq!(gate.close_session(&session.id()), Ok(session.id()));
    gate.open_session(&hello, &mut rng()).unwrap();
    let (message, _) = session.seal(&REQUEST, &mut rng()).unwrap();
    assert_eq!(echo(&mut gate, &message, Status::Succeeded), Err(TrustError::UnknownSession));
}

#[test]
fn a_crash_or_an_abort_ends_the_session_at_both_ends() {
    for status in [Status::Crashed, Status::Aborted] {
        let (mut gate, monitor, session) = opened();
        let id = session.id();
        let (message, pending) = session.seal(&REQUEST, &mut rng()).unwrap();
        let sealed = echo(&mut gate, &message, status).unwrap();
        assert!(pending.open(sealed, &monitor).unwrap().1.is_none());
        assert!(!gate.has_session(&id));
    }
}

#[test]
fn damaged_calls_are_refused_and_leave_the_session_open() {
    let (mut gate, monitor, session) = opened();
    let (message, pending) = session.seal(&REQUEST, &mut rng()).unwrap();
    for mut message in damaged(&message) {
        assert!(gate.open_call(&mut message).is_err());
    }
    let sealed = echo(&mut gate, &message, Status::Succeeded).unwrap();
    assert!(pending.open(sealed, &monitor).is_ok());
}

#[test]
fn a_handshake_is_bound_to_its_hello_and_its_monitor() {
    let (mut gate, monitor, provider) = deployed();
    let (mut other_gate, other_monitor) = boot(Realm::Real);
    other_gate.deploy(&mut provider.sealed_for(&other_monitor)).unwrap();

    let (hello, handshake) = start(&provider, &monitor);
    assert_eq!(other_gate.open_session(&hello, &mut rng()), Err(TrustError::OtherMonitor));
    let welcome = other_gate.open_session(&start(&provider, &other_monitor).0, &mut rng()).unwrap();
    let result = handshake.finish(&welcome, &monitor);
    assert_eq!(result.err(), Some(TrustError::Signature("session welcome")));

    let welcome = gate.open_session(&hello, &mut rng()).unwrap();
    let result = start(&provider, &monitor).1.finish(&welcome, &monitor);
    assert_eq!(result.err(), Some(TrustError::Mismatch("handshake")));
}

#[test]
fn a_changed_byte_spoils_a_handshake() {
    let (mut gate, monitor, provider) = deployed();
    let (hello, _) = start(&provider, &monitor);
    let welcome = gate.open_session(&hello, &mut rng()).unwrap();
    for at in 0..hello.len() + welcome.len() {
        let (mut changed, handshake) = start(&provider, &monitor);
        changed.get_mut(at).into_iter().for_each(|byte| *byte ^= 0x80);
        let result = gate.open_session(&changed, &mut rng()).and_then(|mut welcome| {
            at.checked_sub(hello.len()).into_iter().for_each(|at| welcome[at] ^= 0x80);
            handshake.finish(&welcome, &monitor)
        });
        assert!(result.is_err(), "byte {at}");
    }
}

#[test]
fn a_key_of_small_order_is_refused() {
    let (mut gate, monitor, provider) = deployed();
    let (mut hello, _) = start(&provider, &monitor);
    *hello.last_chunk_mut().unwrap() = [0; 32];
    assert_eq!(gate.open_session(&hello, &mut rng()), Err(TrustError::BadKey));
}
