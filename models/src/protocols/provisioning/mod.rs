//! A provider gives two deployments, their keys and their code to monitors that it attests.
//!
//! The first accepts broken firmware, so it is lost. The claims are about the second.

mod claims;

use std::collections::{BTreeMap, BTreeSet};

use crate::check::{Protocol, Step, step};
use crate::steps::attestation::{Evidence, accepted, boot, sealing_key};
use crate::steps::deployment::{Deployment, Policy, digest_of};
use crate::symbolic::*;
use crate::variant::{Guard, Variant};

struct Provisioning {
    variant: Variant,
    monitors: u8,
    evidence: Vec<Evidence>,
    /// The lax one, the strict one, and the host's copies of that with its key and with another.
    deployments: [Deployment; 4],
}

#[derive(Clone, Debug, PartialEq, Hash)]
struct State {
    host: Host,
    /// By monitor and by deployment's hash.
    keys: BTreeMap<(u8, Term), Term>,
    code: BTreeSet<(u8, Term, Term)>,
}

impl Provisioning {
    fn strict(&self) -> Deployment {
        self.deployments[1]
    }

    fn load(&self, state: &State, monitor: u8, deployment: &Deployment) -> Vec<Step<State>> {
        let (variant, host) = (self.variant, &state.host);
        let slot = (monitor, deployment.hash);
        let Some(&key) = state.keys.get(&slot) else {
            let keys = deployment.open(sealing_key(monitor), host, variant).into_iter();
            return keys
                .map(|key| step("Gate::deploy", state, |it| it.keys.extend([(slot, key)])))
                .collect();
        };
        let info = deployment.info("sealed function", variant);
        let open = |enc| host.plaintexts(hpke(key, enc, info), || host.values("code"));
        let all = host.public_keys("code's key").into_iter().flat_map(open);
        all.filter(|it| {
            variant.passes(Guard::CodeDigest, digest_of(*it) == deployment.policy.digest)
        })
        .map(|code| {
            step("Gate::open_function", state, |it| it.code.extend([(slot.0, slot.1, code)]))
        })
        .collect()
    }
}

impl Protocol for Provisioning {
    type State = State;

    fn new(variant: Variant) -> (Self, State) {
        let monitors = variant.bound(2, 3);
        let (mut host, evidence) = boot(monitors);
        let [lax, strict] = [0, 1].map(|it| Policy::honest(it, it).lax(it == 0).sign(variant));
        for (it, code) in [(lax, nth("code", 0)), (strict, nth("code", 1))] {
            // `Function::seal`.
            let (ephemeral, info) =
                (fresh("code's key", &[it.hash]), it.info("sealed function", variant));
            host.learn([it.signed, seal_to(public(it.key), ephemeral, info, code)]);
        }
        let [copy, other] = [strict.key, own("function key")]
            .map(|key| strict.policy.copied_by_host(public(own("broker key")), key));
        let state = State { host, keys: BTreeMap::new(), code: BTreeSet::new() };
        (Self { variant, monitors, evidence, deployments: [lax, strict, copy, other] }, state)
    }

    fn steps(&self, state: &State) -> Vec<Step<State>> {
        let mut steps = Vec::new();
        for deployment in &self.deployments {
            if deployment.is_honest() {
                for monitor in accepted(&self.evidence, deployment.policy.floor, self.variant) {
                    steps.push(step("Root::attest, SignedDeployment::seal", state, |it| {
                        it.host.learn(deployment.seal_to(monitor.sealing, self.variant));
                    }));
                }
            }
            steps.extend((0..self.monitors).flat_map(|it| self.load(state, it, deployment)));
        }
        steps
    }
}
