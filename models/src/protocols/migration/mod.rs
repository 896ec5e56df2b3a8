//! A session migrates from monitor 0 while its calls go on. All monitors hold its deployment.
//!
//! The stream has three frames: the deployment and a first round; the last round and the sealed
//! sessions; and the last key. The host is a provider too, with each broker.

mod claims;

use std::collections::{BTreeMap, BTreeSet};

use crate::check::{Protocol, Step, step};
use crate::steps::attestation::{Evidence, boot, sealing_key, signing_key};
use crate::steps::deployment::{Deployment, Policy, broker_key, provider_keys, unpack};
use crate::steps::grant::Broker;
use crate::steps::meeting::{Link, Meeting, Side};
use crate::symbolic::*;
use crate::variant::{Given, Guard, Variant};

const MONITORS: u8 = 3;

struct Migration {
    variant: Variant,
    calls: u8,
    /// The session's, and then the host's.
    deployments: [Deployment; 3],
    /// Each run of the procedure: its monitor, and the links that the host can give it.
    sources: Vec<(u8, Vec<Link>)>,
    destinations: Vec<(u8, Vec<Link>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Session {
    secret: Term,
    next: u8,
    state: Term,
}

/// How far a run has come, and on which link.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
enum Run {
    Greeted,
    /// It has sent the state that this many calls left.
    Copying(usize, u8),
    Frozen(usize, Session),
    Ready(usize),
    Over,
}

#[derive(Clone, Debug, PartialEq, Hash)]
struct State {
    host: Host,
    /// By monitor.
    live: BTreeMap<u8, Session>,
    sources: Vec<Run>,
    destinations: Vec<Run>,
    /// The number of each call that has run.
    calls: Vec<u8>,
    /// Each with its source's report.
    exported: BTreeSet<(Term, Session)>,
    imported: BTreeSet<(Term, Session)>,
}

fn call_key(secret: Term, call: u8) -> Term {
    hash("call key", &[secret, number(call)])
}

fn frame_key(secret: Term, place: u8) -> Term {
    hash("frame key", &[secret, number(place)])
}

fn is_secret(host: &Host) -> bool {
    ["session secret", "input", "state"].iter().all(|it| host.values(it) == [own(it)])
}

impl Migration {
    fn export(&self, state: &State, index: usize, steps: &mut Vec<Step<State>>) {
        let ((monitor, links), variant, deployment) =
            (&self.sources[index], self.variant, self.deployments[0]);
        let frame = |link: usize, place, it| seal(frame_key(links[link].sending, place), it);
        let (last_key, barrier) = (nth("last key", index as u8), record("barrier", &[]));
        match (state.sources[index], state.live.get(monitor)) {
            (Run::Greeted, Some(session)) => {
                let is_cleared = |it: &Link| it.cleared.contains(&deployment);
                let all = (0..links.len())
                    .filter(|it| variant.passes(Guard::SourceAsksBroker, is_cleared(&links[*it])));
                steps.extend(all.map(|link| {
                    step("Meeting::finish, Source::send_changes", state, |it| {
                        let round = record("round", &[deployment.parcel(), session.state]);
                        it.host.learn([frame(link, 0, round)]);
                        it.sources[index] = Run::Copying(link, session.next);
                    })
                }));
            }
            (Run::Copying(link, sent), Some(&session)) => {
                steps.push(step("Gate::freeze, Frozen::seal", state, |it| {
                    let is_sent = session.next != sent && variant.has(Guard::ChangesAreSent);
                    let change = if is_sent { session.state } else { number(0) };
                    let keys =
                        record("session", &[deployment.hash, session.secret, number(session.next)]);
                    it.host.learn([frame(
                        link,
                        1,
                        record("last round", &[change, seal(last_key, keys)]),
                    )]);
                    it.host.learn((!variant.has(Guard::LastKey)).then(|| frame(link, 2, last_key)));
                    it.live.retain(|its, _| its != monitor || !variant.has(Guard::Freeze));
                    it.exported.insert((Evidence::of(*monitor).report, session));
                    it.sources[index] = Run::Frozen(link, session);
                }));
            }
            (Run::Frozen(link, session), _) => {
                steps.push(step("a failure, Frozen::drop", state, |it| {
                    it.live.entry(*monitor).or_insert(session);
                    it.sources[index] = Run::Over;
                }));
                let replies =
                    state.host.plaintexts(frame_key(links[link].receiving, 0), || vec![barrier]);
                steps.extend(replies.contains(&barrier).then(|| {
                    step("Source::barrier, Leaving::erase", state, |it| {
                        it.host.learn([frame(link, 2, last_key)]);
                        if variant.has(Guard::EraseBeforeLastKey) {
                            it.live.remove(monitor);
                            it.sources[index] = Run::Over;
                        }
                    })
                }));
            }
            _ => {}
        }
    }

    /// Each way to fill the first two frames: the deployment, the state and the sealed sessions.
    fn receive(&self, host: &Host, link: &Link) -> Vec<(Deployment, Term, Term)> {
        let rounds = host.plaintexts(frame_key(link.receiving, 0), || {
            product("round", &[self.deployments.map(|it| it.parcel()).into(), host.values("state")])
        });
        let last_rounds = host.plaintexts(frame_key(link.receiving, 1), || {
            let targets = self.deployments.map(|it| it.hash).into();
            let all =
                product("session", &[targets, host.values("session secret"), vec![number(0)]]);
            let sealed = all.into_iter().map(|it| seal(own("last key"), it)).collect();
            product("last round", &[vec![number(0)], sealed])
        });
        let mut streams = Vec::new();
        for [parcel, first] in rounds.into_iter().map(Term::fields) {
            let is_cleared = |it: &_| {
                self.variant.passes(Guard::DestinationAsksBroker, link.cleared.contains(it))
            };
            let Some(deployment) = unpack(parcel, &self.deployments).filter(is_cleared) else {
                continue;
            };
            streams.extend(last_rounds.iter().map(|it| it.fields()).map(|[change, sealed]| {
                (deployment, if change == number(0) { first } else { change }, sealed)
            }));
        }
        streams
    }

    /// What it has received is chosen anew at the end, which only gives the host more choice.
    fn import(&self, state: &State, index: usize, steps: &mut Vec<Step<State>>) {
        let ((monitor, links), host) = (&self.destinations[index], &state.host);
        match state.destinations[index] {
            Run::Greeted => {
                let all = (0..links.len()).filter(|it| !self.receive(host, &links[*it]).is_empty());
                steps.extend(all.map(|link| {
                    step("Meeting::finish, destination::run", state, |it| {
                        it.host.learn([seal(
                            frame_key(links[link].sending, 0),
                            record("barrier", &[]),
                        )]);
                        it.destinations[index] = Run::Ready(link);
                    })
                }));
            }
            Run::Ready(link) => {
                let link = &links[link];
                let keys =
                    host.plaintexts(frame_key(link.receiving, 2), || host.values("last key"));
                for (deployment, its_state, sealed) in self.receive(host, link) {
                    let ([target, secret, next], key) = (sealed.parts[1].fields(), sealed.parts[0]);
                    let session = Session { secret, next: next.value(), state: its_state };
                    // A session of the host's own deployment touches no claim.
                    if keys.contains(&key)
                        && self.variant.passes(Guard::SessionIsCleared, target == deployment.hash)
                        && target == self.deployments[0].hash
                    {
                        steps.push(step("Gate::welcome", state, |it| {
                            it.live.entry(*monitor).or_insert(session);
                            it.imported.insert((link.peer.report, session));
                            it.destinations[index] = Run::Over;
                        }));
                    }
                }
            }
            _ => {}
        }
    }
}

impl Protocol for Migration {
    type State = State;

    fn new(variant: Variant) -> (Self, State) {
        let (mut host, calls) = (boot(MONITORS).0, variant.bound(1, 2));
        let its = Policy::honest(0, 0).lax(variant.is_given(Given::LaxFirst)).sign(variant);
        let current = match variant.is_given(Given::LaxLater) {
            true => Policy::honest(1, 0).lax(true).sign(variant),
            false => its,
        };
        let [known, other] = [broker_key(), own("broker key")]
            .map(|it| its.policy.copied_by_host(public(it), own("function key")));
        let session = Session { secret: nth("session secret", 0), next: 0, state: nth("state", 0) };
        host.learn([its.signed, current.signed]);
        host.learn((0..calls).map(|it| seal(call_key(session.secret, it), nth("input", it))));
        host.learn(variant.is_given(Given::FunctionKey).then_some(its.key));
        host.learn(variant.is_given(Given::BrokerKey).then(broker_key));

        let runs = variant.bound([&[0, 0][..], &[1, 2]], [&[0, 0, 1], &[1, 2]]);
        let meetings =
            [(Side::Source, runs[0]), (Side::Destination, runs[1])].map(|(side, monitors)| {
                let start =
                    |(run, monitor): (u8, &u8)| Meeting::start(*monitor, side, run, variant);
                (0..).zip(monitors).map(start).collect::<Vec<_>>()
            });
        host.learn(meetings.iter().flatten().map(Meeting::greeting));
        let (broker, deployments) =
            (Broker { current: &[current, known], variant }, [its, known, other]);
        let [sources, destinations] = meetings.map(|meetings| {
            let links =
                |it: &Meeting| (it.monitor, it.links(&host, MONITORS, &broker, &deployments));
            meetings.iter().map(links).collect::<Vec<_>>()
        });
        let state = State {
            host,
            live: [(0, session)].into(),
            sources: vec![Run::Greeted; sources.len()],
            destinations: vec![Run::Greeted; destinations.len()],
            calls: Vec::new(),
            exported: BTreeSet::new(),
            imported: BTreeSet::new(),
        };
        (Self { variant, calls, deployments, sources, destinations }, state)
    }

    fn steps(&self, state: &State) -> Vec<Step<State>> {
        let mut steps = Vec::new();
        for (&monitor, &Session { secret, next, .. }) in
            state.live.iter().filter(|it| it.1.next < self.calls)
        {
            if !state.host.plaintexts(call_key(secret, next), || vec![own("input")]).is_empty() {
                steps.push(step("Gate::open_call, Gate::seal_reply", state, |it| {
                    it.live.insert(
                        monitor,
                        Session { secret, next: next + 1, state: nth("state", next + 1) },
                    );
                    it.calls.push(next);
                }));
            }
        }
        (0..self.sources.len()).for_each(|it| self.export(state, it, &mut steps));
        (0..self.destinations.len()).for_each(|it| self.import(state, it, &mut steps));
        steps
    }
}
