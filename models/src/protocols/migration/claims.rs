//! What this model has to show, and the guards without which it must not.

use super::*;
use crate::check::{Checked, Claim, Claims, Setting, tests};
use crate::variant::Given::{self, *};
use crate::variant::Guard::*;

const SECRET: &str = "the session's key, inputs and state are secret";
const KEY_IS_SECRET: &str = "the function key is secret";
const FORWARD_SECRET: &str = "the session stays secret if the lasting keys leak later";
const ONE_COPY: &str = "no two monitors have the session";
const IN_ORDER: &str = "its calls run at most once, and in order";
const AUTHENTIC: &str = "what is imported is what the named monitor exported";
const SURVIVES: &str = "some monitor has the session";

impl Claims for Migration {
    const SETTINGS: &[Setting] = &[
        (&[], &[SURVIVES]),
        (&[FunctionKey], &[KEY_IS_SECRET, SURVIVES]),
        (&[LaxLater], &[SURVIVES]),
    ];
    const WEAKENED: &[(Guard, &[Given], &str)] = &[
        (GreetingSignature, &[], SECRET),
        (BrokerAuthenticates, &[], SECRET),
        (GrantNamesDeployment, &[], SECRET),
        (GrantNamesPurpose, &[], SECRET),
        (MigratingAccepts, &[LaxLater], SECRET),
        (SourceAsksBroker, &[], KEY_IS_SECRET),
        (EphemeralKeys, &[], FORWARD_SECRET),
        (DestinationAsksBroker, &[FunctionKey], AUTHENTIC),
        (SessionIsCleared, &[], AUTHENTIC),
        (ChangesAreSent, &[], AUTHENTIC),
        (Freeze, &[], IN_ORDER),
        (LastKey, &[], ONE_COPY),
        (EraseBeforeLastKey, &[], ONE_COPY),
    ];
    const LIMITS: &[Setting] = &[(&[BrokerKey], &[SECRET]), (&[LaxFirst], &[SECRET])];

    fn claims() -> Vec<Claim<Self>> {
        vec![
            Claim::<Self>::always(SECRET, |_, it| is_secret(&it.host)),
            Claim::<Self>::always(KEY_IS_SECRET, |Checked { protocol, .. }, it| {
                !it.host.knows(protocol.deployments[0].key)
            }),
            Claim::<Self>::always(FORWARD_SECRET, |_, it| {
                let monitors = (0..MONITORS).flat_map(|it| [signing_key(it), sealing_key(it)]);
                let mut later = it.host.clone();
                later.learn(monitors.chain(provider_keys()).chain([broker_key()]));
                is_secret(&later)
            }),
            Claim::<Self>::always(ONE_COPY, |_, it| it.live.len() <= 1),
            Claim::<Self>::always(IN_ORDER, |_, it| {
                it.calls.iter().zip(0..).all(|(call, due)| *call == due)
            }),
            Claim::<Self>::always(AUTHENTIC, |_, it| it.imported.is_subset(&it.exported)),
            Claim::<Self>::sometimes("it moves after a call and a failure", |_, it| {
                it.exported.len() == 2 && it.live.contains_key(&2)
            }),
            Claim::<Self>::sometimes("it has a call at the destination", |_, it| {
                it.imported.iter().any(|(_, then)| it.live.values().any(|now| now.next > then.next))
            }),
            Claim::<Self>::sometimes("the host migrates its own deployment", |_, it| {
                it.exported.is_empty() && it.destinations[0] != Run::Greeted
            }),
            Claim::<Self>::always(SURVIVES, |_, it| {
                !it.live.is_empty() || it.sources.iter().any(|it| matches!(it, Run::Frozen(..)))
            }),
        ]
    }
}

tests!(Migration);
