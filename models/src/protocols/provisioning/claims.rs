//! What this model has to show, and the guards without which it must not.

use super::*;
use crate::check::{Checked, Claim, Claims, Setting, tests};
use crate::variant::Given;
use crate::variant::Guard::*;

const KEY_IS_SECRET: &str = "the function key is secret";
const CODE_IS_SECRET: &str = "the code is secret";
const KEY_STAYS: &str = "a deployment has its own key, and no other has that";
const CODE_IS_LISTED: &str = "a deployment has its own code, and no other has that";

impl Claims for Provisioning {
    const SETTINGS: &[Setting] = &[(&[], &[])];
    const WEAKENED: &[(Guard, &[Given], &str)] = &[
        (ReportSignature, &[], KEY_IS_SECRET),
        (LaunchDigest, &[], KEY_IS_SECRET),
        (TcbFloor, &[], KEY_IS_SECRET),
        (ReportData, &[], KEY_IS_SECRET),
        (KeyForEachPolicy, &[], CODE_IS_SECRET),
        (DeploymentInInfo, &[], KEY_STAYS),
        (KeyMatchesPolicy, &[], KEY_STAYS),
        (CodeDigest, &[], CODE_IS_LISTED),
    ];
    const LIMITS: &[Setting] = &[];

    fn claims() -> Vec<Claim<Self>> {
        vec![
            Claim::<Self>::always(KEY_IS_SECRET, |Checked { protocol, .. }, it| {
                !it.host.knows(protocol.strict().key)
            }),
            Claim::<Self>::always(CODE_IS_SECRET, |_, it| !it.host.knows(nth("code", 1))),
            Claim::<Self>::always(KEY_STAYS, |Checked { protocol, .. }, it| {
                let strict = protocol.strict();
                it.keys.iter().all(|(at, key)| (at.1 == strict.hash) == (*key == strict.key))
            }),
            Claim::<Self>::always(CODE_IS_LISTED, |Checked { protocol, .. }, it| {
                let hash = protocol.strict().hash;
                it.code.iter().all(|&(_, its, code)| (its == hash) == (code == nth("code", 1)))
            }),
            Claim::<Self>::sometimes("two monitors have the code", |_, it| {
                it.code.iter().filter(|it| it.2 == nth("code", 1)).count() == 2
            }),
            Claim::<Self>::sometimes("a monitor has the host's deployment", |_, it| {
                it.keys.values().any(|key| *key == own("function key"))
            }),
            Claim::<Self>::sometimes("the lax code is lost", |_, it| it.host.knows(nth("code", 0))),
        ]
    }
}

tests!(Provisioning);
