//! A running node: what it does for a caller, by whichever protocol that comes.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hushfire_client::remote::Standing;
use hushfire_client::{Message, SignedDeployment};
use hushfire_host::sync::lock;
use hushfire_protocol::Digest;
use hushfire_protocol::trust::is_sessionless;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::deployments::Deployments;
use crate::drain::Drain;
use crate::fleet::{Fleet, Sources};
use crate::keeper::Keeper;
use crate::logs::Logs;
use crate::metrics::Metrics;
use crate::sharing::Landlord;
use crate::state::State;
use crate::vm::{MAX_TIMEOUT, Vm};
use crate::{Context, Error, Settings, Store};

/// It works on threads of its own, until the process ends.
pub struct Node {
    pub(crate) deployments: Arc<Deployments>,
    pub(crate) fleet: Option<Arc<Fleet>>,
    pub(crate) drain: Drain,
}

/// What a caller's request names.
#[derive(Default)]
pub(crate) struct Target {
    pub deployment: Digest,
    /// The hash of the only monitor's report that it is for.
    pub report: Option<Digest>,
    /// It can only shorten the deployment's own.
    pub timeout_ms: Option<u64>,
}

impl Node {
    /// Restores what the state directory has, and follows the `sources` if there are any.
    pub fn start(settings: Settings, sources: Option<Sources>) -> Result<Arc<Self>, Error> {
        let path = settings.state.clone();
        let unusable =
            |error| Error::Host(format!("cannot use the state directory {path:?}: {error}"));
        let state = State::open(&path).map_err(unusable)?;
        let store = Arc::new(Store::open(&state.store(), settings.store_quota).map_err(unusable)?);
        // Each connection takes two descriptors, and the usual soft limit is 1,024.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
            .map_err(io::Error::from)?;

        let (logs, metrics) = (Logs::new(state.logs()), Metrics::new());
        let landlord = settings.sharing.as_ref().map(Landlord::new).transpose()?;
        let context = Arc::new(Context { settings, state, store, logs, landlord, metrics });
        let deployments = Arc::new(Deployments::restore(context)?);
        let fleet = sources.map(|sources| Fleet::join(&deployments, sources)).transpose()?;
        Ok(Arc::new(Self { deployments, fleet, drain: Drain::default() }))
    }

    /// Takes no new calls or sessions, and returns when the rest are done, or after `limit`.
    pub fn drain(&self, limit: Duration) {
        let log = self.context().settings.log;
        log("draining: no new call or session is taken");
        if !self.drain.run(limit) {
            log("the time for draining is over, and requests are still under way");
            return;
        }
        for vm in self.deployments.keepers().iter().filter_map(|it| it.running()) {
            if let Err(why) = self.context().logs.collect(&vm, &[]) {
                log(&format!("the end of a log is lost: {why}"));
            }
        }
    }

    /// Whether a load balancer should send it calls.
    pub(crate) fn readiness(&self) -> Result<(), Error> {
        self.drain.admit()?;
        let is_down =
            |it: &Arc<Keeper>| it.running().is_none() && !lock(&it.deployments).is_empty();
        let why = if self.fleet.as_ref().is_some_and(|fleet| !fleet.has_caught_up()) {
            "the node has not yet held all of a provider's lineup"
        } else if self.deployments.keepers().iter().any(is_down) {
            "a provider's VM is not up"
        } else {
            return Ok(());
        };
        Err(Error::Unavailable(why.into()))
    }

    /// A deployment and its monitor, for a caller to attest.
    pub(crate) fn standing(&self, hash: &Digest) -> Result<Standing, Error> {
        self.drain.admit()?;
        let (deployment, vm) = self.serving(hash)?;
        let mut standing = Standing::new(&vm.vmm.claim, [&*deployment].into_iter());
        standing.fleet = self.fleet.is_some();
        Ok(standing)
    }

    /// Runs a call, and also gives the VM that has.
    pub(crate) fn call(&self, target: &Target, sealed: &[u8]) -> Result<(Vec<u8>, Arc<Vm>), Error> {
        if is_sessionless(sealed) {
            self.drain.admit()?;
        }
        let ((deployment, vm), start) = (self.reach(target)?, Instant::now());
        let limits = [deployment.policy().limits.timeout_ms.map(u64::from), target.timeout_ms];
        let limits = limits.into_iter().flatten().map(Duration::from_millis);
        let reply =
            vm.relay(Message::Call { sealed, timeout: limits.fold(MAX_TIMEOUT, Ord::min) })?;
        self.drain.note_answer();
        self.context().metrics.call_seconds.observe(start.elapsed().as_secs_f64());
        Ok((reply, vm))
    }

    pub(crate) fn open_session(&self, target: &Target, hello: &[u8]) -> Result<Vec<u8>, Error> {
        let vm = self.reach(target)?.1;
        self.drain.admit()?;
        vm.relay(Message::OpenSession(hello)).inspect(|_| self.drain.note_answer())
    }

    pub(crate) fn reach(&self, target: &Target) -> Result<(Arc<SignedDeployment>, Arc<Vm>), Error> {
        let Some(report) = target.report else { return self.serving(&target.deployment) };
        match self.deployments.serving(&target.deployment) {
            Ok(found) if found.1.report == report => Ok(found),
            _ if self.fleet.is_some() => Err(Error::Misdirected),
            found => found.and(Err(Error::Replaced)),
        }
    }

    fn serving(&self, hash: &Digest) -> Result<(Arc<SignedDeployment>, Arc<Vm>), Error> {
        self.deployments.serving(hash).or_else(|error| {
            self.fleet.as_ref().ok_or(error)?.wait_for(hash, || self.deployments.holds(hash))?;
            self.deployments.serving(hash)
        })
    }

    pub(crate) fn context(&self) -> &Context {
        &self.deployments.context
    }
}
