//! What each provider's fleet is to run. `PROVIDER.fleet/` has its signed `lineup`, and a file for
//! each deployment in it, named by hash and sealed to the broker's key.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use hushfire_host::durable;
use hushfire_protocol::Digest;
use hushfire_protocol::trust::Held;
use hushfire_protocol::trust::broker::BrokerKey;
use hushfire_protocol::trust::fleet::{Amendment, Lineup};

use crate::{Deployments, Refusal};

const LINEUP: &str = "lineup";

impl Deployments {
    /// The provider's signed lineup.
    pub(crate) fn lineup(&self, provider: &Digest) -> Result<Option<Vec<u8>>, Refusal> {
        match fs::read(self.fleet_directory(provider)?.join(LINEUP)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => Ok(Some(read?)),
        }
    }

    /// Replaces a lineup, if the amendment is of that very one.
    pub(crate) fn amend(&self, key: &BrokerKey, amendment: &Amendment) -> Result<Lineup, Refusal> {
        let Amendment { provider, lineup: signed, addition, .. } = amendment;
        let (directory, new) = (self.fleet_directory(provider)?, Lineup::parse(signed, provider)?);
        if new.broker != key.id() {
            return Err(Refusal::OtherBroker);
        }
        let added = addition.map(|sealed| self.take_in(key, sealed)).transpose()?;
        let _replacing = self.replacing();
        let old = self.lineup(provider)?.map(|it| Lineup::parse(&it, provider)).transpose()?;
        if new.replaces != old.as_ref().map(Lineup::digest)
            || old.as_ref().is_some_and(|old| old.serial >= new.serial)
        {
            return Err(Refusal::Overtaken);
        }
        // The signature does not cover the addition, which could have been swapped or left out.
        let was_listed = |hash| old.as_ref().is_some_and(|old| old.entry(hash).is_some());
        let mut hashes = new.entries.iter().map(|it| &it.revision.hash);
        if !hashes.all(|hash| added == Some(*hash) || was_listed(hash)) {
            return Err(Refusal::Keyless);
        }

        fs::create_dir_all(&directory).and_then(|()| durable::sync_directory_of(&directory))?;
        if let Some((hash, sealed)) = added.zip(*addition) {
            durable::replace(&directory.join(hex::encode(hash)), sealed)?;
        }
        durable::replace(&directory.join(LINEUP), signed)?;
        remove_unlisted(&directory, &new)?;
        Ok(new)
    }

    /// Gives its hash. If an earlier one of its name is current, it ends the grants by that one.
    fn take_in(&self, key: &BrokerKey, sealed: &[u8]) -> Result<Digest, Refusal> {
        let signed = key.open_deployment(&mut sealed.to_vec())?.signed;
        match self.current(key, &signed).and_then(|_| self.register(key, sealed)) {
            Ok(_) | Err(Refusal::UnknownDeployment(_) | Refusal::Superseded) => {}
            Err(other) => return Err(other),
        }
        Ok(*signed.hash())
    }

    /// A deployment in the provider's lineup, with its key.
    pub(crate) fn listed(
        &self,
        key: &BrokerKey,
        provider: &Digest,
        hash: &Digest,
    ) -> Result<Held, Refusal> {
        let lineup = self.lineup(provider)?.ok_or(Refusal::Unlisted)?;
        Lineup::parse(&lineup, provider)?.entry(hash).ok_or(Refusal::Unlisted)?;
        let mut sealed = fs::read(self.fleet_directory(provider)?.join(hex::encode(hash)))?;
        let held = key.open_deployment(&mut sealed)?;
        // Or a provider could replay another's sealed key, and so put its deployment in a fleet.
        (held.signed.policy().provider_key == *provider).then_some(held).ok_or(Refusal::Unlisted)
    }
}

fn remove_unlisted(directory: &Path, lineup: &Lineup) -> io::Result<()> {
    for file in fs::read_dir(directory)? {
        let file = file?;
        let hash = hex::FromHex::from_hex(file.file_name().as_encoded_bytes());
        if hash.is_ok_and(|hash| lineup.entry(&hash).is_none()) {
            fs::remove_file(file.path())?;
        }
    }
    Ok(())
}
