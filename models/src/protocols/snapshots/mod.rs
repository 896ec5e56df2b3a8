//! One monitor writes sealed snapshots and another reads them, while their provider deploys anew.
//!
//! It deploys the same code twice, then other code, and then forbids snapshots. The host is a
//! provider whom the broker serves too, and has a broker of its own.

mod claims;

use crate::check::{Protocol, Step, step};
use crate::steps::attestation::{Evidence, SOUND, boot};
use crate::steps::deployment::{Deployment, Policy, broker_key, unpack};
use crate::steps::grant::{Application, Broker, Purpose};
use crate::symbolic::*;
use crate::variant::{Given, Guard, Variant};

const VERSIONS: usize = 4;
/// After its heading, a snapshot has this many frames of pages, and its last record.
const PAGES: u8 = 2;
const WRITER: u8 = 0;
const READER: u8 = 1;

struct Snapshots {
    variant: Variant,
    exports: usize,
    imports: usize,
    /// The provider's; the host's, with each broker; and the host's in the provider's name.
    deployments: Vec<Deployment>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Contents {
    id: Term,
    frames: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
struct State {
    host: Host,
    /// How many the provider has deployed. The writer holds them all.
    deployed: usize,
    /// The broker's, of the provider and of the host.
    current: [Deployment; 2],
    written: Vec<(Policy, Contents)>,
    /// With the deployment that serves it, and whether the provider had forbidden that.
    restored: Vec<(Policy, Contents, bool)>,
}

impl Snapshots {
    /// `FunctionKey::confirmation`, of the message that the provider posts now or of an earlier one.
    fn confirmation(&self, deployment: &Deployment, is_earlier: bool) -> Term {
        let message = self.variant.bind(Guard::ConfirmationNamesMessage, number(is_earlier.into()));
        hash("confirmation", &[deployment.key, message])
    }

    /// `snapshot::frame_key` and `FrameKey::advance`.
    fn frame_key(&self, secret: Term, heading: Term, place: usize) -> Term {
        let place = self.variant.bind(Guard::PlaceInKey, number(place as u8));
        hash("frame key", &[secret, heading, place])
    }

    fn broker<'a>(&self, state: &'a State) -> Broker<'a> {
        Broker { current: &state.current, variant: self.variant }
    }

    fn purposes(host: &Host) -> Vec<Purpose> {
        host.values("snapshot").into_iter().map(Purpose::Open).chain([Purpose::Seal]).collect()
    }

    fn ask(&self, state: &State, monitor: u8, count: usize) -> Vec<(Application, Term)> {
        let (host, nonce) = (&state.host, fresh("nonce", &[number(monitor), number(count as u8)]));
        let (keys, parcels) = (
            host.values("snapshot key"),
            self.deployments.iter().map(Deployment::parcel).collect(),
        );
        let seals = product("seal grant", &[host.values("snapshot"), keys.clone()]);
        let mut forged = [seals, product("open grant", &[keys, parcels])].concat();
        forged.retain(|it| host.knows(*it));
        let all = (&self.deployments[..], &Self::purposes(host)[..]);
        self.broker(state).ask(host, (monitor, nonce), all, || forged.clone())
    }

    /// `Broker::register`.
    fn register(&self, state: &mut State, new: Deployment) {
        let (variant, old) = (self.variant, state.current[0]);
        let is_newer = new == old || new.policy.issued > old.policy.issued;
        if variant.passes(Guard::NewerDeployment, is_newer || variant.is_given(Given::LostFiles))
            && !new.open(broker_key(), &state.host, variant).is_empty()
        {
            state.current[0] = new;
            state.host.learn([self.confirmation(&new, false)]);
        }
    }

    /// `MaintenanceSpec::register` and `hand_over`: one deployment is done, and the next is posted.
    fn deploy(&self, state: &mut State) {
        state.deployed += 1;
        if let Some(next) = self.deployments[..VERSIONS].get(state.deployed) {
            state.host.learn(next.seal_to(public(broker_key()), self.variant));
        }
    }

    fn write(&self, state: &State, steps: &mut Vec<Step<State>>) {
        let count = state.written.len();
        for (Application { deployment, purpose, .. }, grant) in self.ask(state, WRITER, count) {
            if !self.deployments[..state.deployed].contains(&deployment)
                || purpose != Purpose::Seal
                || grant.label != "seal grant"
            {
                continue;
            }
            let [id, secret] = grant.fields();
            let heading = record("heading", &[id, deployment.signed]);
            let page = |it| fresh("page", &[number(count as u8), number(it)]);
            let frames =
                (0..PAGES).map(|it| record("frame", &[deployment.policy.digest, page(it)]));
            let all = frames.clone().chain([record("end", &[])]).enumerate();
            steps.push(step("snapshot::write", state, |it| {
                let sealed =
                    all.map(|(place, it)| seal(self.frame_key(secret, heading, place), it));
                it.host.learn(sealed.chain([heading]));
                it.written.push((deployment.policy, Contents { id, frames: frames.collect() }));
            }));
        }
    }

    /// Each way in which the host can go on from the frames `so_far` to a snapshot's end.
    fn streams(
        &self,
        host: &Host,
        (secret, heading): (Term, Term),
        so_far: Vec<Term>,
    ) -> Vec<Vec<Term>> {
        let end = record("end", &[]);
        let forged = || {
            let frames = product("frame", &[host.values("function digest"), vec![own("page")]]);
            [frames, vec![end]].concat()
        };
        let mut streams = Vec::new();
        streams.extend((!self.variant.has(Guard::EndRecord)).then(|| so_far.clone()));
        for frame in host.plaintexts(self.frame_key(secret, heading, so_far.len()), forged) {
            if frame == end {
                streams.push(so_far.clone());
            } else if so_far.len() < PAGES.into() {
                let longer = [&so_far[..], &[frame]].concat();
                streams.extend(self.streams(host, (secret, heading), longer));
            }
        }
        streams
    }

    /// A read that fails, or that restores the host's own deployment, touches no claim.
    fn read(&self, state: &State, steps: &mut Vec<Step<State>>) {
        for (application, grant) in self.ask(state, READER, state.restored.len()) {
            let (Purpose::Open(id), "open grant") = (application.purpose, grant.label) else {
                continue;
            };
            // `Snapshot::open`.
            let ([secret, parcel], old) = (grant.fields(), application.deployment);
            let current = unpack(parcel, &self.deployments).filter(Deployment::is_honest);
            let Some(Deployment { policy, .. }) = current else { continue };
            let is_same =
                (policy.provider, policy.broker) == (old.policy.provider, old.policy.broker);
            let is_allowed = self.variant.passes(Guard::CurrentAllows, policy.may_move);
            if !self.variant.passes(Guard::SameLineage, is_same) || !is_allowed {
                continue;
            }
            let heading = record("heading", &[id, old.signed]);
            for mut frames in self.streams(&state.host, (secret, heading), Vec::new()) {
                frames.retain(|it| {
                    self.variant.passes(Guard::CodeIsListed, it.parts[0] == policy.digest)
                });
                steps.extend((!frames.is_empty()).then(|| {
                    step("snapshot::read", state, |it| {
                        it.host.learn(self.broker(state).grant(application));
                        let is_forbidden = it.deployed == VERSIONS;
                        it.restored.push((policy, Contents { id, frames }, is_forbidden));
                    })
                }));
            }
        }
    }

    /// The broker answers all that the host can ask for the monitors whose keys it has.
    fn grant_to_host(&self, state: &State) -> Vec<Term> {
        let (mut answers, purposes) = (Vec::new(), Self::purposes(&state.host));
        for &deployment in self.deployments.iter().filter(|it| it.parses(&state.host, self.variant))
        {
            for monitor in Evidence::rogues() {
                let all = purposes.iter().map(|it| Application::of_host(deployment, monitor, *it));
                answers.extend(all.filter_map(|it| self.broker(state).grant(it)));
            }
        }
        answers
    }
}

impl Protocol for Snapshots {
    type State = State;

    fn new(variant: Variant) -> (Self, State) {
        let [is_lax, reverts] = [Given::LaxFirst, Given::Revert].map(|it| variant.is_given(it));
        let [first, second, third, last] =
            [(1, 0), (2, 0), (3, 1), (if reverts { 0 } else { 4 }, 1)]
                .map(|(issued, code)| Policy::honest(issued, code));
        let honest = [first.lax(is_lax), second, third, Policy { may_move: false, ..last }];
        let mut deployments = Vec::from(honest.map(|it| it.sign(variant)));
        let (brokers, key) = ([broker_key(), own("broker key")], own("function key"));
        deployments.extend(brokers.map(|it| first.copied_by_host(public(it), key)));
        deployments.push(Policy::honest(9, 0).lax(true).sign_as(own("provider key"), key));

        let (host, current) = (boot(2).0, [deployments[0], deployments[VERSIONS]]);
        // With keys, the host has far more moves.
        let (exports, imports) = match variant.given {
            [] => variant.bound((2, 2), (3, 3)),
            _ if is_lax => variant.bound((1, 1), (2, 1)),
            _ => variant.bound((1, 2), (2, 3)),
        };
        let model = Self { variant, exports, imports, deployments };
        let mut state = State { host, deployed: 0, current, written: vec![], restored: vec![] };
        state.host.learn(variant.is_given(Given::BrokerKey).then(broker_key));
        let keys = model.deployments.iter().map(|it| it.key);
        state.host.learn(keys.filter(|_| variant.is_given(Given::FunctionKey)));
        state.host.learn(model.deployments[0].seal_to(public(broker_key()), variant));
        state
            .host
            .learn(reverts.then(|| model.confirmation(&model.deployments[VERSIONS - 1], true)));
        model.deploy(&mut state);
        (model, state)
    }

    fn steps(&self, state: &State) -> Vec<Step<State>> {
        // It only tells the host more, so no attack is lost by doing it first.
        let answers = self.grant_to_host(state);
        if !answers.iter().all(|it| state.host.knows(*it)) {
            return vec![step("Broker::grant, to the host's monitors", state, |it| {
                it.host.learn(answers)
            })];
        }
        let mut steps = Vec::new();
        if let Some(posted) = self.deployments[..VERSIONS].get(state.deployed)
            && self.variant.passes(
                Guard::RegistrationIsConfirmed,
                state.host.knows(self.confirmation(posted, false)),
            )
        {
            steps.push(step("Provider::check_confirmation", state, |it| self.deploy(it)));
        }
        let provider = state.current[0].policy.provider;
        for &new in self.deployments.iter().filter(|it| it.policy.provider == provider) {
            steps.push(step("Broker::register", state, |it| self.register(it, new)));
        }
        if state.written.len() < self.exports {
            self.write(state, &mut steps);
        }
        if state.restored.len() < self.imports {
            self.read(state, &mut steps);
        }
        steps
    }
}
