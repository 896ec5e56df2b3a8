//! The host's side of the [mailbox](hushfire_protocol::mailbox): calling the trusted monitor.
//!
//! A call is a vCPU entry. The thread that has a request runs the vCPU itself, and serves what the
//! monitor asks for on the way, until the reply is whole. Nothing that the guest writes is believed.

mod alarm;
mod cpu_time;
mod exchange;
mod gateway;
mod mailbox;
pub(crate) mod maintenance;
mod shared;
mod vcpu;
pub(crate) mod workers;
mod zygotes;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hushfire_protocol::mailbox::{MAX_MESSAGE_SIZE, Operation};
use hushfire_protocol::maintenance::Turn;
use hushfire_sev::RunError;
use vm_memory::VolatileSlice;

use self::exchange::Exchange;
pub(crate) use self::shared::SharedMonitor;
pub use self::vcpu::MonitorVcpu;
use self::zygotes::{Image, Zygotes};
use crate::input::FileError;

/// How long a request may take unless its sender says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the monitor may go on after a deadline. It cannot be interrupted while it decrypts or
/// hashes, and the largest message takes it seconds on an emulated processor.
const GRACE: Duration = Duration::from_secs(30);

/// Why a request has no reply.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The monitor declined, in these words. It serves further requests.
    #[error("{0}")]
    Refused(String),
    /// The VM has stopped, during this request or an earlier one.
    #[error("The microVM has stopped: {0}")]
    Stopped(Arc<Fault>),
    /// The request is beyond the mailbox's limit.
    #[error("the request is larger than the limit of {MAX_MESSAGE_SIZE} bytes")]
    TooLarge,
    /// A zygote image cannot be used.
    #[error(transparent)]
    Zygote(#[from] FileError),
    /// A second gateway was named.
    #[error("the monitor has a gateway already")]
    GatewayIsSet,
    /// The request could not be given a deadline, and was not sent.
    #[error("cannot set a timer for the deadline: {0}")]
    Timer(io::Error),
    /// The operator has paused the VM.
    #[error("The microVM is paused: resume it with PATCH /vm.")]
    Paused,
    /// The monitor has handed over to another.
    #[error("The microVM has migrated, and has not run this request: send it to the new one.")]
    Moved,
    /// The host could not do its part in a maintenance procedure.
    #[error("{0}")]
    Cancelled(io::Error),
    /// A migration has failed past the point of no return.
    #[error(
        "this microVM has handed over and serves no more, but the other has not confirmed that it does: {0}"
    )]
    Unconfirmed(Box<Error>),
    /// The operator's bounds on the workers are impossible.
    #[error(
        "the ceiling ({ceiling}) must be from 1 to the VM's {maximum} vCPUs, and at least the floor ({floor})"
    )]
    #[allow(missing_docs, reason = "the message says it")]
    Bounds { floor: usize, ceiling: usize, maximum: usize },
    /// So is the budget for maintenance.
    #[error("`cpu_percent` must be from 1 to 200")]
    Budget,
}

/// The host's part in a maintenance procedure.
pub trait Attendant {
    /// Serves a turn, and gives the length of the answer that it has left in `room`, which starts
    /// with `data`. An error cancels the procedure. Pages to discard have been freed already.
    fn serve(&mut self, turn: Turn, data: VolatileSlice, room: VolatileSlice) -> io::Result<usize>;
}

/// Why the VM stopped.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The guest ended it, or broke a rule of SEV-SNP, or KVM failed.
    #[error(transparent)]
    Vcpu(#[from] RunError),
    /// The guest does not keep to the mailbox's protocol.
    #[error("the monitor broke the mailbox's protocol: {0}")]
    Protocol(&'static str),
    /// The guest never answered.
    #[error("the monitor had not answered {0:?} after the request's deadline")]
    Unresponsive(Duration),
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
    /// The image that the present request is to load.
    loading: Option<Image>,
    grace: Duration,
    untidy: bool,
    stopped: Option<Arc<Fault>>,
}

impl<V: MonitorVcpu> MonitorVm<V> {
    /// Runs a newly launched VM's only vCPU through the verifier, until the monitor is ready.
    pub fn boot(vcpu: V) -> Result<Self, Error> {
        let mut vm = Self::dormant(vcpu, 0, Arc::default());
        vm.wake()?;
        Ok(vm)
    }

    /// The same, given all of the VM's vCPUs in order. The others boot at their first request.
    pub fn boot_several(vcpus: Vec<V>) -> Result<Vec<Self>, Error> {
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
        let (has_booted, loading, untidy, stopped) = Default::default();
        Self { vcpu, index, has_booted, tsc_khz, shared, loading, grace: GRACE, untidy, stopped }
    }

    fn wake(&mut self) -> Result<(), Error> {
        if !self.has_booted {
            self.exchange(None, &[], DEFAULT_TIMEOUT, None)?;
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
        self.exchange(Some(operation), bytes, timeout, None)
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
        self.exchange(Some(Operation::Maintain), &request, Duration::MAX, Some(attendant))
    }

    /// Has the monitor start the runtime in a zygote image, whose file then serves its blocks.
    pub fn load_zygote(&mut self, path: &Path, timeout: Duration) -> Result<(), Error> {
        self.load_image(Image::open(path)?, timeout)
    }

    /// The same, for an image in a file that has no name.
    pub(crate) fn load_uploaded_zygote(
        &mut self,
        file: &File,
        timeout: Duration,
    ) -> Result<(), Error> {
        self.load_image(Image::adopt(file)?, timeout)
    }

    fn load_image(&mut self, image: Image, timeout: Duration) -> Result<(), Error> {
        let index = self.loading.insert(image).index.clone();
        let loaded = self.request(Operation::LoadZygote, &index, timeout);
        // Until then the file is this vCPU's alone, so a bad copy displaces no good one.
        if let Some(image) = self.loading.take().filter(|_| loaded.is_ok()) {
            self.shared.zygotes.insert(image.into());
        }
        loaded.map(drop)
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

    fn exchange(
        &mut self,
        operation: Option<Operation>,
        request: &[u8],
        timeout: Duration,
        attendant: Option<&mut (dyn Attendant + '_)>,
    ) -> Result<Vec<u8>, Error> {
        if let Some(fault) = &self.stopped {
            return Err(Error::Stopped(Arc::clone(fault)));
        }
        if request.len() > MAX_MESSAGE_SIZE {
            return Err(Error::TooLarge);
        }
        let exchange = Exchange::new(self, operation, request, timeout).map_err(Error::Timer)?;
        match exchange.attended_by(attendant.map(|it| it as _)).finish() {
            Ok(answer) => answer,
            Err(fault) => Err(Error::Stopped(Arc::clone(self.stopped.insert(Arc::new(fault))))),
        }
    }
}

#[cfg(test)]
mod tests;
