//! Handshakes and numbered calls.

use super::*;

fn start(provider: &Provider, monitor: &Monitor) -> (Vec<u8>, Handshake) {
    Handshake::start(&provider.deployment, "echo", monitor, &mut rng()).unwrap()
}

pub fn opened() -> (Gate, Monitor, Session) {
    let (gate, monitor, provider) = deployed();
    let (hello, handshake) = start(&provider, &monitor);
    let welcome = gate.open_session(&hello, &mut rng()).unwrap();
    let session = handshake.finish(&welcome, &monitor).unwrap();
    (gate, monitor, session)
}

#[test]
fn each_receipt_chains_over_the_one_before() {
    let (gate, monitor, mut session) = opened();
    let mut last: Option<Receipt> = None;
    for status in [Status::Succeeded, Status::Failed, Status::Succeeded] {
        let (message, pending) = session.seal(&REQUEST, &mut rng()).unwrap();
        assert!(!contains(&message, INPUT));
        let sealed = echo(&gate, &message, status).unwrap();
        let (reply, next) = pending.open(sealed, &monitor).unwrap();
        assert_eq!(reply.output(), INPUT);
        let history = reply.receipt().subject.history.unwrap();
        if let Some(last) = last {
            assert_eq!(history, wire::hash("session history", &last, &[]));
        }
        (last, session) = (Some(*reply.receipt()), next.unwrap());
    }
}

#[test]
fn a_call_runs_at_most_once() {
    let (gate, _, session) = opened();
    let (message, _) = session.seal(&REQUEST, &mut rng()).unwrap();
    echo(&gate, &message, Status::Succeeded).unwrap();
    let replayed = echo(&gate, &message, Status::Succeeded);
    assert_eq!(replayed, Err(TrustError::OutOfTurn { expected: 1, found: 0 }));
}

/// As after a fork. With one key and nonce, equal inputs would give equal ciphertext.
#[test]
fn two_copies_of_a_session_share_no_key_stream() {
    let (gate, _, session) = opened();
    let [first, second] =
        [session.duplicate(), session].map(|copy| copy.seal(&REQUEST, &mut rng()).unwrap().0);
    let input = first.len() - envelope::TAG_SIZE - INPUT.len()..first.len() - envelope::TAG_SIZE;
    assert_ne!(first[input.clone()], second[input]);

    echo(&gate, &second, Status::Succeeded).unwrap();
    let late = echo(&gate, &first, Status::Succeeded);
    assert_eq!(late, Err(TrustError::OutOfTurn { expected: 1, found: 0 }));
}

/// Two vCPUs can both decrypt one call, and the slower can find the session back in its table.
#[test]
fn a_call_runs_once_however_many_vcpus_race_for_it() {
    extern crate std;

    let (gate, monitor, mut session) = opened();
    let input = vec![0; 1 << 16];
    for _ in 0..50 {
        let request = Request { input: Payload::raw(&input), ..REQUEST };
        let (message, pending) = session.seal(&request, &mut rng()).unwrap();
        let mut replies: Vec<_> = std::thread::scope(|scope| {
            let run = || echo(&gate, &message, Status::Succeeded).ok();
            let racers = [(); 4].map(|()| scope.spawn(run));
            racers.into_iter().filter_map(|racer| racer.join().unwrap()).collect()
        });
        assert_eq!(replies.len(), 1);
        session = pending.open(replies.remove(0), &monitor).unwrap().1.unwrap();
    }
    assert_eq!(gate.close_session(&session.id()), Ok(Some(50)));
}

#[test]
fn a_withdrawal_ends_sessions_and_calls() {
    let (gate, monitor, provider) = deployed();
    let (hello, handshake) = start(&provider, &monitor);
    let welcome = gate.open_session(&hello, &mut rng()).unwrap();
    let session = handshake.finish(&welcome, &monitor).unwrap();
    gate.withdraw(provider.deployment.hash()).unwrap();
    assert_eq!(gate.close_session(&session.id()), Err(TrustError::UnknownSession));
    let refused = echo(&gate, &provider.call().0, Status::Succeeded);
    assert_eq!(refused, Err(TrustError::UnknownDeployment));
}

#[test]
fn a_call_that_was_never_answered_does_not_run_again() {
    let (gate, _, session) = opened();
    let (message, _) = session.seal(&REQUEST, &mut rng()).unwrap();
    drop(gate.open_call(&mut message.clone()).unwrap());
    assert_eq!(echo(&gate, &message, Status::Succeeded), Err(TrustError::UnknownSession));
}

#[test]
fn a_replayed_hello_does_not_revive_a_session() {
    let (gate, monitor, provider) = deployed();
    let (hello, handshake) = start(&provider, &monitor);
    let welcome = gate.open_session(&hello, &mut rng()).unwrap();
    let session = handshake.finish(&welcome, &monitor).unwrap();
    assert_eq!(gate.close_session(&session.id()), Ok(None));
    gate.open_session(&hello, &mut rng()).unwrap();
    let (message, _) = session.seal(&REQUEST, &mut rng()).unwrap();
    assert_eq!(echo(&gate, &message, Status::Succeeded), Err(TrustError::UnknownSession));
}

#[test]
fn a_crash_or_an_abort_ends_the_session_at_both_ends() {
    for status in [Status::Crashed, Status::Aborted] {
        let (gate, monitor, session) = opened();
        let id = session.id();
        let (message, pending) = session.seal(&REQUEST, &mut rng()).unwrap();
        let sealed = echo(&gate, &message, status).unwrap();
        assert!(pending.open(sealed, &monitor).unwrap().1.is_none());
        assert_eq!(gate.close_session(&id), Err(TrustError::UnknownSession));
    }
}

#[test]
fn damaged_calls_are_refused_and_leave_the_session_open() {
    let (gate, monitor, session) = opened();
    let (message, pending) = session.seal(&REQUEST, &mut rng()).unwrap();
    for mut message in damaged(&message) {
        assert!(gate.open_call(&mut message).is_err());
    }
    let sealed = echo(&gate, &message, Status::Succeeded).unwrap();
    assert!(pending.open(sealed, &monitor).is_ok());
}

#[test]
fn a_handshake_is_bound_to_its_hello_and_its_monitor() {
    let (gate, monitor, provider) = deployed();
    let (other_gate, other_monitor) = boot(Realm::Real);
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
    let (gate, monitor, provider) = deployed();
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
    let (gate, monitor, provider) = deployed();
    let (mut hello, _) = start(&provider, &monitor);
    *hello.last_chunk_mut().unwrap() = [0; 32];
    assert_eq!(gate.open_session(&hello, &mut rng()), Err(TrustError::BadKey));
}

#[test]
fn a_session_whose_call_is_under_way_ends_with_its_deployment() {
    let (gate, monitor, provider) = deployed();
    let (hello, handshake) =
        Handshake::start(&provider.deployment, "echo", &monitor, &mut rng()).unwrap();
    let session =
        handshake.finish(&gate.open_session(&hello, &mut rng()).unwrap(), &monitor).unwrap();
    let (id, (mut message, _)) = (session.id(), session.seal(&REQUEST, &mut rng()).unwrap());
    let (call, _) = gate.open_call(&mut message).unwrap();
    gate.withdraw(provider.deployment.hash()).unwrap();
    let draft = Draft::new(Encoding::Json, 0, 0).unwrap();
    gate.seal_reply(call.ticket, (Status::Succeeded, draft), Some(1), &mut rng());
    assert_eq!(gate.close_session(&id), Err(TrustError::UnknownSession));
}
