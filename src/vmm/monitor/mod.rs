//! The host's side of the [mailbox](hushfire_protocol::mailbox): calling the trusted monitor.
//!
//! A call is a vCPU entry. The thread that has a request runs the vCPU itself, and serves what the
//! monitor asks for on the way, until the reply is whole. Nothing that the guest writes is believed.

mod alarm;
mod cpu_time;
mod error;
mod exchange;
mod gateway;
mod job;
mod line;
mod mailbox;
pub(crate) mod maintenance;
mod shared;
pub(crate) mod tenant;
pub(crate) mod tenants;
mod vcpu;
pub(crate) mod workers;
mod zygotes;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hushfire_protocol::mailbox::{MAX_MESSAGE_SIZE, Operation};
use hushfire_protocol::maintenance::Turn;
use vm_memory::VolatileSlice;

pub use self::error::{Error, Fault};
use self::exchange::{Exchange, Terms};
pub use self::job::{Job, Progress};
pub(crate) use self::shared::SharedMonitor;
pub use self::vcpu::MonitorVcpu;
pub(crate) use self::zygotes::{Image, Zygotes};

/// How long a request may take unless its sender says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the monitor may go on after a deadline. It cannot be interrupted while it decrypts or
/// hashes, and the largest message takes it seconds on an emulated processor.
const GRACE: Duration = Duration::from_secs(30);

/// The host's part in a maintenance procedure.
pub trait Attendant {
    /// Serves a turn, and gives the length of the answer that it has left in `room`, which starts
    /// with `data`. An error cancels the procedure. Pages to discard have been freed already.
    fn serve(&mut self, turn: Turn, data: VolatileSlice, room: VolatileSlice) -> io::Result<usize>;
}

/// What a VM's vCPUs have in common.
#[derive(Default)]
struct Shared {
    zygotes: Zygotes,
    gateway: OnceLock<PathBuf>,
}

/// A VM in which the monitor has booted, as one of its vCPUs reaches it.
pub struct MonitorVm<V = hushfire_sev::Vcpu> {
    vcpu: V,
    index: usize,
    has_booted: bool,
    tsc_khz: u64,
    shared: Arc<Shared>,
    grace: Duration,
    untidy: bool,
    stopped: Option<Arc<Fault>>,
}

impl<V: MonitorVcpu> MonitorVm<V> {
    /// Given all of a newly launched VM's vCPUs in order, runs the first through the verifier until
    /// the monitor is ready. The others boot at their first request.
    pub fn boot(vcpus: Vec<V>) -> Result<Vec<Self>, Error> {
        let shared = Arc::default();
        let dormant = |(index, vcpu)| Self::dormant(vcpu, index, Arc::clone(&shared));
        let mut vms: Vec<_> = vcpus.into_iter().enumerate().map(dormant).collect();
        let count = [vms.len() as u8];
        match &mut vms[..] {
            [] => {}
            [only] => only.wake()?,
            [first, ..] => drop(first.request(Operation::PrepareVcpus, &count, DEFAULT_TIMEOUT)?),
        }
        Ok(vms)
    }

    fn dormant(vcpu: V, index: usize, shared: Arc<Shared>) -> Self {
        let tsc_khz = vcpu.tsc_khz().into();
        let (has_booted, untidy, stopped) = Default::default();
        Self { vcpu, index, has_booted, tsc_khz, shared, grace: GRACE, untidy, stopped }
    }

    fn wake(&mut self) -> Result<(), Error> {
        if !self.has_booted {
            self.complete(&mut Job::booting(DEFAULT_TIMEOUT), Terms::Whole)?;
            self.has_booted = true;
        }
        Ok(())
    }

    /// Sends a request and gives the reply.
    ///
    /// After `timeout` the monitor is told to end the function that it runs, and replies with that.
    pub fn request(
        &mut self,
        operation: Operation,
        bytes: &[u8],
        timeout: Duration,
    ) -> Result<Vec<u8>, Error> {
        self.wake()?;
        self.complete(&mut Job::new(operation, bytes, timeout), Terms::Whole)
    }

    /// Runs a maintenance procedure. It has no deadline, but `attendant` can cancel it at any turn.
    pub fn maintain(
        &mut self,
        name: &str,
        argument: &[u8],
        attendant: &mut dyn Attendant,
    ) -> Result<Vec<u8>, Error> {
        self.wake()?;
        let request = [name.as_bytes(), &[0], argument].concat();
        let mut job = Job::new(Operation::Maintain, &request, Duration::MAX);
        self.complete(&mut job, Terms::Attended(attendant))
    }

    /// Runs a job until it ends or has to wait, or until the vCPU `is_wanted` after a slice.
    ///
    /// A job that is suspended goes on with its next turn, on any of the VM's vCPUs.
    pub fn take_turn(
        &mut self,
        job: &mut Job,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Progress, Error> {
        self.wake()?;
        self.exchange(job, Terms::Shared(is_wanted))
    }

    /// Has the monitor start the runtime in a zygote image, whose file then serves its blocks.
    pub fn load_zygote(&mut self, path: &Path, timeout: Duration) -> Result<(), Error> {
        self.load_image(Image::open(path)?, timeout)
    }

    pub(crate) fn load_image(&mut self, image: Image, timeout: Duration) -> Result<(), Error> {
        self.wake()?;
        let index = image.index.clone();
        let mut job = Job::new(Operation::LoadZygote, &index, timeout);
        job.loading = Some(image);
        self.complete(&mut job, Terms::Whole).map(drop)
    }

    /// Names the socket of the process that runs the monitor's errands.
    pub fn set_gateway(&self, path: PathBuf) -> Result<(), Error> {
        self.shared.gateway.set(path).map_err(|_| Error::GatewayIsSet)
    }

    /// Lets the monitor reset its used trustlets, if it has any.
    pub fn tidy(&mut self) -> Result<(), Error> {
        if self.untidy {
            self.request(Operation::Tidy, &[], DEFAULT_TIMEOUT)?;
        }
        Ok(())
    }

    /// The vCPU, between requests.
    pub fn vcpu_mut(&mut self) -> &mut V {
        &mut self.vcpu
    }

    /// Runs a job that keeps its vCPU.
    fn complete(&mut self, job: &mut Job, terms: Terms) -> Result<Vec<u8>, Error> {
        match self.exchange(job, terms)? {
            Progress::Done(reply) => Ok(reply),
            _ => unreachable!("only a job on shared terms is suspended"),
        }
    }

    fn exchange(&mut self, job: &mut Job, terms: Terms) -> Result<Progress, Error> {
        if let Some(fault) = &self.stopped {
            return Err(Error::Stopped(Arc::clone(fault)));
        }
        if job.request.len() > MAX_MESSAGE_SIZE {
            return Err(Error::TooLarge);
        }
        let progress = match Exchange::new(self, job, terms).map_err(Error::Timer)?.finish() {
            Ok(progress) => progress?,
            Err(fault) => return Err(Error::Stopped(self.stopped.insert(fault.into()).clone())),
        };
        // Until then the file is this job's alone, so a bad copy displaces no good one.
        if let Some(image) = job.loading.take_if(|_| matches!(progress, Progress::Done(_))) {
            self.shared.zygotes.insert(image.into());
        }
        Ok(progress)
    }
}

#[cfg(test)]
mod tests;
