//! A provider amends its lineup, a node follows that, and the broker gives keys by it.
//!
//! The provider adds each deployment once. The host is a provider whom the broker serves too.

mod claims;
mod lineup;

use std::collections::BTreeSet;

use self::lineup::Lineup;
use crate::check::{Protocol, Step, step};
use crate::steps::attestation::{Evidence, SOUND, accepted, boot};
use crate::steps::deployment::{Deployment, Policy, broker_key, provider_keys};
use crate::steps::grant::{Application, Broker, Purpose, authenticated};
use crate::symbolic::*;
use crate::variant::{Given, Guard, Variant};

/// The honest monitor that runs on no operator's host.
const STRANGER: u8 = 1;
/// The serial of each lineup that the host signs.
const FORGED: u8 = 100;

struct Fleet {
    variant: Variant,
    amendments: u8,
    /// The honest one, and the host.
    providers: [Term; 2],
    deployments: Vec<Deployment>,
    /// The provider, the deployment and the monitor of each that passes the operator's and the
    /// report's checks.
    requests: Vec<(usize, usize, Evidence)>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
struct State {
    host: Host,
    /// All that the provider has signed, whose count is its clock, and what it has added.
    signed: Vec<Term>,
    added: u8,
    /// All that the broker has taken.
    taken: BTreeSet<Term>,
    /// The broker's lineup and keys of each provider.
    kept: [(Lineup, u8); 2],
    /// The highest serial that the broker has had of the honest one, and all that has left those.
    highest: u8,
    withdrawn: u8,
    /// The node's serial, and its highest.
    followed: [u8; 2],
    /// To whom each key has gone, and whether it was listed then.
    given: BTreeSet<(usize, Term, bool)>,
}

impl Fleet {
    /// `Lineup::parse`: each that the host can pass off as this provider's.
    fn lineups(&self, state: &State, provider: usize) -> Vec<Lineup> {
        let key = self.providers[provider];
        let replaces = state.kept[provider].0.name(key, self.variant);
        let forged = || vec![Lineup { serial: FORGED, replaces, entries: 1 }.term(key)];
        let signer = self.variant.signer(Guard::LineupSignature, key);
        state.host.signatures((signer, "lineup"), forged).into_iter().map(Lineup::parse).collect()
    }

    /// The client's `Broker::amend`, on the `old` lineup that the host has shown it.
    fn sign(&self, state: &mut State, old: Lineup, index: usize) -> Lineup {
        let (variant, provider) = (self.variant, self.providers[0]);
        let now = if variant.is_given(Given::SlowClock) { 0 } else { state.signed.len() as u8 + 1 };
        let (serial, entries) = (now.max(old.serial + 1), old.entries ^ 1 << index);
        let lineup = Lineup { serial, replaces: old.name(provider, variant), entries };
        state.host.learn([sign(provider_keys()[0], lineup.term(provider))]);
        state.host.learn(self.deployments[index].seal_to(public(broker_key()), variant));
        state.signed.push(lineup.term(provider));
        state.added |= 1 << index;
        lineup
    }

    /// The key of `Amendment::confirm`, for the provider's amendment of this number.
    fn confirmation_key(&self, amendment: u8, enc: Term, lineup: Term) -> Term {
        let secrets = [enc, public(broker_key())].map(|it| agree(nth("reply key", amendment), it));
        let info = self.variant.bind(Guard::ConfirmationNamesAmendment, lineup);
        authenticated(secrets, info, self.variant)
    }

    /// Whether the host can pass the check that `Amendment::new` gives.
    fn is_confirmed(&self, state: &State, amendment: u8) -> bool {
        let (host, lineup) = (&state.host, state.signed[usize::from(amendment)]);
        let mut keys = host
            .public_keys("confirming key")
            .into_iter()
            .map(|enc| self.confirmation_key(amendment, enc, lineup));
        keys.any(|key| host.knows(seal(key, record("confirmation", &[]))))
    }

    /// `Deployments::amend`. The `addition` is a set of at most one.
    fn amend(
        &self,
        state: &State,
        provider: usize,
        new: Lineup,
        addition: u8,
    ) -> Option<Step<State>> {
        let (variant, (old, keys)) = (self.variant, state.kept[provider]);
        let key = self.providers[provider];
        let is_next = variant
            .passes(Guard::ReplacesPresent, new.replaces == old.name(key, variant))
            && old.serial < new.serial;
        let is_taken = variant.passes(Guard::NotOvertaken, is_next)
            && variant.passes(Guard::KeyForEachEntry, new.entries & !(old.entries | addition) == 0);
        let staying = if variant.has(Guard::KeyIsListed) { new.entries } else { u8::MAX };
        is_taken.then(|| {
            step("Deployments::amend", state, |it| {
                it.kept[provider] = (new, (keys | addition) & staying);
                it.taken.insert(new.term(key));
                // The host can put in any reply key, and is given the answer to each.
                let enc = public(fresh("confirming key", &[new.term(key)]));
                let keys =
                    (0..self.amendments).map(|it| self.confirmation_key(it, enc, new.term(key)));
                it.host.learn(keys.map(|it| seal(it, record("confirmation", &[]))).chain([enc]));
                if provider == 0 {
                    it.highest = it.highest.max(new.serial);
                    it.withdrawn |= old.entries & !new.entries;
                }
            })
        })
    }

    /// The broker answers every request for a key that the host can make now.
    fn give_keys(&self, state: &mut State) {
        let (variant, kept) = (self.variant, state.kept);
        let is_listed = |index: usize| kept[0].0.entries & 1 << index != 0;
        for &(provider, index, monitor) in &self.requests {
            // `Deployments::listed`.
            let ((lineup, keys), deployment) = (kept[provider], self.deployments[index]);
            let is_its = deployment.policy.provider == self.providers[provider];
            if variant.passes(Guard::KeyIsListed, lineup.entries & 1 << index != 0)
                && keys & 1 << index != 0
                && variant.passes(Guard::KeyIsProviders, is_its)
                && state.given.insert((index, monitor.sealing, is_listed(index)))
            {
                state.host.learn(deployment.seal_to(monitor.sealing, variant));
            }
        }
        // The grant that opens a snapshot has the key in it too.
        let broker = Broker { current: &self.deployments[..1], variant };
        let purpose = Purpose::Open(own("snapshot"));
        for monitor in [0, STRANGER].map(Evidence::of) {
            if broker.grant(Application::of_host(self.deployments[0], monitor, purpose)).is_some() {
                state.given.insert((0, monitor.sealing, is_listed(0)));
            }
        }
    }
}

impl Protocol for Fleet {
    type State = State;

    fn new(variant: Variant) -> (Self, State) {
        let ((mut host, evidence), (count, amendments)) = (boot(2), variant.bound((2, 4), (3, 5)));
        let may_move = !variant.has(Guard::FleetsCannotMove);
        let deployments: Vec<_> = (0..count)
            .map(|it| Policy { may_move, ..Policy::honest(it, it) }.sign(variant))
            .collect();
        let (providers, operator) =
            ([provider_keys()[0], own("provider key")].map(public), nth("operator key", 0));

        let mut requests = Vec::new();
        for monitor in accepted(&evidence, SOUND, variant) {
            for (provider, index) in (0..count).flat_map(|it| [(0, it), (1, it)]) {
                let request =
                    record("key request", &[number(provider), number(index), monitor.term()]);
                // `Broker::key`. The host has the operator's nodes sign for any report.
                host.learn((monitor != Evidence::of(STRANGER)).then(|| sign(operator, request)));
                let signer = variant.signer(Guard::OperatorSignature, public(operator));
                let all = host.signatures((signer, "key request"), || vec![request]);
                if all.iter().any(|it| it.body() == request) {
                    requests.push((provider.into(), index.into(), monitor));
                }
            }
        }
        let model = Self { variant, amendments, providers, deployments, requests };
        let mut state = State { host, ..State::default() };
        state.host.learn((0..amendments).map(|it| public(nth("reply key", it))));
        let first = model.sign(&mut state, Lineup::default(), 0);
        let (_, state) = model.amend(&state, 0, first, 1).expect("the first lineup is taken");
        (model, state)
    }

    fn steps(&self, state: &State) -> Vec<Step<State>> {
        // It only tells the host more, so no attack is lost by doing it first.
        let giving = step("Broker::provision, Broker::grant", state, |it| self.give_keys(it));
        if giving.1 != *state {
            return vec![giving];
        }
        let (mut steps, host, variant) = (Vec::new(), &state.host, self.variant);
        let lineups = [0, 1].map(|provider| self.lineups(state, provider));
        let mut additions = vec![0];
        for (index, deployment) in self.deployments.iter().enumerate() {
            additions
                .extend(deployment.open(broker_key(), host, variant).first().map(|_| 1 << index));
            for &old in lineups[0].iter().chain([&Lineup::default()]) {
                let is_withdrawal = old.entries & 1 << index != 0;
                if state.signed.len() < self.amendments.into()
                    && (is_withdrawal || state.added & 1 << index == 0)
                {
                    let name = if is_withdrawal { "Broker::withdraw" } else { "fleet::publish" };
                    steps.push(step(name, state, |it| _ = self.sign(it, old, index)));
                }
            }
        }
        for (provider, lineups) in lineups.iter().enumerate() {
            for &new in lineups {
                steps.extend(
                    additions.iter().filter_map(|it| self.amend(state, provider, new, *it)),
                );
            }
        }
        let [followed, highest] = state.followed;
        let serials = lineups[0].iter().map(|it| it.serial);
        for serial in serials.filter(|it| variant.passes(Guard::NodeKeepsNewest, *it > followed)) {
            let followed = [serial, highest.max(serial)];
            steps.push(step("Follower::read_lineup", state, |it| it.followed = followed));
        }
        if variant.is_given(Given::LostFiles) {
            steps
                .push(step("the broker loses its files", state, |it| it.kept = Default::default()));
        }
        steps
    }
}
