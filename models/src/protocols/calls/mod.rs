//! Sessionless calls to one of a deployment's two functions, which every honest monitor holds.

mod claims;

use std::collections::BTreeSet;

use crate::check::{Protocol, Step, step};
use crate::steps::attestation::{Evidence, SOUND, accepted, boot, signing_key};
use crate::steps::deployment::{Deployment, Policy};
use crate::symbolic::*;
use crate::variant::{Given, Guard, Variant};

struct Calls {
    variant: Variant,
    deployment: Deployment,
    attested: Vec<Evidence>,
    monitors: u8,
    calls: u8,
    runs: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
struct Run {
    /// The monitor's report, the request and the output.
    story: [Term; 3],
    reply_key: Term,
}

#[derive(Clone, Debug, PartialEq, Hash)]
struct State {
    host: Host,
    runs: Vec<Run>,
    /// The story that each caller believes, by its number.
    accepted: BTreeSet<(u8, [Term; 3])>,
}

/// A function's number, a nonce, salts and an input.
fn request(call: u8) -> Term {
    record("request", &[number(0), nth("nonce", call), nth("salts", call), nth("input", call)])
}

impl Calls {
    /// The function and the nonce, and the commitments to input and output.
    fn receipt(&self, [report, request, output]: [Term; 3]) -> Term {
        let [function, nonce, salts, input] = request.fields();
        let fields = [
            (Guard::ReceiptTarget, record("target", &[self.deployment.hash, function])),
            (Guard::ReceiptNonce, nonce),
            (Guard::ReceiptInput, hash("input commitment", &[salts, input])),
            (Guard::ReceiptOutput, hash("output commitment", &[salts, output])),
        ];
        let subject = fields.map(|(guard, it)| self.variant.bind(guard, it));
        record("receipt", &[report, record("subject", &subject)])
    }

    fn request_key(&self, ours: Term, theirs: Term) -> Term {
        hpke(ours, theirs, self.deployment.info("sealed call", self.variant))
    }

    /// `ReplyKey::derive`.
    fn reply_key(&self, request_key: Term, nonce: Term) -> Term {
        hash("reply key", &[request_key, self.variant.bind(Guard::ReplyNonce, nonce)])
    }

    fn run(&self, state: &State, steps: &mut Vec<Step<State>>) {
        let (host, index) = (&state.host, state.runs.len() as u8);
        let (output, nonce) = (nth("output", index), nth("reply nonce", index));
        let forged = || {
            let [nonces, salts, inputs] = ["nonce", "salts", "input"].map(|it| host.values(it));
            product("request", &[vec![number(0), number(1)], nonces, salts, inputs])
        };
        for enc in host.public_keys("caller key") {
            let key = self.request_key(self.deployment.key, enc);
            let reply_key = self.reply_key(key, nonce);
            for request in host.plaintexts(key, forged) {
                steps.extend((0..self.monitors).map(|monitor| {
                    step("Gate::open_call, Gate::seal_reply", state, |it| {
                        let story = [Evidence::of(monitor).report, request, output];
                        let receipt = sign(signing_key(monitor), self.receipt(story));
                        it.host
                            .learn([nonce, seal(reply_key, record("reply", &[output, receipt]))]);
                        it.runs.push(Run { story, reply_key });
                    })
                }));
            }
        }
    }

    fn accept(&self, state: &State, call: u8, monitor: &Evidence, steps: &mut Vec<Step<State>>) {
        let (host, outputs) = (&state.host, state.host.values("output"));
        let key = self.request_key(nth("caller key", call), public(self.deployment.key));
        let signer = self.variant.signer(Guard::ReceiptSignature, monitor.signing);
        let story = |output| [monitor.report, request(call), output];
        let forged = || {
            let receipts = || outputs.iter().map(|it| self.receipt(story(*it))).collect();
            product("reply", &[outputs.clone(), host.signatures((signer, "receipt"), receipts)])
        };
        for nonce in host.values("reply nonce") {
            for reply in host.plaintexts(self.reply_key(key, nonce), forged) {
                let [output, receipt] = reply.fields();
                if receipt.is_signed_by(signer) && receipt.body() == self.receipt(story(output)) {
                    steps.push(step("Pending::open, Receipt::verify", state, |it| {
                        it.accepted.insert((call, story(output)));
                    }));
                }
            }
        }
    }
}

impl Protocol for Calls {
    type State = State;

    fn new(variant: Variant) -> (Self, State) {
        // With the function key, the host can mix the fields of all requests.
        let (monitors, calls, runs) = match variant.is_given(Given::FunctionKey) {
            true => variant.bound((1, 1, 2), (2, 2, 2)),
            false => variant.bound((2, 2, 3), (2, 3, 4)),
        };
        let (mut host, evidence) = boot(monitors);
        let (deployment, attested) =
            (Policy::honest(0, 0).sign(variant), accepted(&evidence, SOUND, variant));
        let model = Self { variant, deployment, attested, monitors, calls, runs };
        host.learn([deployment.signed]);
        host.learn(variant.is_given(Given::FunctionKey).then_some(deployment.key));
        for call in 0..calls {
            // `Request::seal`.
            let info = deployment.info("sealed call", variant);
            host.learn([seal_to(
                public(deployment.key),
                nth("caller key", call),
                info,
                request(call),
            )]);
        }
        (model, State { host, runs: Vec::new(), accepted: BTreeSet::new() })
    }

    fn steps(&self, state: &State) -> Vec<Step<State>> {
        let mut steps = Vec::new();
        if state.runs.len() < self.runs.into() {
            self.run(state, &mut steps);
        }
        for call in (0..self.calls).filter(|call| state.accepted.iter().all(|it| it.0 != *call)) {
            self.attested.iter().for_each(|monitor| self.accept(state, call, monitor, &mut steps));
        }
        steps
    }
}
