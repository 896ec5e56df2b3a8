//! The process's one microVM: first configured, then started, then ended.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use kvm_ioctls::Kvm;

use crate::confidential::{self, Launched};
use crate::config::{self, VmConfig};
use crate::devices::Ports;
use crate::ending::{Ending, Outcome};
use crate::monitor::{self, MonitorVm, SharedMonitor};
use crate::{plain, vcpu};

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
    /// The configuration is wrong or incomplete.
    #[error(transparent)]
    Config(#[from] config::Error),
    /// The host has no KVM that we may use.
    #[error("cannot open /dev/kvm: {0}")]
    Kvm(kvm_ioctls::Error),
    /// An ordinary VM cannot be built.
    #[error(transparent)]
    Plain(#[from] plain::Error),
    /// A confidential VM cannot be launched.
    #[error(transparent)]
    Confidential(#[from] confidential::Error),
    /// The monitor did not come up.
    #[error(transparent)]
    Monitor(#[from] monitor::Error),
    /// The vCPU's thread cannot be made.
    #[error("cannot start the vCPU's thread: {0}")]
    Thread(io::Error),
}

/// A microVM in any phase. Every method may be called from any thread.
pub struct Instance {
    id: String,
    /// Held for the whole of a start, so that there is only one.
    config: Mutex<VmConfig>,
    running: OnceLock<Running>,
    ending: Arc<Ending>,
}

enum Running {
    Kernel,
    Monitor(Box<SharedMonitor>),
}

impl Instance {
    /// An instance that has not started.
    pub fn new(id: String, config: VmConfig) -> Self {
        Self { id, config: Mutex::new(config), running: OnceLock::new(), ending: Arc::default() }
    }

    /// Builds and starts the VM. The monitor has booted when this returns.
    ///
    /// After an error nothing is left of the attempt, and the configuration may still be changed.
    pub fn start(&self) -> Result<(), Error> {
        let config = self.config_mut()?;
        let boot_source = config.check()?;
        let kvm = Kvm::new().map_err(Error::Kvm)?;
        let ending = Arc::clone(&self.ending);
        let running = if config.snp().is_some() {
            match confidential::launch(&kvm, &config)? {
                Launched::Monitor(vcpu) => {
                    Running::Monitor(Box::new(SharedMonitor::new(MonitorVm::boot(vcpu)?, ending)))
                }
                Launched::Kernel(vcpu) => run_kernel(vcpu, Ports::new(None), ending)?,
            }
        } else {
            let (vcpu, ports) = plain::build(&kvm, &config.machine_config, boot_source)?;
            run_kernel(vcpu, ports, ending)?
        };
        self.running.get_or_init(|| running);
        Ok(())
    }

    /// Waits until the guest resets, or gives the cause of any other end.
    pub fn wait(&self) -> Outcome {
        self.ending.wait()
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn ending(&self) -> &Ending {
        &self.ending
    }

    pub(crate) fn has_started(&self) -> bool {
        self.running.get().is_some()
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
            Some(Running::Kernel) => Err(Error::NoMonitor),
            None => Err(Error::NotStarted),
        }
    }

    fn lock_config(&self) -> MutexGuard<'_, VmConfig> {
        self.config.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn run_kernel(vcpu: impl vcpu::Run, ports: Ports, ending: Arc<Ending>) -> Result<Running, Error> {
    vcpu::spawn(vcpu, ports, ending).map(|()| Running::Kernel).map_err(Error::Thread)
}
