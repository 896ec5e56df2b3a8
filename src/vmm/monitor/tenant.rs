//! A tenant's threads: each runs one request at a time, and holds a vCPU only while that computes.

use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use hushfire_host::sync::lock;
use hushfire_protocol::Digest;
use hushfire_protocol::layout::MAX_WORKERS;
use hushfire_protocol::mailbox::Operation;

use super::alarm::Alarm;
use super::line::Usage;
use super::{DEFAULT_TIMEOUT, Error, Image, Job, Progress, SharedMonitor};
use crate::input::Input;

/// One for each vCPU that a VM can have, and one for changes.
const MAX_THREADS: usize = MAX_WORKERS + 1;
/// How soon a thread that waits for the gateway notices that it is to stop.
const ERRAND_PULSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Tenant {
    pub(super) key: Digest,
    pub(super) memory_mib: AtomicU32,
    pub(super) usage: Usage,
    /// Its threads give up their vCPUs, and take none meanwhile.
    pub(super) is_paused: AtomicBool,
    pub(super) is_detached: AtomicBool,
    gateway: OnceLock<PathBuf>,
    threads: Mutex<Vec<Thread>>,
}

/// The present thread, for as long as it is a tenant's.
pub struct Member {
    tenant: Arc<Tenant>,
    /// Whether its last request left the monitor something to tidy.
    is_untidy: bool,
}

impl Tenant {
    pub(super) fn new(key: Digest) -> Self {
        Self { key, ..Self::default() }
    }

    pub(super) fn enlist(self: Arc<Self>) -> Result<Member, Error> {
        let mut threads = self.threads();
        if threads.len() >= MAX_THREADS {
            return Err(Error::Threads(MAX_THREADS));
        }
        threads.push(thread::current());
        drop(threads);
        Ok(Member { tenant: self, is_untidy: false })
    }

    /// Has its threads look at what has changed.
    pub(super) fn rouse(&self) {
        self.threads().iter().for_each(Thread::unpark);
    }

    fn is_detached(&self) -> bool {
        self.is_detached.load(SeqCst)
    }

    fn is_paused(&self) -> bool {
        self.is_paused.load(SeqCst) && !self.is_detached()
    }

    fn threads(&self) -> MutexGuard<'_, Vec<Thread>> {
        lock(&self.threads)
    }
}

impl Member {
    pub fn request(
        &mut self,
        monitor: &SharedMonitor,
        (operation, bytes): (Operation, &[u8]),
        timeout: Duration,
    ) -> Result<Vec<u8>, Error> {
        self.complete(monitor, Job::new(operation, bytes, timeout))
    }

    /// Others will be served from its file, so all of that is checked first.
    pub fn load_image(
        &mut self,
        monitor: &SharedMonitor,
        image: Image,
        timeout: Duration,
    ) -> Result<(), Error> {
        let index = image.index.clone();
        let mut job = Job::new(Operation::LoadZygote, &index, timeout);
        if !monitor.has_image(&image.digest) {
            let invalid = |why| Input::new("zygote image", "(a tenant's)".as_ref()).invalid(why);
            image.check(|_| Ok(())).map_err(invalid)?;
            job.loading = Some(image);
        }
        self.complete(monitor, job).map(drop)
    }

    pub fn set_gateway(&self, path: PathBuf) -> Result<(), Error> {
        self.tenant.gateway.set(path).map_err(|_| Error::GatewayIsSet)
    }

    /// Lets the monitor reset what the last call used, unless a request would wait.
    pub fn tidy_if_idle(&mut self, monitor: &SharedMonitor) {
        if self.is_untidy && !monitor.workers.is_wanted() {
            // If it is refused, the next call does the work.
            let _ = self.request(monitor, (Operation::Tidy, &[]), DEFAULT_TIMEOUT);
        }
    }

    fn complete(&mut self, monitor: &SharedMonitor, job: Job) -> Result<Vec<u8>, Error> {
        let (tenant, workers) = (&*self.tenant, &monitor.workers);
        let is_wanted = || workers.is_wanted() || tenant.is_paused() || tenant.is_detached();
        let mut job = job.of_tenant(tenant.key);
        loop {
            while tenant.is_paused() {
                thread::park();
            }
            let progress = workers.in_turn(&tenant.usage, job.is_suspended(), |vm| {
                match (tenant.is_detached(), job.is_suspended()) {
                    (true, false) => return Err(Error::NoTenant),
                    // Only its end frees what it holds in the monitor.
                    (true, true) => job.cancel(),
                    _ if tenant.is_paused() => return Ok(Progress::Asleep(Duration::ZERO)),
                    _ => {}
                }
                vm.take_turn(&mut job, &is_wanted).inspect(|_| self.is_untidy = vm.untidy)
            });
            match monitor.watch(progress)? {
                Progress::Done(reply) => return Ok(reply),
                Progress::Asleep(time) => sleep(tenant, time),
                Progress::Errand(errand) => {
                    // The thread's timer exists by now, and setting one does not fail.
                    let _alarm = Alarm::repeating(job.time_left().min(ERRAND_PULSE), ERRAND_PULSE);
                    let gateway = tenant.gateway.get().map(PathBuf::as_path);
                    job.answer = job.run_errand(gateway, &errand, &|| tenant.is_detached());
                }
            }
        }
    }
}

fn sleep(tenant: &Tenant, time: Duration) {
    let since = Instant::now();
    while let Some(left) = time.checked_sub(since.elapsed()).filter(|_| !tenant.is_detached()) {
        thread::park_timeout(left);
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.tenant.threads().retain(|it| it.id() != thread::current().id());
    }
}
