//! What this model has to show, and the guards without which it must not.

use std::collections::BTreeSet;

use super::*;
use crate::check::{Checked, Claim, Claims, Setting, tests};
use crate::variant::Given::{self, *};
use crate::variant::Guard::*;

const SECRET: &str = "a snapshot's contents are secret";
const KEY_IS_SECRET: &str = "function keys are secret";
const AUTHENTIC: &str = "what is restored is what a monitor of the lineage wrote under that name";
const LISTED: &str = "restored code is code that the current deployment lists";
const REVOKED: &str = "none is restored once the provider has forbidden it";
const ONCE: &str = "a snapshot is restored at most once";

impl Claims for Snapshots {
    const SETTINGS: &[Setting] = &[
        (&[], &[ONCE]),
        (&[FunctionKey], &[KEY_IS_SECRET, REVOKED, ONCE]),
        (&[Revert], &[ONCE]),
        (&[LaxFirst], &[AUTHENTIC]),
        (&[LaxFirst, FunctionKey], &[KEY_IS_SECRET, AUTHENTIC, REVOKED]),
    ];
    const WEAKENED: &[(Guard, &[Given], &str)] = &[
        (TcbFloor, &[], KEY_IS_SECRET),
        (DeploymentSignature, &[], SECRET),
        (BrokerAuthenticates, &[], SECRET),
        (GrantNamesDeployment, &[], SECRET),
        (LineageInKey, &[], SECRET),
        (SnapshotInKey, &[LaxFirst], SECRET),
        (CurrentAccepts, &[LaxFirst], SECRET),
        (NotOutdated, &[LaxFirst, FunctionKey], SECRET),
        (GrantNonce, &[], REVOKED),
        (CurrentAllows, &[], REVOKED),
        (NewerDeployment, &[], REVOKED),
        (RegistrationIsConfirmed, &[], REVOKED),
        (ConfirmationNamesMessage, &[Revert], REVOKED),
        (PlaceInKey, &[], AUTHENTIC),
        (EndRecord, &[], AUTHENTIC),
        (SameLineage, &[FunctionKey], AUTHENTIC),
        (CodeIsListed, &[], LISTED),
    ];
    const LIMITS: &[Setting] = &[(&[BrokerKey], &[SECRET]), (&[LostFiles], &[REVOKED])];

    /// None of these is about a deployment that accepts broken firmware.
    fn claims() -> Vec<Claim<Self>> {
        vec![
            Claim::<Self>::always(SECRET, |_, it| {
                let strict = it.written.iter().filter(|it| it.0.floor == SOUND);
                !strict.flat_map(|it| &it.1.frames).any(|frame| it.host.knows(*frame))
            }),
            Claim::<Self>::always(KEY_IS_SECRET, |Checked { protocol, .. }, it| {
                let all = protocol.deployments.iter();
                all.filter(|it| it.policy.floor == SOUND).all(|strict| !it.host.knows(strict.key))
            }),
            Claim::<Self>::always(AUTHENTIC, |_, it| {
                let mut strict = it.restored.iter().filter(|it| it.0.floor == SOUND);
                strict.all(|restored| it.written.iter().any(|written| written.1 == restored.1))
            }),
            Claim::<Self>::always(LISTED, |_, it| {
                it.restored
                    .iter()
                    .all(|it| it.1.frames.iter().all(|frame| frame.parts[0] == it.0.digest))
            }),
            Claim::<Self>::always(REVOKED, |_, it| it.restored.iter().all(|it| !it.2)),
            Claim::<Self>::sometimes("one is restored under a later deployment", |_, it| {
                let first = it.written.first().filter(|it| it.0.issued == 1);
                it.restored
                    .iter()
                    .any(|it| it.0.issued == 2 && first.is_some_and(|first| first.1 == it.1))
            }),
            Claim::<Self>::sometimes("the host has keys of its own snapshots", |_, it| {
                it.host.values("snapshot key").len() > 1
            }),
            Claim::<Self>::always(ONCE, |_, it| {
                it.restored.iter().map(|it| &it.1).collect::<BTreeSet<_>>().len()
                    == it.restored.len()
            }),
        ]
    }
}

tests!(Snapshots);
