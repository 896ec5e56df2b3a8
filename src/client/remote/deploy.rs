//! Deploying: sign the policy, attest each node's monitor, and only then hand it the key.

use std::collections::BTreeSet;
use std::path::Path;

use hushfire_protocol::Digest;
use hushfire_protocol::trust::{Deployment, Function, ProviderKey, Reach, Service};
use hushfire_protocol::tunnel::Settings;
use ureq::http::Method;

use super::node::{delete_on_each, path_of};
use super::{Manifest, Node, ServiceSpec, Trust, fleet};
use crate::function::{Language, read_service};
use crate::registry::Registry;
use crate::zygote::{Progress, Zygote};
use crate::{Error, Provider, SignedDeployment, read_function};

/// What [`deploy`] has done.
pub struct Deployed {
    /// The deployment's hash, for callers to pin.
    pub hash: Digest,
    /// Those of the deployments that it has replaced.
    pub withdrawn: BTreeSet<Digest>,
}

/// Where a deployment goes.
pub enum Destination<'a> {
    /// To each of these, now.
    Nodes(&'a [Node]),
    /// To this registry and to the manifest's broker, where a fleet's nodes find it.
    Fleet(&'a Registry),
}

/// Deploys what `manifest` describes, with its paths from `base`.
///
/// Unless `keep_previous` is set, the provider's other deployments of that name are then withdrawn.
pub fn deploy(
    (manifest, base): (&Manifest, &Path),
    (key, trust): (&ProviderKey, &Trust),
    destination: Destination,
    keep_previous: bool,
    progress: impl FnMut(Progress),
) -> Result<Deployed, Error> {
    check_trust(key, trust)?;
    match destination {
        Destination::Nodes([]) => Err(Error::input("no node was named")),
        Destination::Nodes(nodes) => {
            let (provider, zygotes) = prepare((manifest, base), (key, trust), nodes, progress)?;
            hand_over(nodes, manifest, (provider, &zygotes), (key, trust), keep_previous)
        }
        Destination::Fleet(registry) => {
            let broker = fleet::check(manifest)?;
            let (provider, zygotes) = prepare((manifest, base), (key, trust), &[], progress)?;
            fleet::publish((registry, &broker), (provider, &zygotes), key, keep_previous)
        }
    }
}

/// Reads the functions, builds the zygote of each, and signs the policy.
fn prepare(
    (manifest, base): (&Manifest, &Path),
    (key, trust): (&ProviderKey, &Trust),
    nodes: &[Node],
    mut progress: impl FnMut(Progress),
) -> Result<(Provider, Vec<Zygote>), Error> {
    let (limits, chains, specs) = (manifest.limits()?, manifest.chains()?, &manifest.functions);
    let persistent = manifest.is_persistent(key.realm())?;
    let allow_maintenance = manifest.maintenance.amendment(&trust.demands)?;
    let (mut functions, mut zygotes) = (Vec::new(), Vec::new());
    for (name, spec) in specs {
        let is_unknown = |url: &&String| !nodes.iter().any(|node| node.endpoint.is_at(url));
        if let Some(url) = spec.nodes.iter().flatten().find(is_unknown) {
            return Err(Error::input(format!("{name} is for {url}, which is not among the nodes")));
        }
        // Joined to `base`, no path at all would be the whole project, with its keys.
        if spec.path.as_os_str().is_empty() {
            return Err(Error::input(format!("the function {name} has no path")));
        }
        let function = match (&spec.service, base.join(&spec.path)) {
            (Some(ServiceSpec { port, arguments }), path) => {
                let volume_key = *key.volume_key(&manifest.name, name);
                read_service(name, &path, Settings { volume_key, port: port.get() }, arguments)
            }
            (None, path) => read_function(name, &path),
        };
        let function = function.map_err(Error::input)?;
        if holds_secret(&function, key, nodes) {
            return Err(Error::input(format!(
                "the files of {name} hold the key or the token: move it"
            )));
        }
        let shared = || manifest.zygote.part_for(Language::of(&function));
        let choice = spec.zygote.clone().unwrap_or_else(shared);
        let zygote = choice.zygote(&function, base, &mut progress).map_err(Error::input)?;
        functions.push((function, zygote.digest));
        zygotes.push(zygote);
    }

    let amend = |policy: &mut Deployment| {
        for (listing, spec) in policy.functions.iter_mut().zip(specs.values()) {
            let pass = key.pass(&manifest.name, &listing.name);
            let service = spec.service.as_ref().map(|it| Service::new(it.port.get(), &pass));
            (listing.callable, listing.reach) =
                (!spec.stage_only, Reach { service, ..spec.reach() });
        }
        (policy.chains, policy.limits) = (chains, limits);
        (policy.persistent, policy.tcb_floor) = (persistent, trust.demands.tcb_floor);
        policy.shared = manifest.shared;
        allow_maintenance(policy);
    };
    let provider = Provider::with_key(key, &manifest.name, functions, amend);
    Ok((provider.map_err(Error::input)?, zygotes))
}

fn hand_over(
    nodes: &[Node],
    manifest: &Manifest,
    (provider, zygotes): (Provider, &[Zygote]),
    (key, trust): (&ProviderKey, &Trust),
    keep_previous: bool,
) -> Result<Deployed, Error> {
    let (mut claims, mut earlier) = (Vec::new(), Vec::new());
    for node in nodes {
        let standing = node.enrol(&key.public(), manifest.shared)?;
        claims.push(standing.claim()?);
        earlier.extend(standing.deployments()?.iter().map(SignedDeployment::revision));
    }
    let provider = provider.following(key, &earlier)?;
    manifest.maintenance.register(&provider)?;
    let (deployment, path) = (provider.deployment(), path_of(provider.deployment().hash()));

    for (node, claim) in nodes.iter().zip(&claims) {
        let monitor = trust.root.attest(claim, deployment, &trust.demands)?;
        node.manage(Method::PUT, &path, provider.seal_deployment(&monitor)?)?;
        for (index, (spec, zygote)) in manifest.functions.values().zip(zygotes).enumerate() {
            if spec
                .nodes
                .as_ref()
                .is_none_or(|urls| urls.iter().any(|url| node.endpoint.is_at(url)))
            {
                node.offer(zygote)?;
                let path = format!("{path}/functions/{index}");
                node.manage(Method::PUT, &path, provider.seal_function(index)?)?;
            }
        }
    }
    let (hash, mut withdrawn) = (*deployment.hash(), BTreeSet::new());
    if !keep_previous {
        delete_on_each(nodes, &format!("{path}/others"))?;
        let namesakes = earlier.iter().filter(|it| it.lineage == deployment.lineage());
        withdrawn.extend(namesakes.map(|it| it.hash).filter(|other| *other != hash));
    }
    Ok(Deployed { hash, withdrawn })
}

/// A function can read its own files, so one of its bugs could hand a secret among them to a caller.
fn holds_secret(function: &Function, key: &ProviderKey, nodes: &[Node]) -> bool {
    let (key, tokens) = (key.to_bytes(), nodes.iter().flat_map(|it| it.token.as_deref()));
    // Without its root, so that a copy from before a rotation is found too.
    let mut secrets = tokens.map(str::as_bytes).chain([&key[..key.len() - 32]]);
    secrets.any(|secret| memchr::memmem::find(function.code(), secret).is_some())
}

/// Has each of `nodes` forget a deployment.
pub fn withdraw(nodes: &[Node], deployment: &Digest) -> Result<(), Error> {
    delete_on_each(nodes, &path_of(deployment))
}

fn check_trust(key: &ProviderKey, trust: &Trust) -> Result<(), Error> {
    let (ours, theirs) = (key.realm(), trust.root.realm());
    if ours != theirs {
        return Err(Error::input(format!(
            "the key is for {ours} monitors, and not for {theirs} ones"
        )));
    }
    Ok(())
}
