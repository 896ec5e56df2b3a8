//! What this model has to show, and the guards without which it must not.

use super::*;
use crate::check::{Checked, Claim, Claims, Setting, tests};
use crate::variant::Given::{self, *};
use crate::variant::Guard::*;

const SIGNED: &str = "the broker's lineup is one that the provider has signed";
const CONFIRMED: &str = "a confirmed amendment is one that the broker has taken";
const NO_ROLLBACK: &str = "the broker's lineup never goes back";
const STAYS_WITHDRAWN: &str = "what has left the broker's lineup never returns";
const HAS_KEYS: &str = "the broker has the key of all that it lists";
const NODE_GOES_ON: &str = "a node's lineup never goes back";
const SECRET: &str = "function keys are secret";
const OPERATORS_ONLY: &str = "a key goes only to a monitor that an operator has signed for";
const LISTED_ONLY: &str = "a key goes out only while its provider lists it";

impl Claims for Fleet {
    const SETTINGS: &[Setting] = &[(&[], &[]), (&[SlowClock], &[])];
    const WEAKENED: &[(Guard, &[Given], &str)] = &[
        (LineupSignature, &[], SIGNED),
        (NotOvertaken, &[], NO_ROLLBACK),
        (ReplacesPresent, &[], STAYS_WITHDRAWN),
        (ReplacesByHash, &[SlowClock], STAYS_WITHDRAWN),
        (KeyForEachEntry, &[], HAS_KEYS),
        (BrokerAuthenticates, &[], CONFIRMED),
        (ConfirmationNamesAmendment, &[], CONFIRMED),
        (NodeKeepsNewest, &[], NODE_GOES_ON),
        (TcbFloor, &[], SECRET),
        (OperatorSignature, &[], OPERATORS_ONLY),
        (FleetsCannotMove, &[], OPERATORS_ONLY),
        (KeyIsListed, &[], LISTED_ONLY),
        (KeyIsProviders, &[], LISTED_ONLY),
    ];
    const LIMITS: &[Setting] = &[(&[LostFiles], &[NO_ROLLBACK])];

    fn claims() -> Vec<Claim<Self>> {
        vec![
            Claim::<Self>::always(SIGNED, |Checked { protocol, .. }, it| {
                it.signed.contains(&it.kept[0].0.term(protocol.providers[0]))
            }),
            Claim::<Self>::always(CONFIRMED, |Checked { protocol, .. }, it| {
                (0..).zip(&it.signed).all(|(index, lineup)| {
                    it.taken.contains(lineup) || !protocol.is_confirmed(it, index)
                })
            }),
            Claim::<Self>::sometimes(
                "an amendment is confirmed",
                |Checked { protocol, .. }, it| it.signed.len() > 1 && protocol.is_confirmed(it, 1),
            ),
            Claim::<Self>::always(NO_ROLLBACK, |_, it| {
                [0, it.highest].contains(&it.kept[0].0.serial)
            }),
            Claim::<Self>::always(STAYS_WITHDRAWN, |_, it| {
                it.kept[0].0.entries & it.withdrawn == 0
            }),
            Claim::<Self>::always(HAS_KEYS, |_, it| it.kept[0].0.entries & !it.kept[0].1 == 0),
            Claim::<Self>::always(NODE_GOES_ON, |_, it| it.followed[0] == it.followed[1]),
            Claim::<Self>::always(SECRET, |Checked { protocol, .. }, it| {
                protocol.deployments.iter().all(|deployment| !it.host.knows(deployment.key))
            }),
            Claim::<Self>::always(OPERATORS_ONLY, |_, it| {
                it.given.iter().all(|it| it.1 != Evidence::of(STRANGER).sealing)
            }),
            Claim::<Self>::always(LISTED_ONLY, |_, it| it.given.iter().all(|it| it.2)),
            Claim::<Self>::sometimes("a node has had two keys, and both are withdrawn", |_, it| {
                it.given.len() == 2 && it.withdrawn == 0b11 && it.followed[0] == it.highest
            }),
            Claim::<Self>::sometimes("the host's lineup has the provider's key", |_, it| {
                it.kept[1].1 != 0
            }),
        ]
    }
}

tests!(Fleet);
