//! Calling a pinned deployment on any of several nodes.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hushfire_host::sync::lock;
use hushfire_protocol::Digest;
use hushfire_protocol::trust::{Leg, MAX_STAGES, Proof, Salts, SignedDeployment};

use super::line::Line;
use super::monitors::{Attested, Monitors};
use super::retry::{first_success, persist};
use super::{Node, Trust};
use crate::{Caller, Error, Payload, Reply, Session, Status, caller};

/// A deployment, and the nodes that may hold it. Threads can share one.
pub struct Remote {
    monitors: Monitors,
    /// Each with where its last session was opened.
    nodes: Vec<(Node, Mutex<Option<Arc<Place>>>)>,
    is_fleet: bool,
}

/// A monitor, and the way to that very one.
struct Place {
    monitor: Arc<Attested>,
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
    place: Arc<Place>,
    /// With no receipt yet.
    proof: Proof,
}

impl Remote {
    /// Gets the deployment with this hash from the first of `nodes` that has it.
    pub fn find(hash: &Digest, nodes: Vec<Node>, trust: Arc<Trust>) -> Result<Self, Error> {
        let find = |node: &Node| {
            let standing = node.find(hash)?.0;
            Ok((standing.deployment(hash)?, standing))
        };
        let (deployment, standing) =
            persist(false, Duration::ZERO, || first_success(nodes.iter(), find))?;
        let monitors = Monitors::new(deployment, trust);
        monitors.attest(standing.claim()?)?;
        let nodes = nodes.into_iter().map(|node| (node, Mutex::default())).collect();
        Ok(Self { monitors, nodes, is_fleet: standing.fleet })
    }

    /// The deployment.
    pub fn deployment(&self) -> &SignedDeployment {
        &self.monitors.deployment
    }

    /// Calls a function or a chain from a clean state. With no name, the deployment's only one.
    pub fn invoke(
        &self,
        entry: Option<&str>,
        input: Payload,
        timeout: Option<Duration>,
    ) -> Result<Outcome, Error> {
        let entry = self.entry(entry)?;
        let reach = self.deployment().reach(&self.deployment().entry(entry)?);
        if reach.service.is_some() {
            return Err(Error::input(format!("{entry} is a service: reach it through a tunnel")));
        } else if reach.needs_session() {
            let mut session = self.open_session(Some(entry), timeout)?;
            let outcome = session.call(input);
            // The result stands. A crash has ended the session already, and the node ends idle ones.
            let _ = session.close();
            return outcome;
        }
        let timeout = self.timeout(timeout);
        let leg = |input: Payload| {
            self.on_any_node(timeout, |node, _| self.call(node, entry, input, timeout))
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
        let timeout = self.timeout(timeout);
        self.on_any_node(Duration::ZERO, |node, last| {
            let last = || lock(last);
            // In a fleet each session goes where the balancer sends it.
            let known = last().clone().filter(|_| !self.is_fleet);
            let place = known.map_or_else(|| self.place(node), Ok)?;
            let caller = place.monitor.caller.clone().with_timeout(timeout);
            let session = caller.open_session(&mut &place.line, function);
            *last() = session.is_ok().then(|| place.clone());
            Ok(RemoteSession { session: session?, place, proof: self.proof(function) })
        })
    }

    /// The name of the function or chain that is `wanted`, or else of the only one.
    pub fn entry<'a>(&'a self, wanted: Option<&'a str>) -> Result<&'a str, Error> {
        let policy = self.deployment().policy();
        let functions = policy.functions.iter().filter(|it| it.callable).map(|it| &*it.name);
        let names: Vec<_> = policy.chains.iter().map(|it| &*it.name).chain(functions).collect();
        match (wanted, &names[..]) {
            (Some(name), _) if names.contains(&name) => Ok(name),
            (None, [only]) => Ok(only),
            _ => Err(Error::input(format!("name one of what the deployment offers: {names:?}"))),
        }
    }

    fn proof(&self, entry: &str) -> Proof {
        let deployment = self.deployment().as_bytes().into();
        Proof { deployment, entry: entry.into(), legs: Vec::new() }
    }

    fn timeout(&self, wanted: Option<Duration>) -> Duration {
        let limit = self.deployment().policy().limits.timeout_ms;
        let limit = limit.map(|limit| Duration::from_millis(limit.into()));
        wanted.or(limit).unwrap_or(Caller::DEFAULT_TIMEOUT)
    }

    fn on_any_node<T>(
        &self,
        timeout: Duration,
        work: impl Fn(&Node, &Mutex<Option<Arc<Place>>>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let round = || first_success(self.nodes.iter(), |(node, last)| work(node, last));
        persist(self.is_fleet, timeout, round)
    }

    /// Any monitor with the deployment's key could open the call, so it is enough to attest the
    /// one that answers, before its reply is believed.
    fn call(
        &self,
        node: &Node,
        entry: &str,
        input: Payload,
        timeout: Duration,
    ) -> Result<(Arc<Attested>, Reply), Error> {
        let start = Instant::now();
        let (sealed, pending) = caller::seal(self.deployment(), entry, input)?;
        let sent = Instant::now();
        let (answer, claim) = node.call(self.deployment().hash(), &sealed, timeout)?;
        drop(sealed);
        let monitor = self.monitors.attest(claim)?;
        let open = || Ok(pending.open(answer, monitor.caller.monitor())?);
        caller::timed(start, sent, open).map(|reply| (monitor, reply))
    }

    fn place(&self, node: &Node) -> Result<Arc<Place>, Error> {
        let (endpoint, hash) = (node.direct()?, self.deployment().hash());
        let (standing, cookies) = node.find(hash)?;
        let monitor = self.monitors.attest(standing.claim()?)?;
        Ok(Place { line: Line::new(endpoint, hash, &monitor.claim, cookies), monitor }.into())
    }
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
        Ok(Outcome::new(self.proof.clone(), &self.place.monitor, reply))
    }

    /// The same, with nothing for a third party.
    pub(super) fn reply_to(&mut self, input: Payload) -> Result<Reply, Error> {
        self.session.call(&mut &self.place.line, input)
    }

    /// As [`Session::close`].
    pub fn close(self) -> Result<(), Error> {
        self.session.close(&mut &self.place.line)
    }
}
