//! Deploying to a fleet: push to its registry, then amend the lineup that its nodes follow.

use std::collections::BTreeSet;

use hushfire_protocol::Digest;
use hushfire_protocol::maintenance::{MIGRATION, SNAPSHOT};
use hushfire_protocol::trust::fleet::{Amendment, Entry, LINEUPS_PATH, Lineup};
use hushfire_protocol::trust::{BrokerId, StoreAccess};

use super::{Broker, Deployed, Manifest};
use crate::registry::Registry;
use crate::zygote::Zygote;
use crate::{Error, Provider, ProviderKey, TransportError, rng, unix_nanos};

/// How often to start again after another amendment came first.
const MAX_ATTEMPTS: usize = 32;

/// The broker of a manifest, unless a fleet could not run that.
pub(super) fn check(manifest: &Manifest) -> Result<Broker, Error> {
    for (name, spec) in &manifest.functions {
        if spec.store != StoreAccess::None || spec.service.is_some() || spec.nodes.is_some() {
            return Err(Error::input(format!(
                "{name} has a store, a service or nodes of its own, and a fleet's nodes keep \
                 nothing: deploy it to named nodes"
            )));
        }
    }
    // Their grants need no operator's word, and would take the key to any chip.
    if manifest.maintenance.allow.iter().flatten().any(|it| it == SNAPSHOT || it == MIGRATION) {
        return Err(Error::input("a fleet's nodes neither make snapshots nor migrate"));
    }
    let missing = || Error::input("a fleet gets its keys from a broker: give its URL and its key");
    Broker::new(manifest.maintenance.broker.as_ref().ok_or_else(missing)?)
}

pub(super) fn publish(
    (registry, broker): (&Registry, &Broker),
    (provider, zygotes): (Provider, &[Zygote]),
    key: &ProviderKey,
    keep_previous: bool,
) -> Result<Deployed, Error> {
    let earlier = broker.lineup(&key.public())?.into_iter().flat_map(|it| it.entries);
    let provider = provider.following(key, &earlier.map(|it| it.revision).collect::<Vec<_>>())?;
    let (revision, policy) = (provider.deployment().revision(), provider.deployment().policy());
    let artifact = registry.publish(&provider, zygotes)?;

    let id = policy.upkeep.broker.expect("a manifest for a fleet has a broker");
    let mut withdrawn = BTreeSet::new();
    broker.amend(key, provider.seal_for_broker()?.as_deref(), |old| {
        let mut entries = old.map_or_else(Vec::new, |it| it.entries);
        entries.retain(|it| it.revision.hash != revision.hash);
        let is_old = |it: &mut Entry| !keep_previous && it.revision.lineage == revision.lineage;
        withdrawn = entries.extract_if(.., is_old).map(|it| it.revision.hash).collect();
        entries.push(Entry { revision, shared: policy.shared, artifact });
        Ok((id, entries))
    })?;
    Ok(Deployed { hash: revision.hash, withdrawn })
}

impl Broker {
    /// Takes a deployment out of its provider's lineup, and so off every node that follows it.
    pub fn withdraw(&self, key: &ProviderKey, hash: &Digest) -> Result<(), Error> {
        self.amend(key, None, |old| {
            let unlisted = || Error::input("the provider's lineup has no such deployment");
            let mut lineup = old.filter(|it| it.entry(hash).is_some()).ok_or_else(unlisted)?;
            lineup.entries.retain(|it| it.revision.hash != *hash);
            Ok((lineup.broker, lineup.entries))
        })
    }

    /// Has `change` make the next lineup from the present one, until none has come between.
    fn amend(
        &self,
        key: &ProviderKey,
        addition: Option<&[u8]>,
        mut change: impl FnMut(Option<Lineup>) -> Result<(BrokerId, Vec<Entry>), Error>,
    ) -> Result<(), Error> {
        let provider = key.public();
        for _ in 0..MAX_ATTEMPTS {
            let old = self.lineup(&provider)?;
            let replaces = old.as_ref().map(Lineup::digest);
            let serial = unix_nanos().max(old.as_ref().map_or(0, |it| it.serial.saturating_add(1)));
            let (broker, entries) = change(old)?;
            let lineup = Lineup { provider, broker, serial, replaces, entries };
            let lineup = &lineup.sign(key).map_err(Error::input)?;
            let (amendment, check) =
                Amendment::new((provider, broker), lineup, addition, &mut rng());
            match self.post(LINEUPS_PATH, &amendment.to_bytes()) {
                Err(TransportError::Overtaken) => {}
                answer => return Ok(check(answer?)?),
            }
        }
        Err(TransportError::Overtaken.into())
    }
}
