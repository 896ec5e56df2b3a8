//! An honest provider and its callers. They are the oracle for answers.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use hushfire_client::{
    Claim, Demands, Encoding, Evidence, Monitor, Payload, Pending, Provider, ProviderKey, Realm,
    Root, Status, rng,
};
use hushfire_protocol::mailbox::Operation;
use hushfire_protocol::trust::{Handshake, PendingInSession, Request, Session};

use crate::launch::{Identity, WORKERS};
use crate::scene::Scene;
use crate::tally::{Outcome, Tally};
use crate::workload::{NAME, Question, Questions, Workload};

/// What comes before the calls. Each is sent until it is answered.
const SET_UP: [Operation; 5] = {
    use Operation::*;
    [PrepareVcpus, Attest, LoadZygote, Deploy, LoadFunction]
};
const AFTER_WITHDRAWAL: usize = 2;
/// Bytes past a reply's header, whose plaintext is the same each time that its call runs.
const CIPHERTEXT: Range<usize> = 56..72;

#[derive(Clone)]
pub struct Message {
    pub operation: Operation,
    pub bytes: Rc<[u8]>,
    /// All copies of a message have the same one.
    sender: Option<Rc<RefCell<Sender>>>,
}

enum Sender {
    Hello(Option<Handshake>),
    /// With the [`CIPHERTEXT`] of each reply so far.
    Call(Question, Pending, Vec<Vec<u8>>),
    /// `None` once the monitor has replied.
    InSession(Question, Option<PendingInSession>),
}

impl Message {
    pub fn new(operation: Operation, bytes: &[u8]) -> Self {
        Self { operation, bytes: bytes.into(), sender: None }
    }

    fn from(sender: Sender, operation: Operation, bytes: &[u8]) -> Self {
        Self { sender: Some(Rc::new(sender.into())), ..Self::new(operation, bytes) }
    }

    pub fn has_sender(&self) -> bool {
        self.sender.is_some()
    }
}

pub struct Callers<'a> {
    workload: &'a Workload,
    questions: Questions<'a>,
    provider: Provider,
    identity: Identity,
    monitor: Option<Monitor>,
    /// How much of [`SET_UP`] is done.
    stage: usize,
    /// Those between two calls, each with its [`Question::history`].
    sessions: Vec<(Session, u64)>,
}

impl<'a> Callers<'a> {
    pub fn new(workload: &'a Workload, identity: Identity, scene: &mut Scene) -> Self {
        let questions = Questions::new(workload, &mut scene.dice, &mut scene.secrets);
        let key = ProviderKey::generate(Realm::Simulated, &mut rng());
        let functions = vec![(workload.function(&questions.code), workload.zygote)];
        let provider =
            Provider::with_key(&key, "test", functions, |it| it.persistent = scene.dice.bool());
        let provider = provider.unwrap();
        let function_key = key.function_key(provider.deployment().policy());
        scene.secrets.plant_field("the function key", &function_key, "/seed");
        Self {
            workload,
            questions,
            provider,
            identity,
            monitor: None,
            stage: 0,
            sessions: Vec::new(),
        }
    }

    pub fn has_prepared_vcpus(&self) -> bool {
        self.stage > 0
    }

    pub fn next_message(&mut self, scene: &mut Scene) -> Message {
        if let Some(&operation) = SET_UP.get(self.stage) {
            return Message::new(operation, &self.set_up(operation));
        }
        let (deployment, dice) = (self.provider.deployment(), &mut scene.dice);
        match dice.u32(..100) {
            0 => Message::new(Operation::Withdraw, deployment.hash()),
            1 => Message::new(Operation::ExpireSessions, &[]),
            2..5 => Message::new(Operation::Tidy, &[]),
            5..9 => Message::new(Operation::Maintain, b"reclaim\x004"),
            9..45 => self.call(None, scene),
            _ if self.sessions.len() > dice.usize(..2) => {
                let session = self.sessions.swap_remove(dice.usize(..self.sessions.len()));
                self.call(Some(session), scene)
            }
            _ => {
                let monitor = self.monitor.as_ref().unwrap();
                let (hello, ours) =
                    Handshake::start(deployment, NAME, monitor, &mut rng()).unwrap();
                Message::from(Sender::Hello(Some(ours)), Operation::OpenSession, &hello)
            }
        }
    }

    /// Other code under the function's name. Anyone can seal that to the deployment.
    pub fn forged_function(&self) -> Message {
        let sealed = self.workload.function(&[0; 32]).seal(self.provider.deployment(), &mut rng());
        Message::new(Operation::LoadFunction, &sealed.unwrap())
    }

    fn set_up(&self, operation: Operation) -> Vec<u8> {
        match operation {
            Operation::PrepareVcpus => vec![WORKERS + 1],
            Operation::LoadZygote => self.workload.index.clone(),
            Operation::Deploy => {
                self.provider.seal_deployment(self.monitor.as_ref().unwrap()).unwrap()
            }
            Operation::LoadFunction => self.provider.seal_functions().next().unwrap().unwrap(),
            _ => Vec::new(),
        }
    }

    fn call(&self, session: Option<(Session, u64)>, scene: &mut Scene) -> Message {
        let history = session.as_ref().map_or(0, |it| it.1);
        let question = self.questions.ask(history, scene.is_timed, &mut scene.dice);
        let input = Payload { encoding: Encoding::Raw, bytes: &question.input };
        let request =
            Request { input, unix_nanos: self.provider.deployment().policy().issued_unix_nanos };
        if let Some((session, _)) = session {
            let (sealed, pending) = session.seal(&request, &mut rng()).unwrap();
            return Message::from(
                Sender::InSession(question, Some(pending)),
                Operation::Call,
                &sealed,
            );
        }
        let (sealed, pending) = request.seal(self.provider.deployment(), NAME, &mut rng()).unwrap();
        scene.secrets.plant_field("a reply's key", &pending, "/reply_key/secret");
        Message::from(Sender::Call(question, pending, Vec::new()), Operation::Call, &sealed)
    }

    /// Notes that a message which no caller waits for has been answered, just as it was sent.
    pub fn confirm(&mut self, message: &Message, reply: &[u8]) -> Outcome {
        if message.operation == Operation::Attest && self.monitor.is_none() {
            let Identity { memory_mib, digest } = self.identity;
            let claim = Claim {
                memory_mib,
                vcpu_count: WORKERS,
                evidence: Evidence::parse(reply).unwrap(),
            };
            let demands = Demands { other_digests: vec![digest], ..Demands::default() };
            let monitor = Root::Simulator.attest(&claim, self.provider.deployment(), &demands);
            self.monitor = Some(monitor.expect("the monitor has taken a false report"));
        }
        if message.operation == Operation::Withdraw {
            (self.stage, self.sessions) = (AFTER_WITHDRAWAL, Vec::new());
        } else if SET_UP.get(self.stage) == Some(&message.operation) {
            self.stage += 1;
        }
        Outcome::Right
    }

    /// The monitor has made `reply`, and the host hands the sender `handed`, if anything.
    pub fn judge(
        &mut self,
        message: &Message,
        (reply, handed): (&[u8], Option<Vec<u8>>),
        scene: &mut Scene,
        tally: &mut Tally,
    ) -> Outcome {
        let monitor = self.monitor.as_ref().unwrap();
        let sender = &mut *message.sender.as_ref().unwrap().borrow_mut();
        let is_sealed = reply.starts_with(b"hushfire\x0csealed reply");
        let (question, opened) = match sender {
            Sender::Hello(ours) => {
                let Some((ours, handed)) = ours.take().zip(handed) else {
                    return Outcome::Unanswered;
                };
                let Ok(session) = ours.finish(&handed, monitor) else { return Outcome::Refused };
                scene.secrets.plant_field("a session's key", &session, "/secret");
                self.sessions.push((session, 0));
                return Outcome::Right;
            }
            _ if !is_sealed => return Outcome::Unanswered,
            Sender::Call(question, pending, earlier) => {
                let ciphertext = reply[CIPHERTEXT].to_vec();
                assert!(!earlier.contains(&ciphertext), "two replies are sealed under one key");
                earlier.push(ciphertext);
                (question, handed.map(|it| pending.open(it, monitor).map(|reply| (reply, None))))
            }
            Sender::InSession(question, pending) => {
                let pending = pending.take().expect("a call in a session has run twice");
                (question, handed.map(|it| pending.open(it, monitor)))
            }
        };
        let (reply, session) = match opened {
            None => return Outcome::Unanswered,
            Some(Err(_)) => return Outcome::Refused,
            Some(Ok(opened)) => opened,
        };
        let (status, output) = (reply.status(), reply.output());
        if status == Status::Aborted {
            return Outcome::Aborted;
        }
        assert!(
            status == Status::Succeeded && output == question.output && reply.log() == question.log,
            "a wrong result has a good receipt: {status:?}, {}",
            output[..output.len().min(100)].escape_ascii()
        );
        tally.right_calls[usize::from(session.is_some())] += 1;
        self.sessions.extend(session.map(|it| (it, question.history)));
        Outcome::Right
    }
}
