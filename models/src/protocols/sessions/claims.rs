//! What this model has to show, and the guards without which it must not.

use super::*;
use crate::check::{Checked, Claim, Claims, Setting, tests};
use crate::variant::Given;
use crate::variant::Guard::*;

const SECRET: &str = "inputs, outputs and state are secret";
const FORWARD_SECRET: &str = "they stay so after the lasting keys leak";
const SAME_SESSION: &str = "a caller's session is one that the attested monitor has opened";
const IN_ORDER: &str = "a session's calls run at most once, and in order";
const AGREED: &str = "an accepted reply is that monitor's, to that very call";

impl Claims for Sessions {
    const SETTINGS: &[Setting] = &[(&[], &[])];
    const WEAKENED: &[(Guard, &[Given], &str)] = &[
        (LaunchDigest, &[], AGREED),
        (WelcomeSignature, &[], SECRET),
        (WelcomeNamesHello, &[], SAME_SESSION),
        (EphemeralKeys, &[], FORWARD_SECRET),
        (NumberInKey, &[], IN_ORDER),
        (NumberIsDue, &[], IN_ORDER),
        (NumberIsStillDue, &[], IN_ORDER),
    ];
    const LIMITS: &[Setting] = &[];

    fn claims() -> Vec<Claim<Self>> {
        vec![
            Claim::<Self>::always(SECRET, |_, it| it.has_leaked || it.is_secret()),
            Claim::<Self>::always(FORWARD_SECRET, |_, it| !it.has_leaked || it.is_secret()),
            Claim::<Self>::always(SAME_SESSION, |_, it| {
                it.peers().count() == it.caller.iter().count()
            }),
            Claim::<Self>::always(IN_ORDER, |_, it| {
                let mut calls = it.peers().flat_map(|it| it.calls.iter().zip(0..));
                calls.all(|([input, _], call)| *input == nth("input", call))
            }),
            Claim::<Self>::always(AGREED, |_, it| {
                let mut believed = it.caller.iter().filter(|ours| ours.next() > 0);
                believed.all(|ours| it.peers().any(|peer| peer.calls.starts_with(&ours.calls)))
            }),
            Claim::<Self>::sometimes(
                "every call is answered, and keys have leaked",
                |Checked { protocol, .. }, it| {
                    it.has_leaked && it.caller.iter().any(|it| it.next() == protocol.calls)
                },
            ),
            Claim::<Self>::sometimes("the host has a session too", |_, it| {
                it.host.values("output").len() > 1
            }),
        ]
    }
}

tests!(Sessions);
