//! Sessionless calls, replies and receipts.

use super::*;
use crate::trustlet::{MAX_DATA_SIZE, MAX_LOG_SIZE};

#[test]
fn a_call_makes_the_round_trip_unseen() {
    let (gate, monitor, provider) = deployed();
    for status in [Status::Succeeded, Status::Failed, Status::Crashed, Status::Aborted] {
        let (message, pending) = provider.call();
        let sealed = echo(&gate, &message, status).unwrap();
        assert!(!contains(&message, INPUT) && !contains(&sealed, INPUT));

        let reply = pending.open(sealed, &monitor).unwrap();
        assert_eq!(reply.status(), status);
        assert_eq!((reply.output(), reply.log()), (INPUT, &b"a log"[..]));
        let (receipt, salts) = (reply.receipt(), reply.salts());
        assert_eq!(receipt.subject.input, salts.input(INPUT));
        assert_eq!(receipt.output, salts.output(INPUT));
        assert_eq!((receipt.subject.unix_nanos, receipt.subject.history), (2_000, None));
        assert!(!contains(reply.signed_receipt(), &salts.input));
    }
}

#[test]
fn a_reply_fits_the_buffer_reserved_for_it() {
    let (gate, monitor, provider) = deployed();
    for len in [0, 1, 1 << 16] {
        let (mut message, pending) = provider.call();
        let ticket = gate.open_call(&mut message).unwrap().0.ticket;
        let draft = Draft::new(Encoding::Json, len, len).unwrap();
        let output = draft.output().bytes.as_ptr();
        let sealed = gate.seal_reply(ticket, (Status::Succeeded, draft), None, &mut rng());
        assert!(sealed.capacity() < sealed.len() + 512, "it grew");
        assert_eq!(pending.open(sealed, &monitor).unwrap().output().as_ptr(), output);
    }
    assert!(matches!(
        Draft::new(Encoding::Json, MAX_DATA_SIZE + 1, 0),
        Err(TrustError::TooLarge("output", _))
    ));
    assert!(matches!(
        Draft::new(Encoding::Json, 0, MAX_LOG_SIZE + 1),
        Err(TrustError::TooLarge("log", _))
    ));
}

#[test]
fn damaged_calls_and_replies_are_refused() {
    let (gate, monitor, provider) = deployed();
    let (message, pending) = provider.call();
    for mut message in damaged(&message) {
        assert!(gate.open_call(&mut message).is_err());
    }
    for reply in damaged(&echo(&gate, &message, Status::Succeeded).unwrap()) {
        assert!(pending.open(reply, &monitor).is_err());
    }
}

#[test]
fn a_swapped_reply_is_refused() {
    let (gate, monitor, provider) = deployed();
    let other = echo(&gate, &provider.call().0, Status::Succeeded).unwrap();
    let result = provider.call().1.open(other, &monitor);
    assert_eq!(result.err(), Some(TrustError::Unsealing("sealed reply")));
}

#[test]
fn a_replayed_call_gets_a_reply_under_another_key() {
    let (gate, monitor, provider) = deployed();
    let (message, pending) = provider.call();
    let [first, second] = [(); 2].map(|()| echo(&gate, &message, Status::Succeeded).unwrap());
    // The plaintexts are equal, so one key would make the ciphertexts equal.
    assert!(!contains(&first, second.last_chunk::<64>().unwrap().first_chunk::<16>().unwrap()));
    let [first, second] = [first, second].map(|reply| pending.open(reply, &monitor).unwrap());
    assert_eq!(first.signed_receipt(), second.signed_receipt());
}

/// The provider has the function key, so it can open a call and seal a reply. It cannot sign.
#[test]
fn a_provider_cannot_forge_a_receipt() {
    let (gate, monitor, provider) = deployed();
    let (message, pending) = provider.call();
    let (forger, forgers_view) = boot(Realm::Real);
    forger.deploy(&mut provider.sealed_for(&forgers_view)).unwrap();
    let forged = echo(&forger, &message, Status::Succeeded).unwrap();
    assert_eq!(pending.open(forged, &monitor).err(), Some(TrustError::Signature("receipt")));

    let genuine = pending.open(echo(&gate, &message, Status::Succeeded).unwrap(), &monitor);
    let receipt = genuine.unwrap().signed_receipt().to_vec();
    let open = |output, receipt: &[u8]| {
        pending.open(draft(output, b"").seal(receipt, &pending.reply_key, &mut rng()), &monitor)
    };
    assert!(open(INPUT, &receipt).is_ok());
    assert_eq!(open(b"another output", &receipt).err(), Some(TrustError::Mismatch("output")));
    for receipt in damaged(&receipt) {
        assert!(open(INPUT, &receipt).is_err());
    }
}

#[test]
fn every_field_of_a_receipt_is_checked() {
    let (gate, mut monitor, provider) = deployed();
    let changes: [fn(&mut Subject); 8] = [
        |it| it.encoding = Encoding::Raw,
        |it| it.target.deployment[0] ^= 1,
        |it| it.target.zygote[0] ^= 1,
        |it| it.target.function[0] ^= 1,
        |it| it.nonce[0] ^= 1,
        |it| it.unix_nanos += 1,
        |it| it.history = Some([0; 32]),
        |it| it.input[0] ^= 1,
    ];
    for change in changes {
        let (message, mut pending) = provider.call();
        change(&mut pending.subject);
        let result = pending.open(echo(&gate, &message, Status::Succeeded).unwrap(), &monitor);
        assert!(matches!(result, Err(TrustError::Mismatch(_))));
    }
    monitor.report[0] ^= 1;
    let (message, pending) = provider.call();
    let result = pending.open(echo(&gate, &message, Status::Succeeded).unwrap(), &monitor);
    assert_eq!(result.err(), Some(TrustError::Mismatch("report")));
}

#[test]
fn a_stored_call_opens_its_reply() {
    let (gate, _, provider) = deployed();
    let (message, pending) = provider.call();
    let stored = pending.store(Evidence::parse(&gate.evidence()).unwrap());
    let (pending, evidence) = Pending::load(&stored).unwrap();
    let monitor = Monitor::assume_attested(&evidence).unwrap();
    let reply = pending.open(echo(&gate, &message, Status::Succeeded).unwrap(), &monitor);
    assert_eq!(reply.unwrap().output(), INPUT);
}
