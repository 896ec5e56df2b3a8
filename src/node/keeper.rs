//! Keeps one provider's VM running: a thread boots it, restores its deployments, and waits.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use hushfire_client::{Message, SignedDeployment};
use hushfire_host::sync::{lock, unpoisoned};
use hushfire_protocol::Digest;

use crate::chores::Chores;
use crate::vm::{self, Hold, Vm};
use crate::{Context, Error};

/// How long a request waits for a VM that is starting.
const PATIENCE: Duration = Duration::from_secs(60);
/// A VM that ends sooner than this is replaced only after a pause.
const STABLE: Duration = Duration::from_secs(10);

/// Which of a provider's VMs a deployment goes to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Home {
    pub provider: Digest,
    pub is_shared: bool,
}

pub struct Keeper {
    pub home: Home,
    /// Locked for all of a change or a restore, so that VM and disk agree.
    pub changing: Mutex<()>,
    pub deployments: Mutex<BTreeMap<Digest, Kept>>,
    /// `None` while a VM starts, or else why the last one did not.
    vm: Mutex<Option<Result<Arc<Vm>, Error>>>,
    started: Condvar,
    events: Sender<Event>,
}

pub struct Kept {
    pub deployment: Arc<SignedDeployment>,
    /// Why the present VM does not hold it.
    pub fault: Option<String>,
}

enum Event {
    /// Of the boot with this number.
    Failure(u64),
    Stop,
}

impl Keeper {
    pub fn start(
        context: Arc<Context>,
        home: Home,
        deployments: Vec<SignedDeployment>,
    ) -> Result<Arc<Self>, Error> {
        let kept = |it: SignedDeployment| (*it.hash(), Kept { deployment: it.into(), fault: None });
        let deployments = Mutex::new(deployments.into_iter().map(kept).collect());
        let ((events, inbox), (changing, vm, started)) = (channel(), Default::default());
        let keeper = Arc::new(Self { home, changing, deployments, vm, started, events });
        let (this, name) = (keeper.clone(), hex::encode(home.provider));
        thread::Builder::new()
            .name("keeper".into())
            .spawn(move || this.run(&context, &name, &inbox))?;
        Ok(keeper)
    }

    /// The VM, once it has started.
    pub fn vm(&self) -> Result<Arc<Vm>, Error> {
        let waited = self.started.wait_timeout_while(lock(&self.vm), PATIENCE, |it| it.is_none());
        let vm = unpoisoned(waited).0.clone();
        vm.unwrap_or_else(|| Err(Error::Unavailable("the VM is still starting".into())))
    }

    /// The VM, if it is up.
    pub fn running(&self) -> Option<Arc<Vm>> {
        lock(&self.vm).clone()?.ok()
    }

    /// Lists a deployment that is on its way, so that nothing that it needs is taken for unused.
    pub fn expect(&self, deployment: SignedDeployment) -> Arc<SignedDeployment> {
        let (deployment, fault) = (Arc::new(deployment), Some("it is being pulled".into()));
        let kept = Kept { deployment: deployment.clone(), fault };
        lock(&self.deployments).insert(*deployment.hash(), kept);
        deployment
    }

    pub fn stop(&self) {
        // The keeper could be waiting for a thread that is frozen.
        self.running().iter().flat_map(|vm| &vm.tenant).for_each(|tenant| tenant.release());
        // Nobody listens if it has stopped already.
        let _ = self.events.send(Event::Stop);
    }

    fn run(&self, context: &Arc<Context>, name: &str, inbox: &Receiver<Event>) {
        let log = |what: &str| (context.settings.log)(&format!("the VM of provider {name} {what}"));
        let mut pause = Duration::ZERO;
        for boot in 0.. {
            let since = Instant::now();
            match self.boot(context, name, boot) {
                Ok((_hold, vm)) => {
                    let is_shared = if self.home.is_shared { "is shared, and " } else { "" };
                    log(&format!("{is_shared}runs as process {}", vm.vmm.pid));
                    if !watch(context, &vm, boot, inbox) {
                        break;
                    }
                    self.publish(None);
                    log("has failed, and is being replaced");
                }
                Err(error) => {
                    log(&format!("did not start: {error}"));
                    self.publish(Some(Err(Error::Unavailable(format!("no VM starts: {error}")))));
                }
            }
            context.metrics.vm_failures.inc();
            if since.elapsed() > STABLE {
                pause = Duration::ZERO;
            }
            thread::sleep(pause);
            pause = (2 * pause).clamp(Duration::from_millis(50), STABLE);
            if inbox.try_iter().any(|event| matches!(event, Event::Stop)) {
                break;
            }
        }
        self.publish(Some(Err(Error::Unavailable("the provider's VM has been stopped".into()))));
    }

    fn boot(
        &self,
        context: &Arc<Context>,
        name: &str,
        boot: u64,
    ) -> Result<(Hold, Arc<Vm>), Error> {
        let events = self.events.clone();
        let alarm = Arc::new(move || drop(events.send(Event::Failure(boot))));
        let (hold, vm) = vm::start(context, (name, self.home.is_shared), alarm)?;
        let (vm, _changing) = (Arc::new(vm), lock(&self.changing));
        let all: Vec<_> =
            lock(&self.deployments).values().map(|it| it.deployment.clone()).collect();
        for deployment in all {
            let fault = match restore(context, &vm, &deployment) {
                Err(error @ Error::Unavailable(_)) => return Err(error),
                restored => restored.err().map(|why| format!("it has to be deployed again: {why}")),
            };
            let hash = *deployment.hash();
            if let Some(fault) = &fault {
                (context.settings.log)(&format!("{} was not restored: {fault}", hex::encode(hash)));
            }
            lock(&self.deployments).insert(hash, Kept { deployment, fault });
        }
        self.publish(Some(Ok(vm.clone())));
        Ok((hold, vm))
    }

    fn publish(&self, vm: Option<Result<Arc<Vm>, Error>>) {
        *lock(&self.vm) = vm;
        self.started.notify_all();
    }
}

/// Does the chores until the VM fails or is stopped. Says whether to replace it.
fn watch(context: &Context, vm: &Vm, boot: u64, inbox: &Receiver<Event>) -> bool {
    let mut chores = Chores::new(context, vm);
    let report = |done: Result<(), Error>| match done {
        // If the VM has failed, an event says so.
        Ok(()) | Err(Error::Unavailable(_)) => {}
        Err(error) => (context.settings.log)(&format!("maintenance has failed: {error}")),
    };
    loop {
        match inbox.recv_timeout(chores.period()) {
            Ok(Event::Failure(of)) if of == boot => return true,
            Ok(Event::Failure(_)) => {}
            Err(RecvTimeoutError::Timeout) => report(chores.run()),
            Ok(Event::Stop) | Err(RecvTimeoutError::Disconnected) => {
                report(context.logs.collect(vm, &[]));
                return false;
            }
        }
    }
}

fn restore(context: &Context, vm: &Vm, deployment: &SignedDeployment) -> Result<(), Error> {
    let (state, hash, policy) = (&context.state, deployment.hash(), deployment.policy());
    if !policy.persistent {
        return Err(Error::invalid("it is not persistent, and its VM was replaced"));
    }
    vm.control(Message::Restore(&state.key(hash)?)).map_err(|error| match error {
        Error::Invalid(why) => Error::invalid(format!(
            "its key opens only with the same release, chip, firmware, memory and vCPUs ({why})"
        )),
        other => other,
    })?;
    vm.load_all(state, deployment)
}
