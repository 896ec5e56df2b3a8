//! What this model has to show, and the guards without which it must not.

use super::*;
use crate::check::{Checked, Claim, Claims, Setting, tests};
use crate::variant::Given::{self, *};
use crate::variant::Guard::*;

const SECRET: &str = "inputs and outputs are secret";
const AGREED: &str = "an accepted reply is an honest monitor's, to that very request";
const ONE_TIME_KEYS: &str = "no two replies share a key";
const ONCE: &str = "a call runs at most once";
const FORWARD_SECRET: &str = "inputs stay secret if the function key leaks later";

impl Claims for Calls {
    const SETTINGS: &[Setting] =
        &[(&[], &[ONCE, FORWARD_SECRET]), (&[FunctionKey], &[SECRET, ONCE, FORWARD_SECRET])];
    const WEAKENED: &[(Guard, &[Given], &str)] = &[
        (LaunchDigest, &[FunctionKey], AGREED),
        (ReceiptSignature, &[FunctionKey], AGREED),
        (ReceiptTarget, &[FunctionKey], AGREED),
        (ReceiptNonce, &[FunctionKey], AGREED),
        (ReceiptInput, &[FunctionKey], AGREED),
        (ReceiptOutput, &[FunctionKey], AGREED),
        (ReplyNonce, &[], ONE_TIME_KEYS),
    ];
    const LIMITS: &[Setting] = &[];

    fn claims() -> Vec<Claim<Self>> {
        vec![
            Claim::<Self>::always(SECRET, |Checked { protocol, .. }, it| {
                (0..protocol.calls).all(|call| {
                    let runs = it.runs.iter().filter(|run| run.story[1] == request(call));
                    let mut secrets = runs.map(|run| run.story[2]).chain([nth("input", call)]);
                    !secrets.any(|secret| it.host.knows(secret))
                })
            }),
            Claim::<Self>::always(AGREED, |_, it| {
                it.accepted.iter().all(|(_, story)| it.runs.iter().any(|run| run.story == *story))
            }),
            Claim::<Self>::always(ONE_TIME_KEYS, |_, it| {
                it.runs.iter().map(|it| it.reply_key).collect::<BTreeSet<_>>().len()
                    == it.runs.len()
            }),
            Claim::<Self>::sometimes(
                "every caller has its reply",
                |Checked { protocol, .. }, it| it.accepted.len() == usize::from(protocol.calls),
            ),
            Claim::<Self>::sometimes("the host calls too", |_, it| it.host.knows(nth("output", 0))),
            Claim::<Self>::always(ONCE, |_, it| {
                it.runs.iter().filter(|run| run.story[1] == request(0)).count() <= 1
            }),
            Claim::<Self>::always(FORWARD_SECRET, |Checked { protocol, .. }, it| {
                let mut later = it.host.clone();
                later.learn([protocol.deployment.key]);
                it.accepted.iter().all(|(call, _)| !later.knows(nth("input", *call)))
            }),
        ]
    }
}

tests!(Calls);
