//! A receipt file, a receipt that the monitor's key has signed, and a reply under its valid key.
//! None may prove another call or another output.

use std::sync::LazyLock;

use hushfire_client::remote::{self, Expectation};
use hushfire_protocol::trust::*;
use zerocopy::IntoBytes;

use crate::support::parties::{self, MONITOR, PARTIES};
use crate::support::{forgery, rng, tagged};

const INPUT: Payload = Payload::json(b"41");
const OUTPUT: &[u8] = b"42";

const FILE: u8 = 0;
const TO_SIGN: u8 = 1;
const REPLY_TO_SEAL: u8 = 2;

static GENUINE: LazyLock<(Pending, Reply)> = LazyLock::new(|| {
    let (mut message, pending) = PARTIES.call("first", INPUT);
    let ticket = PARTIES.gate.open_call(&mut message).unwrap().0.ticket;
    let mut draft = Draft::new(Encoding::Json, OUTPUT.len(), 0).unwrap();
    draft.parts_mut().0.copy_from_slice(OUTPUT);
    let sealed = PARTIES.gate.seal_reply(ticket, (Status::Succeeded, draft), None, &mut rng(0));
    let reply = pending.open(sealed, &PARTIES.monitor).unwrap();
    (pending, reply)
});

fn proof(receipt: Vec<u8>) -> Proof {
    let legs = vec![Leg { claim: PARTIES.claim.clone(), receipt }];
    Proof { deployment: PARTIES.deployment.as_bytes().into(), entry: "first".into(), legs }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (receipt, profile) = (GENUINE.1.signed_receipt(), GENUINE.1.profile.as_bytes());
    vec![
        tagged(&[FILE], &proof(receipt.into()).to_bytes()),
        tagged(&[TO_SIGN], &forgery::payload(receipt)),
        tagged(&[REPLY_TO_SEAL], &forgery::reply(OUTPUT, receipt, profile)),
    ]
}

pub fn run(input: &[u8]) -> bool {
    let (pending, genuine) = &*GENUINE;
    let proves = |proof: &Proof| {
        let (output, salts) = (Some(Payload::json(OUTPUT)), Some(*genuine.salts()));
        let expected = Expectation { input: Some(INPUT), output, salts, ..Default::default() };
        remote::verify(proof, &parties::trust(), &expected).is_ok()
    };
    let Some((&kind, bytes)) = input.split_first() else { return false };
    match kind {
        FILE if let Some(mut found) = Proof::parse(bytes).ok().filter(proves) => {
            // A launch digest that is given outright does not depend on these.
            found.legs[0].claim.memory_mib = PARTIES.claim.memory_mib;
            found.legs[0].claim.vcpu_count = PARTIES.claim.vcpu_count;
            assert_eq!(found, proof(genuine.signed_receipt().into()));
        }
        TO_SIGN
            if let signed = forgery::sign(bytes, MONITOR)
                && let Ok(found) = Receipt::parse(&signed, &PARTIES.monitor)
                && proves(&proof(signed)) =>
        {
            let facts = |it: &Receipt| (it.report, it.subject.target, it.subject.input, it.output);
            assert_eq!((facts(&found), found.subject.earlier_calls), (facts(genuine.receipt()), 0));
        }
        REPLY_TO_SEAL
            if let Ok(reply) =
                pending.open(forgery::seal_reply(bytes, pending), &PARTIES.monitor) =>
        {
            assert_eq!((reply.output(), reply.receipt()), (OUTPUT, genuine.receipt()));
        }
        _ => return false,
    }
    true
}
