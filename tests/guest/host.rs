//! A host that a test can make hostile: it calls a hook at every exit.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use hushfire_client::{Message, Transport, TransportError};
use hushfire_images::{MONITOR, VERIFIER};
use hushfire_protocol::layout::{OUTGOING, SIMULATED_C_BIT};
use hushfire_protocol::mailbox::{DOORBELL, Operation, Outgoing};
use hushfire_protocol::maintenance::Turn;
use hushfire_sev::{ConfidentialVm, Exit, LaunchPlan, LaunchSpec, RunError, Settings, Vcpu};
use hushfire_vmm::monitor::{Attendant, MonitorVcpu, MonitorVm};
use vm_memory::VolatileSlice;
use zerocopy::TryFromBytes;

use crate::common::{Deployed, MEMORY_MIB, TIMEOUT};

/// The launch that the client expects.
pub fn spec() -> LaunchSpec<'static> {
    LaunchSpec::new(VERIFIER, MONITOR, u64::from(MEMORY_MIB) << 20, SIMULATED_C_BIT)
}

/// Launches a VM whose fresh pages hold junk, as a hostile host may arrange.
pub fn launch_all(spec: &LaunchSpec) -> (ConfidentialVm, Vec<Vcpu>) {
    let settings = Settings { simulate: true, junk: true, ..Settings::default() };
    let (kvm, plan) = (kvm_ioctls::Kvm::new().unwrap(), LaunchPlan::new(spec).unwrap());
    ConfidentialVm::launch(&kvm, &plan, &settings).unwrap()
}

/// The same, with the first vCPU alone.
pub fn launch(spec: &LaunchSpec) -> (ConfidentialVm, Vcpu) {
    let (vm, mut vcpus) = launch_all(spec);
    (vm, vcpus.remove(0))
}

/// A moment at which the host has the vCPU.
#[derive(Clone, Copy)]
pub enum Moment {
    /// The monitor has rung the doorbell, and the host has not yet read the mailbox.
    Rang(Outgoing),
    /// The host has answered, and is about to enter the guest.
    Answered,
    /// A function is about to run. Happens once after [`Host::stop_in_function`].
    InFunction,
}

type Hook = Box<dyn FnMut(&mut Vcpu, Moment) + Send>;

pub struct Hooked {
    pub vcpu: Vcpu,
    hook: Hook,
    stop_in_function: bool,
}

impl MonitorVcpu for Hooked {
    fn run(&mut self) -> Result<Exit, RunError> {
        (self.hook)(&mut self.vcpu, Moment::Answered);
        loop {
            if self.stop_in_function {
                self.vcpu.request_interrupt_window(true);
            }
            match self.vcpu.run()? {
                Exit::InterruptWindow if self.stop_in_function => {
                    self.stop_in_function = false;
                    self.vcpu.request_interrupt_window(false);
                    (self.hook)(&mut self.vcpu, Moment::InFunction);
                }
                exit @ Exit::PortWrite { port: DOORBELL, .. } => {
                    let mut bytes = [0; size_of::<Outgoing>()];
                    self.vcpu.window().read(OUTGOING, &mut bytes).unwrap();
                    let outgoing = Outgoing::try_read_from_bytes(&bytes).unwrap();
                    (self.hook)(&mut self.vcpu, Moment::Rang(outgoing));
                    return Ok(exit);
                }
                exit => return Ok(exit),
            }
        }
    }

    fn shared(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        MonitorVcpu::shared(&self.vcpu, address, len)
    }

    fn tsc_khz(&self) -> u32 {
        self.vcpu.tsc_khz()
    }

    fn request_interrupt_window(&mut self, wanted: bool) {
        self.vcpu.request_interrupt_window(wanted);
    }

    fn inject_interrupt(&mut self, vector: u8) -> Result<(), RunError> {
        self.vcpu.inject_interrupt(vector)
    }

    fn discard(&self, pages: Range<u64>) -> Result<(), RunError> {
        self.vcpu.discard(pages)
    }
}

/// One vCPU of a booted monitor. This host never lets it tidy up between calls.
pub struct Host {
    pub vm: Arc<ConfidentialVm>,
    pub monitor: MonitorVm<Hooked>,
    calls: Option<Sender<Vec<u8>>>,
}

impl Host {
    pub fn boot() -> Self {
        Self::boot_several(1).remove(0)
    }

    pub fn boot_several(vcpu_count: u8) -> Vec<Self> {
        let (vm, vcpus) = launch_all(&LaunchSpec { vcpu_count, ..spec() });
        let hooked = |vcpu| Hooked { vcpu, hook: Box::new(|_, _| {}), stop_in_function: false };
        let monitors = MonitorVm::boot(vcpus.into_iter().map(hooked).collect()).unwrap();
        let vm = Arc::new(vm);
        monitors.into_iter().map(|monitor| Self { vm: vm.clone(), monitor, calls: None }).collect()
    }

    /// Sends a copy of each sealed call there, before it is run.
    pub fn record_calls(&mut self, calls: Sender<Vec<u8>>) {
        self.calls = Some(calls);
    }

    pub fn deploy(source: &str) -> Deployed<Self> {
        Deployed::on(Self::boot(), source)
    }

    pub fn hook(&mut self, hook: impl FnMut(&mut Vcpu, Moment) + Send + 'static) {
        self.monitor.vcpu_mut().hook = Box::new(hook);
    }

    pub fn stop_in_function(&mut self) {
        self.monitor.vcpu_mut().stop_in_function = true;
    }
}

/// Answers each turn of a procedure with nothing.
struct Obliging;

impl Attendant for Obliging {
    fn serve(&mut self, _: Turn, _: VolatileSlice, _: VolatileSlice) -> io::Result<usize> {
        Ok(0)
    }
}

impl Transport for Host {
    fn exchange(&mut self, message: Message) -> Result<Vec<u8>, TransportError> {
        let mut request = |operation, bytes: &[u8]| self.monitor.request(operation, bytes, TIMEOUT);
        let answer = match message {
            Message::Attest => request(Operation::Attest, &[]),
            Message::Deploy(sealed) => request(Operation::Deploy, sealed),
            Message::Restore(kept) => request(Operation::Restore, kept),
            Message::ExpireSessions => request(Operation::ExpireSessions, &[]),
            Message::Gateway(path) => self.monitor.set_gateway(path.into()).map(|()| Vec::new()),
            Message::Withdraw(hash) => request(Operation::Withdraw, &hash),
            Message::LoadFunction(sealed) => request(Operation::LoadFunction, sealed),
            Message::OpenSession(hello) => request(Operation::OpenSession, hello),
            Message::CloseSession(id) => request(Operation::CloseSession, &id),
            Message::Call { sealed, .. } => {
                self.calls.iter().for_each(|calls| calls.send(sealed.into()).unwrap());
                request(Operation::Call, sealed)
            }
            Message::Maintain { procedure, argument } => {
                self.monitor.maintain(procedure, argument, &mut Obliging)
            }
            Message::LoadZygote { path, timeout } => {
                self.monitor.load_zygote(path, timeout).map(|()| Vec::new())
            }
        };
        answer.map_err(|error| TransportError::Refused(error.to_string()))
    }
}
