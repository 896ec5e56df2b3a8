//! The process's one microVM: first configured, then started, then ended.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use hushfire_host::sync::lock;
use hushfire_protocol::maintenance::{IMPORT, SNAPSHOT};
use hushfire_sev::Vcpu;
use hushfire_virtio::mmds::Store;
use kvm_ioctls::Kvm;

use crate::board::{self, Machine};
use crate::confidential::{self, Launched};
use crate::config::{self, VmConfig};
use crate::devices::{BootTimer, standard_input};
use crate::ending::{Ending, Outcome};
use crate::monitor::maintenance::Maintenance;
use crate::monitor::{self, SharedMonitor};
use crate::plain::{self, PlainVm};
use crate::snapshot::{self, CreateRequest, LoadRequest, Snapshot, sealed};
use crate::virtio;

/// Why an instance cannot do what it is asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It is too late.
    #[error("The requested operation is not supported after starting the microVM.")]
    Started,
    /// It is too early.
    #[error("The requested operation is not supported before starting the microVM.")]
    NotStarted,
    /// The VM runs something other than the monitor.
    #[error("This microVM's kernel is not the trusted monitor.")]
    NoMonitor,
    /// The monitor's VM has no devices, and runs only while it is called.
    #[error(
        "The requested operation is not supported on a confidential microVM that runs the monitor."
    )]
    NoMachine,
    /// The configuration is wrong or incomplete.
    #[error(transparent)]
    Config(#[from] config::Error),
    /// The host has no KVM that we may use.
    #[error("cannot open /dev/kvm: {0}")]
    Kvm(kvm_ioctls::Error),
    /// An ordinary VM cannot be built.
    #[error(transparent)]
    Plain(#[from] plain::Error),
    /// A virtio device cannot be made.
    #[error(transparent)]
    Virtio(#[from] virtio::Error),
    /// A confidential VM cannot be launched.
    #[error(transparent)]
    Confidential(#[from] confidential::Error),
    /// The monitor did not come up.
    #[error(transparent)]
    Monitor(#[from] monitor::Error),
    /// A kernel's machine cannot be put together, or do what it is asked.
    #[error(transparent)]
    Board(#[from] board::Error),
    /// A snapshot cannot be created or loaded.
    #[error(transparent)]
    Snapshot(#[from] snapshot::Error),
}

/// A microVM in any phase. Every method may be called from any thread.
pub struct Instance {
    id: String,
    /// Held for the whole of a start, a pause, a resumption or a snapshot, so that none overlap.
    config: Mutex<VmConfig>,
    running: OnceLock<Running>,
    ending: Arc<Ending>,
    has_boot_timer: bool,
    metadata: Arc<Store>,
    maintenance: Arc<Maintenance>,
}

enum Running {
    Plain(PlainVm),
    Kernel(Machine, virtio::Devices),
    Monitor(Box<SharedMonitor>),
}

impl Instance {
    /// An instance that has not started.
    pub fn new(id: String, config: VmConfig) -> Self {
        Self {
            id,
            config: Mutex::new(config),
            running: OnceLock::new(),
            ending: Arc::default(),
            has_boot_timer: false,
            metadata: Arc::new(Store::new(crate::api::DEFAULT_JSON_LIMIT)),
            maintenance: Arc::default(),
        }
    }

    /// Says whether a kernel's VM gets the device with which a guest logs its boot time.
    pub fn with_boot_timer(self, has_boot_timer: bool) -> Self {
        Self { has_boot_timer, ..self }
    }

    /// Gives the metadata service its size limit and its first data.
    pub fn with_metadata(self, store: Store) -> Self {
        Self { metadata: Arc::new(store), ..self }
    }

    /// Builds and starts the VM. The monitor has booted when this returns.
    ///
    /// After an error nothing is left of the attempt, and the configuration may still be changed.
    pub fn start(&self) -> Result<(), Error> {
        let config = self.config_mut()?;
        let boot_timer = self.has_boot_timer.then(BootTimer::start);
        let boot_source = config.check()?;
        let kvm = Kvm::new().map_err(Error::Kvm)?;
        let ending = Arc::clone(&self.ending);
        let running = if config.snp().is_some() {
            match confidential::launch(&kvm, &config, boot_timer)? {
                Launched::Monitor(vcpus) => Running::Monitor(self.boot_monitor(vcpus)?),
                Launched::Kernel(mut board, vcpus) => {
                    let devices =
                        virtio::Attached::new(&config.devices, &self.metadata, &mut board)?;
                    Running::Kernel(board.start(vcpus, &ending)?, devices.serve(&ending)?)
                }
            }
        } else {
            let memory = plain::memory::map(&config.machine_config, None)?;
            let mut board = plain::board(&kvm, memory, &config.machine_config, boot_timer)?;
            let devices = virtio::Attached::new(&config.devices, &self.metadata, &mut board)?;
            let (machine, vcpus) = plain::boot(&kvm, board, &config, boot_source, &ending)?;
            Running::Plain(PlainVm { vcpus, machine, devices: devices.serve(&ending)? })
        };
        self.running.get_or_init(|| running);
        Ok(())
    }

    fn boot_monitor(&self, vcpus: Vec<Vcpu>) -> Result<Box<SharedMonitor>, Error> {
        Ok(SharedMonitor::boot(vcpus, self.maintenance.clone(), self.ending.clone())?.into())
    }

    /// Returns once no vCPU and no device runs. A monitor finishes the calls that it has.
    pub(crate) fn pause(&self) -> Result<(), Error> {
        if let Ok(monitor) = self.monitor() {
            return Ok(monitor.workers.set_paused(true)?);
        }
        let (_config, (machine, devices)) = (self.lock_config(), self.machine_parts()?);
        machine.pause()?;
        devices.control.pause();
        Ok(())
    }

    pub(crate) fn resume(&self) -> Result<(), Error> {
        if let Ok(monitor) = self.monitor() {
            return Ok(monitor.workers.set_paused(false)?);
        }
        let (_config, (machine, devices)) = (self.lock_config(), self.machine_parts()?);
        devices.control.resume();
        machine.resume();
        Ok(())
    }

    pub(crate) fn create_snapshot(&self, request: &CreateRequest) -> Result<(), Error> {
        let config = self.lock_config();
        match self.running.get().ok_or(Error::NotStarted)? {
            Running::Plain(vm) => Ok(snapshot::create(vm, &config, request)?),
            Running::Monitor(monitor) => {
                let brokers = self.maintenance.settings().brokers.clone();
                Ok(sealed::create(monitor, (&config, brokers), request)?)
            }
            Running::Kernel(..) => Err(snapshot::Error::Confidential.into()),
        }
    }

    /// Takes the place of configuring and starting the VM.
    pub(crate) fn load_snapshot(&self, request: &LoadRequest) -> Result<(), Error> {
        let mut config = self.config_mut()?;
        let own = (*config != VmConfig::default()).then(|| config.clone());
        let kvm = Kvm::new().map_err(Error::Kvm)?;
        let running;
        (running, *config) = match Snapshot::read(request)? {
            Snapshot::Sealed(sealed) => self.load_sealed(&kvm, *sealed, own, request)?,
            Snapshot::Plain(_) if config.snp().is_some() => Err(snapshot::Error::NotSealed)?,
            Snapshot::Plain(_) if own.is_some() => Err(snapshot::Error::Configured)?,
            Snapshot::Plain(states) => {
                let boot_timer = self.has_boot_timer.then(BootTimer::start);
                let (metadata, ending) = (&self.metadata, &self.ending);
                let (vm, config) =
                    snapshot::load(&kvm, (request, states), boot_timer, metadata, ending)?;
                (Running::Plain(vm), config)
            }
        };
        self.running.get_or_init(|| running);
        Ok(())
    }

    /// Launches a fresh monitor, as recorded unless the operator has given their `own` configuration.
    fn load_sealed(
        &self,
        kvm: &Kvm,
        mut sealed: sealed::Opened,
        own: Option<VmConfig>,
        request: &LoadRequest,
    ) -> Result<(Running, VmConfig), Error> {
        let config = own.unwrap_or(sealed.state.config);
        let Launched::Monitor(vcpus) = confidential::launch(kvm, &config, None)? else {
            return Err(Error::NoMonitor);
        };
        let monitor = self.boot_monitor(vcpus)?;
        self.maintenance.default_to(sealed.state.brokers);
        let left_out = monitor.maintain((SNAPSHOT, IMPORT), Some(&mut sealed.stream))?;
        sealed.stream.finish().map_err(monitor::Error::Cancelled)?;
        for why in String::from_utf8_lossy(&left_out).lines() {
            log::warn!("A part of the snapshot is left out: {why}");
        }
        monitor.workers.set_paused(!request.resume_vm)?;
        Ok((Running::Monitor(monitor), config))
    }

    /// Waits until the guest resets, or gives the cause of any other end.
    pub fn wait(&self) -> Outcome {
        let outcome = self.ending.wait();
        if self.machine().is_ok() {
            standard_input::release();
        }
        outcome
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn metadata(&self) -> &Arc<Store> {
        &self.metadata
    }

    pub(crate) fn maintenance(&self) -> &Maintenance {
        &self.maintenance
    }

    pub(crate) fn ending(&self) -> &Ending {
        &self.ending
    }

    pub(crate) fn has_started(&self) -> bool {
        self.running.get().is_some()
    }

    /// The state's name in the API.
    pub(crate) fn state(&self) -> &'static str {
        match self.running.get() {
            Some(_) if self.machine().is_ok_and(Machine::is_paused) => "Paused",
            Some(Running::Monitor(monitor)) if !monitor.workers.is_serving() => "Paused",
            Some(_) => "Running",
            None => "Not started",
        }
    }

    pub(crate) fn config(&self) -> VmConfig {
        self.lock_config().clone()
    }

    /// The configuration, while it can still be changed.
    pub(crate) fn config_mut(&self) -> Result<MutexGuard<'_, VmConfig>, Error> {
        let config = self.lock_config();
        if self.has_started() { Err(Error::Started) } else { Ok(config) }
    }

    pub(crate) fn monitor(&self) -> Result<&SharedMonitor, Error> {
        match self.running.get() {
            Some(Running::Monitor(monitor)) => Ok(monitor),
            Some(_) => Err(Error::NoMonitor),
            None => Err(Error::NotStarted),
        }
    }

    pub(crate) fn machine(&self) -> Result<&Machine, Error> {
        self.machine_parts().map(|(machine, _)| machine)
    }

    pub(crate) fn devices(&self) -> Result<&virtio::Devices, Error> {
        self.machine_parts().map(|(_, devices)| devices)
    }

    fn machine_parts(&self) -> Result<(&Machine, &virtio::Devices), Error> {
        match self.running.get() {
            Some(
                Running::Plain(PlainVm { machine, devices, .. })
                | Running::Kernel(machine, devices),
            ) => Ok((machine, devices)),
            Some(_) => Err(Error::NoMachine),
            None => Err(Error::NotStarted),
        }
    }

    /// The configuration in any phase, so that it can follow a running device.
    pub(crate) fn lock_config(&self) -> MutexGuard<'_, VmConfig> {
        lock(&self.config)
    }
}
