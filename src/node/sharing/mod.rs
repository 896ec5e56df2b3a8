//! The VM that tenants share. The first of them boots it, and it ends when the last has left.
//!
//! `tenant` attaches a provider and puts its threads in a `cgroup`. The `warden` takes vCPUs back
//! from those that their cgroups have stopped.

mod cgroup;
mod tenant;
mod warden;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use hushfire_client::{Connection, TransportError};
use hushfire_host::sync::lock;

pub use self::cgroup::{Cgroup, Threads};
pub use self::tenant::{Tenancy, Tenant};
use self::warden::Warden;
use crate::vmm::{self, Process, Vmm};
use crate::{Context, Error};

/// How a node treats the providers that choose to share a VM.
pub struct Sharing {
    /// Each tenant's quota, in MiB.
    pub memory_mib: u32,
    /// The cgroup in which each tenant gets one of its own: a directory for each hierarchy.
    pub cgroups: Vec<PathBuf>,
}

/// What a node that shares keeps for that.
pub struct Landlord {
    memory_mib: u32,
    cgroup: Cgroup,
    vm: Mutex<Weak<SharedVm>>,
}

pub struct SharedVm {
    vmm: Arc<Vmm>,
    threads: Threads,
    operator: Mutex<Connection>,
    /// The VMM has few seats for connections that are no tenant's yet.
    attaching: Mutex<()>,
    /// By their keys, in hex.
    tenants: Mutex<BTreeMap<String, Arc<Tenant>>>,
    /// A tenant has left.
    left: Condvar,
    has_failed: Arc<AtomicBool>,
    under_way: AtomicUsize,
    last_call: Mutex<Instant>,
}

/// A request, until it is dropped.
pub struct UnderWay<'a> {
    vm: &'a SharedVm,
    is_call: bool,
}

impl Landlord {
    pub fn new(sharing: &Sharing) -> Result<Self, Error> {
        let cgroup = Cgroup::open(&sharing.cgroups)?;
        Ok(Self { memory_mib: sharing.memory_mib, cgroup, vm: Mutex::default() })
    }

    fn vm(&self, context: &Arc<Context>) -> Result<Arc<SharedVm>, Error> {
        let mut current = lock(&self.vm);
        if let Some(vm) = current.upgrade().filter(|vm| !vm.has_failed.load(SeqCst)) {
            return Ok(vm);
        }
        let ((sender, booted), context) = (channel(), context.clone());
        let cgroup = self.cgroup.clone();
        thread::Builder::new()
            .name("warden".into())
            .spawn(move || run(&context, &cgroup, sender))?;
        let vm =
            booted.recv().map_err(|_| Error::Host("the shared VM's thread has ended".into()))??;
        *current = Arc::downgrade(&vm);
        Ok(vm)
    }
}

/// A VM lasts as long as the thread that started it.
fn run(context: &Context, cgroup: &Cgroup, booted: Sender<Result<Arc<SharedVm>, Error>>) {
    let (_process, vm, mut warden) = match boot(context, cgroup) {
        Ok(started) => started,
        Err(error) => return drop(booted.send(Err(error))),
    };
    let weak = Arc::downgrade(&vm);
    // The receiver waits for this.
    let _ = booted.send(Ok(vm));
    while let Some(vm) = weak.upgrade() {
        if vm.under_way.load(SeqCst) > 0
            && let Err(error) = warden.look(&vm)
        {
            (context.settings.log)(&format!("the shared VM cannot be watched: {error}"));
            vm.has_failed.store(true, SeqCst);
        }
        if vm.has_failed.load(SeqCst) {
            return lock(&vm.tenants).values().for_each(|tenant| (tenant.alarm)());
        }
        drop(vm);
        thread::sleep(warden::PERIOD);
    }
}

fn boot(context: &Context, cgroup: &Cgroup) -> Result<(Process, Arc<SharedVm>, Warden), Error> {
    let has_failed = Arc::new(AtomicBool::new(false));
    let flag = has_failed.clone();
    let (process, vmm, operator) =
        vmm::start(context, true, Arc::new(move || flag.store(true, SeqCst)))?;
    cgroup.add_process(vmm.pid)?;
    let threads = Threads::of(File::open(format!("/proc/{}", vmm.pid))?);
    let (warden, vmm, operator) = (Warden::new(vmm.connect()?)?, vmm.into(), operator.into());
    let ((attaching, tenants, left, under_way), last_call) =
        (Default::default(), Instant::now().into());
    let vm = SharedVm {
        vmm,
        threads,
        operator,
        attaching,
        tenants,
        left,
        has_failed,
        under_way,
        last_call,
    };
    Ok((process, vm.into(), warden))
}

impl SharedVm {
    /// Makes a request on the connection that is no tenant's.
    pub fn operate(
        &self,
        request: impl FnOnce(&mut Connection) -> Result<Vec<u8>, TransportError>,
    ) -> Result<Vec<u8>, Error> {
        let _under_way = self.begin_request(false);
        request(&mut lock(&self.operator)).map_err(|error| {
            self.has_failed.fetch_or(!matches!(error, TransportError::Refused(_)), SeqCst);
            error.into()
        })
    }

    /// The warden looks only while a request could be held up.
    pub fn begin_request(&self, is_call: bool) -> UnderWay<'_> {
        self.under_way.fetch_add(1, SeqCst);
        UnderWay { vm: self, is_call }
    }

    pub fn has_been_idle_for(&self, time: Duration) -> bool {
        lock(&self.last_call).elapsed() >= time
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let Self { vm, is_call } = self;
        vm.under_way.fetch_sub(1, SeqCst);
        if *is_call {
            *lock(&vm.last_call) = Instant::now();
        }
    }
}
