//! Sessions: the handshake, numbered calls on two vCPUs, and a leak of every lasting key.
//!
//! The function is the worst for secrecy: each call's output is its whole new state.

mod claims;

use std::collections::BTreeMap;

use crate::check::{Protocol, Step, step};
use crate::steps::attestation::{Evidence, SOUND, accepted, boot, sealing_key, signing_key};
use crate::steps::deployment::provider_keys;
use crate::symbolic::*;
use crate::variant::{Guard, Variant};

struct Sessions {
    variant: Variant,
    attested: Vec<Evidence>,
    calls: u8,
    welcomes: u8,
}

/// One end of a session.
#[derive(Clone, Debug, PartialEq, Hash)]
struct End {
    monitor: Evidence,
    secret: Term,
    history: Term,
    /// The input and the output of each call so far.
    calls: Vec<[Term; 2]>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
struct State {
    host: Host,
    /// The monitor that the caller has sent its hello to.
    greeted: Option<Evidence>,
    caller: Option<End>,
    /// The monitors' ends, by monitor and in the order of their welcomes.
    open: BTreeMap<(u8, u8), End>,
    /// The session, number and input of a call that a vCPU has decrypted, and not yet begun.
    stalled: Option<((u8, u8), u8, Term)>,
    has_leaked: bool,
}

const MONITORS: u8 = 2;

fn hello(monitor: Evidence, ephemeral: Term) -> Term {
    record("hello", &[monitor.report, ephemeral])
}

impl End {
    /// `Session::agree`.
    fn new(monitor: Evidence, ours: Term, theirs: Term, welcome: Term) -> Self {
        let history = hash("history", &[welcome]);
        let secret = hash("session secret", &[agree(ours, theirs), history]);
        Self { monitor, secret, history, calls: Vec::new() }
    }

    fn next(&self) -> u8 {
        self.calls.len() as u8
    }

    /// `Session::turn`.
    fn call_key(&self, call: u8, variant: Variant) -> Term {
        hash("call key", &[self.secret, variant.bind(Guard::NumberInKey, number(call))])
    }

    fn reply_key(&self) -> Term {
        hash("reply key", &[self.secret, self.history])
    }

    fn receipt(&self, call: [Term; 2]) -> Term {
        record("receipt", &[self.history, number(self.next()), hash("commitments", &call)])
    }

    /// `Session::after`.
    fn advance(&mut self, call: [Term; 2]) {
        self.history = hash("history", &[self.receipt(call)]);
        self.calls.push(call);
    }
}

impl Sessions {
    fn welcome(&self, hello: Term, ephemeral: Term) -> Term {
        let hello = self.variant.bind(Guard::WelcomeNamesHello, hash("hello hash", &[hello]));
        record("welcome", &[hello, ephemeral])
    }

    /// `Session::seal`.
    fn send_next(&self, state: &mut State) {
        let due = state.caller.as_ref().filter(|it| it.next() < self.calls);
        let seal = |it: &End| seal(it.call_key(it.next(), self.variant), nth("input", it.next()));
        state.host.learn(due.map(seal));
    }

    fn caller(&self, state: &State, steps: &mut Vec<Step<State>>) {
        let (host, ours) = (&state.host, nth("caller key", 0));
        match (state.greeted, &state.caller) {
            // Whoever has a monitor's key can pose as it from then on.
            (_, None) if state.has_leaked => {}
            (None, _) => steps.extend(self.attested.iter().map(|&monitor| {
                step("Root::attest, Handshake::start", state, |it| {
                    it.host.learn([hello(monitor, public(ours))]);
                    it.greeted = Some(monitor);
                })
            })),
            (Some(monitor), None) => {
                let expected = |theirs| self.welcome(hello(monitor, public(ours)), theirs);
                let signer = self.variant.signer(Guard::WelcomeSignature, monitor.signing);
                let forged = || host.public_keys("monitor key").into_iter().map(expected).collect();
                for signed in host.signatures((signer, "welcome"), forged) {
                    let [_, theirs] = signed.body().fields();
                    if signed.body() == expected(theirs) {
                        steps.push(step("Handshake::finish, Session::seal", state, |it| {
                            it.caller = Some(End::new(monitor, ours, theirs, signed.body()));
                            self.send_next(it);
                        }));
                    }
                }
            }
            (_, Some(end)) => {
                let call = |output| [nth("input", end.next()), output];
                let forged = || {
                    let outputs = host.values("output");
                    let receipts = || outputs.iter().map(|it| end.receipt(call(*it))).collect();
                    let receipts = host.signatures((end.monitor.signing, "receipt"), receipts);
                    product("reply", &[outputs, receipts])
                };
                for [output, signed] in
                    host.plaintexts(end.reply_key(), forged).into_iter().map(Term::fields)
                {
                    if signed.is_signed_by(end.monitor.signing)
                        && signed.body() == end.receipt(call(output))
                    {
                        steps.push(step("PendingInSession::open, Session::seal", state, |it| {
                            it.caller.iter_mut().for_each(|end| end.advance(call(output)));
                            self.send_next(it);
                        }));
                    }
                }
            }
        }
    }

    fn open_session(&self, state: &State, monitor: u8, steps: &mut Vec<Step<State>>) {
        let index = state.open.keys().filter(|it| it.0 == monitor).count() as u8;
        let ours = match self.variant.has(Guard::EphemeralKeys) {
            true => fresh("monitor key", &[number(monitor), number(index)]),
            false => sealing_key(monitor),
        };
        for theirs in state.host.public_keys("caller key") {
            let welcome = self.welcome(hello(Evidence::of(monitor), theirs), public(ours));
            steps.push(step("Gate::open_session", state, |it| {
                it.host.learn([sign(signing_key(monitor), welcome)]);
                let end = End::new(Evidence::of(monitor), ours, theirs, welcome);
                it.open.insert((monitor, index), end);
            }));
        }
    }

    fn run(state: &mut State, place: (u8, u8), input: Term) {
        let end = state.open.get_mut(&place).expect("no session is closed");
        let output = fresh("output", &[end.secret, number(end.next())]);
        let receipt = sign(signing_key(place.0), end.receipt([input, output]));
        state.host.learn([seal(end.reply_key(), record("reply", &[output, receipt]))]);
        end.advance([input, output]);
    }

    fn call(&self, state: &State, place: (u8, u8), end: &End, steps: &mut Vec<Step<State>>) {
        let (variant, host) = (self.variant, &state.host);
        for call in
            (0..self.calls).filter(|it| variant.passes(Guard::NumberIsDue, *it == end.next()))
        {
            for input in host.plaintexts(end.call_key(call, variant), || host.values("input")) {
                let run = |it: &mut State| Self::run(it, place, input);
                steps.push(step("Gate::open_call, Gate::seal_reply", state, run));
                if state.stalled.is_none() {
                    let stall = |it: &mut State| it.stalled = Some((place, call, input));
                    steps.push(step("Sessions::turn, on another vCPU", state, stall));
                }
            }
        }
        if let Some((_, call, input)) = state.stalled.filter(|it| it.0 == place)
            && variant.passes(Guard::NumberIsStillDue, call == end.next())
        {
            steps.push(step("Sessions::take, Gate::seal_reply, on that vCPU", state, |it| {
                it.stalled = None;
                Self::run(it, place, input);
            }));
        }
    }
}

impl State {
    /// The monitors' ends of the caller's session.
    fn peers(&self) -> impl Iterator<Item = &End> {
        let is_peer = |it: &End, ours: &End| (it.monitor, it.secret) == (ours.monitor, ours.secret);
        self.open.values().filter(move |it| self.caller.iter().any(|ours| is_peer(it, ours)))
    }

    fn is_secret(&self) -> bool {
        let secrets = self.peers().flat_map(|it| it.calls.concat());
        !secrets.chain([nth("input", 0)]).any(|it| self.host.knows(it))
    }
}

impl Protocol for Sessions {
    type State = State;

    fn new(variant: Variant) -> (Self, State) {
        let ((host, evidence), (calls, welcomes)) = (boot(MONITORS), variant.bound((2, 2), (3, 3)));
        let (greeted, caller, open, stalled) = Default::default();
        (
            Self { variant, attested: accepted(&evidence, SOUND, variant), calls, welcomes },
            State { host, greeted, caller, open, stalled, has_leaked: false },
        )
    }

    fn steps(&self, state: &State) -> Vec<Step<State>> {
        let mut steps = vec![step("the provider's and the monitors' keys leak", state, |it| {
            let monitors = (0..MONITORS).flat_map(|it| [signing_key(it), sealing_key(it)]);
            it.host.learn(monitors.chain(provider_keys()));
            it.has_leaked = true;
        })];
        self.caller(state, &mut steps);
        if state.open.len() < self.welcomes.into() {
            (0..MONITORS).for_each(|monitor| self.open_session(state, monitor, &mut steps));
        }
        for (place, end) in state.open.iter().filter(|it| it.1.next() < self.calls) {
            self.call(state, *place, end, &mut steps);
        }
        steps
    }
}
