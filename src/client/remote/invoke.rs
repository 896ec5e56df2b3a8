//! Calling a pinned deployment on any of several nodes.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hushfire_protocol::Digest;
use hushfire_protocol::trust::{Claim, Leg, MAX_STAGES, Proof, Salts, SignedDeployment};

use super::node::Line;
use super::{Node, Trust};
use crate::{Caller, Error, Payload, Reply, Session, Status, TransportError};

/// A deployment, and the nodes that may hold it. Threads can share one.
pub struct Remote {
    deployment: SignedDeployment,
    trust: Arc<Trust>,
    nodes: Vec<(Node, Mutex<Option<Arc<Attested>>>)>,
}

struct Attested {
    claim: Claim,
    caller: Caller,
    line: Line,
}

/// How a call went, and what shows that to a third party.
pub struct Outcome {
    /// The last monitor's reply, whose receipt has been checked.
    pub reply: Reply,
    /// What the function, or each stage, printed.
    pub log: Vec<u8>,
    /// The receipts.
    pub proof: Proof,
    /// What ties them to the input and the output.
    pub salts: Salts,
}

/// A session with one function on one node.
pub struct RemoteSession {
    session: Session,
    monitor: Arc<Attested>,
    /// With no receipt yet.
    proof: Proof,
}

impl Remote {
    /// Gets the deployment with this hash from the first of `nodes` that has it.
    pub fn find(hash: &Digest, nodes: Vec<Node>, trust: Arc<Trust>) -> Result<Self, Error> {
        let find = |(index, node): (_, &Node)| Ok((index, node.find(hash)?));
        let (index, (claim, deployment)) = first_success(nodes.iter().enumerate(), find)?;
        let nodes = nodes.into_iter().map(|node| (node, Mutex::default())).collect();
        let remote = Self { deployment, trust, nodes };
        remote.adopt(index, claim).map(|_| remote)
    }

    /// The deployment.
    pub fn deployment(&self) -> &SignedDeployment {
        &self.deployment
    }

    /// Calls a function or a chain from a clean state. With no name, the deployment's only one.
    pub fn invoke(
        &self,
        entry: Option<&str>,
        input: Payload,
        timeout: Option<Duration>,
    ) -> Result<Outcome, Error> {
        let entry = self.entry(entry)?;
        let reach = self.deployment.reach(&self.deployment.entry(entry)?);
        if reach.service.is_some() {
            return Err(Error::input(format!("{entry} is a service: reach it through a tunnel")));
        } else if reach.needs_session() {
            let mut session = self.open_session(Some(entry), timeout)?;
            let outcome = session.call(input);
            // The result stands. A crash has ended the session already, and the node ends idle ones.
            let _ = session.close();
            return outcome;
        }
        let leg = |input: Payload| {
            self.on_any_node(|Attested { caller, line, .. }| {
                self.with_timeout(caller, timeout).call(&mut &*line, entry, input)
            })
        };
        let (monitor, reply) = leg(input)?;
        let mut outcome = Outcome::new(self.proof(entry), &monitor, reply);
        while outcome.reply.status() == Status::HandedOver && outcome.proof.legs.len() < MAX_STAGES
        {
            let (monitor, reply) = leg(outcome.reply.payload())?;
            let Outcome { log, proof, salts: Salts { input, .. }, .. } = outcome;
            outcome = Outcome::new(proof, &monitor, reply);
            (outcome.log, outcome.salts.input) = ([log, outcome.log].concat(), input);
        }
        Ok(outcome)
    }

    /// Opens a session with a function, whose calls may each take `timeout`.
    pub fn open_session(
        &self,
        function: Option<&str>,
        timeout: Option<Duration>,
    ) -> Result<RemoteSession, Error> {
        let function = self.entry(function)?;
        let (monitor, session) = self.on_any_node(|Attested { caller, line, .. }| {
            self.with_timeout(caller, timeout).open_session(&mut &*line, function)
        })?;
        Ok(RemoteSession { session, monitor, proof: self.proof(function) })
    }

    /// The name of the function or chain that is `wanted`, or else of the only one.
    pub fn entry<'a>(&'a self, wanted: Option<&'a str>) -> Result<&'a str, Error> {
        let policy = self.deployment.policy();
        let functions = policy.functions.iter().filter(|it| it.callable).map(|it| &*it.name);
        let names: Vec<_> = policy.chains.iter().map(|it| &*it.name).chain(functions).collect();
        match (wanted, &names[..]) {
            (Some(name), _) if names.contains(&name) => Ok(name),
            (None, [only]) => Ok(only),
            _ => Err(Error::input(format!("name one of what the deployment offers: {names:?}"))),
        }
    }

    fn proof(&self, entry: &str) -> Proof {
        let deployment = self.deployment.as_bytes().into();
        Proof { deployment, entry: entry.into(), legs: Vec::new() }
    }

    fn with_timeout(&self, caller: &Caller, timeout: Option<Duration>) -> Caller {
        let limit = self.deployment.policy().limits.timeout_ms;
        let timeout = timeout.or(limit.map(|limit| Duration::from_millis(limit.into())));
        caller.clone().with_timeout(timeout.unwrap_or(Caller::DEFAULT_TIMEOUT))
    }

    /// Only for what may be done twice: a handshake, or a call that the host could replay anyway.
    fn on_any_node<T>(
        &self,
        work: impl Fn(&Attested) -> Result<T, Error>,
    ) -> Result<(Arc<Attested>, T), Error> {
        let attempt = |monitor: Arc<Attested>| work(&monitor).map(|done| (monitor, done));
        first_success(self.nodes.iter().enumerate(), |(index, (node, known))| {
            let known = known.lock().unwrap_or_else(PoisonError::into_inner).clone();
            match known.map(attempt) {
                None | Some(Err(Error::Transport(TransportError::Replaced))) => {
                    attempt(self.adopt(index, node.find(self.deployment.hash())?.0)?)
                }
                Some(result) => result,
            }
        })
    }

    fn adopt(&self, index: usize, claim: Claim) -> Result<Arc<Attested>, Error> {
        let (Self { deployment, trust, .. }, (node, known)) = (self, &self.nodes[index]);
        let monitor = trust.root.attest(&claim, deployment, &trust.demands)?;
        let line = Line::new(node, deployment.hash(), &claim);
        let new =
            Arc::new(Attested { claim, caller: Caller::new(deployment.clone(), monitor), line });
        *known.lock().unwrap_or_else(PoisonError::into_inner) = Some(new.clone());
        Ok(new)
    }
}

/// Goes on to the next node only if one gave no answer: a failed check is never passed over.
pub(super) fn first_success<Node, T>(
    nodes: impl Iterator<Item = Node>,
    mut attempt: impl FnMut(Node) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut failure = None;
    for node in nodes {
        failure = match (attempt(node), failure) {
            (Err(Error::Transport(_)), Some(busy @ TransportError::Busy(_))) => Some(busy),
            (Err(Error::Transport(error)), _) => Some(error),
            (result, _) => return result,
        };
    }
    Err(failure.map_or_else(|| Error::input("no node was named"), Error::from))
}

impl Outcome {
    fn new(mut proof: Proof, monitor: &Attested, reply: Reply) -> Self {
        let (claim, receipt) = (monitor.claim.clone(), reply.signed_receipt().into());
        proof.legs.push(Leg { claim, receipt });
        Self { log: reply.log().into(), proof, salts: *reply.salts(), reply }
    }
}

impl RemoteSession {
    /// As [`Session::call`].
    pub fn call(&mut self, input: Payload) -> Result<Outcome, Error> {
        let reply = self.reply_to(input)?;
        Ok(Outcome::new(self.proof.clone(), &self.monitor, reply))
    }

    /// The same, with nothing for a third party.
    pub(super) fn reply_to(&mut self, input: Payload) -> Result<Reply, Error> {
        self.session.call(&mut &self.monitor.line, input)
    }

    /// As [`Session::close`].
    pub fn close(self) -> Result<(), Error> {
        self.session.close(&mut &self.monitor.line)
    }
}
