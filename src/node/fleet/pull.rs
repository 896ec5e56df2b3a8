//! Gets one deployment: its key from the broker, then its functions and zygotes from a registry.

use std::thread;

use hushfire_client::SignedDeployment;
use hushfire_client::registry::Registry;
use hushfire_protocol::Digest;
use hushfire_protocol::mailbox::MAX_MESSAGE_SIZE;
use hushfire_protocol::trust::fleet::Entry;

use super::{Source, Sources};
use crate::deployments::Deployments;
use crate::zygotes::Unsettled;
use crate::{Context, Error};

pub struct Fault(pub Source, pub String);

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self(Source::Node, error.to_string())
    }
}

pub fn pull(
    deployments: &Deployments,
    sources: &Sources,
    provider: Digest,
    entry: &Entry,
) -> Result<(), Fault> {
    let (keeper, vm) = deployments.enrol(&provider, entry.shared)?;
    let hash = entry.revision.hash;
    let ask = || {
        let (broker, claim) = (&sources.brokers[&provider], vm.vmm.claim.clone());
        let sealed = broker.key(&sources.operator, (provider, hash), claim);
        let sealed = sealed.map_err(|why| why.to_string())?;
        // A provider and its broker could claim another's deployment, and so get in its way.
        let is_listed = |it: &SignedDeployment| {
            let (policy, expected) = (it.policy(), (hash, provider, entry.shared));
            (*it.hash(), policy.provider_key, policy.shared) == expected
        };
        let deployment = SignedDeployment::within(&sealed).ok().filter(is_listed);
        Ok((deployment.ok_or("the broker's answer is for another deployment")?, sealed))
    };
    let (deployment, sealed) = ask().map_err(|why: String| {
        deployments.retire_if_empty(keeper.home);
        Fault(Source::Broker, why)
    })?;
    let deployment = keeper.expect(deployment);

    let (mut faults, mut images) = (Vec::new(), Vec::new());
    let pulled = sources.registries.iter().find_map(|registry| {
        match download(&deployments.context, registry, (entry, &deployment), &mut images) {
            Err(Fault(Source::Registry, why)) => (faults.push(why), None).1,
            other => Some(other),
        }
    });
    let pulled = pulled.unwrap_or_else(|| Err(Fault(Source::Registry, faults.join("; "))));
    let deployed = pulled.and_then(|()| Ok(deployments.deploy_stored(&hash, &sealed)?));
    // No call waits for the disk. An image that fails to settle is pulled again after a restart.
    let _ = thread::Builder::new().spawn(|| images.into_iter().try_for_each(Unsettled::settle));
    deployed
}

/// Into the state directory, which takes no blob before all of it has been checked.
fn download(
    context: &Context,
    registry: &Registry,
    (entry, deployment): (&Entry, &SignedDeployment),
    images: &mut Vec<Unsettled>,
) -> Result<(), Fault> {
    let (state, policy) = (&context.state, deployment.policy());
    let theirs = |why: &dyn ToString| Fault(Source::Registry, why.to_string());
    let artifact = registry.artifact(&entry.artifact, policy).map_err(|why| theirs(&why))?;
    for (index, blob) in artifact.functions.iter().enumerate() {
        if blob.size > MAX_MESSAGE_SIZE as u64 {
            return Err(theirs(&"a function is larger than a monitor takes"));
        }
        let sealed = registry.blob(blob).map_err(|why| theirs(&why))?;
        state.add_function(deployment.hash(), index, &sealed).map_err(Error::from)?;
        context.metrics.pulled_bytes.inc_by(blob.size);
    }
    for (digest, blob) in policy.zygotes.iter().zip(&artifact.zygotes) {
        if !state.zygote(digest).exists() {
            let mut image = registry.stream(blob).map_err(|why| theirs(&why))?;
            images.push(state.add_zygote(digest, &mut image).map_err(|error| match error {
                Error::Invalid(why) => theirs(&format!("{registry}: {why}")),
                ours => ours.into(),
            })?);
            context.metrics.pulled_bytes.inc_by(blob.size);
        }
    }
    Ok(())
}
