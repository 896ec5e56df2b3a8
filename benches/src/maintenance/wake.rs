//! From a request for a dormant worker until its function runs.

use std::ops::Range;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hushfire_client::{Message, Transport, TransportError};
use hushfire_images::{MONITOR, VERIFIER};
use hushfire_protocol::mailbox::Operation;
use hushfire_sev::{ConfidentialVm, Exit, LaunchPlan, LaunchSpec, RunError, Settings, Vcpu};
use hushfire_vmm::monitor::{DEFAULT_TIMEOUT, Error, MonitorVcpu, MonitorVm};
use kvm_ioctls::Kvm;
use vm_memory::VolatileSlice;

use super::wake_peer::BareGuest;
use crate::report::Row;
use crate::sample::Schedule;
use crate::workload::{FUNCTION, Workload, timed_call};

const MEMORY_MIB: u32 = 1024;

pub fn wake() -> Result<Row> {
    let (workload, kvm) = (Workload::prepare()?, Kvm::new()?);
    let spec =
        LaunchSpec::new(VERIFIER, MONITOR, u64::from(MEMORY_MIB) << 20, hushfire_sev::c_bit(true));
    let settings = Settings { simulate: true, ..Settings::default() };
    let (_vm, mut vcpus) = ConfidentialVm::launch(&kvm, &LaunchPlan::new(&spec)?, &settings)?;
    let mut monitor =
        MonitorVm::boot(vec![Watched { vcpu: vcpus.remove(0), running: None }])?.remove(0);
    monitor.load_zygote(workload.zygote_path(), DEFAULT_TIMEOUT)?;
    let mut ours = Worker::spawn(move |(operation, bytes): (Operation, Vec<u8>)| {
        monitor.vcpu_mut().request_interrupt_window(true);
        let answer = monitor.request(operation, &bytes, DEFAULT_TIMEOUT);
        (monitor.vcpu_mut().running.take().unwrap_or_else(Instant::now), answer)
    });
    let caller = workload.attest(&mut ours, MEMORY_MIB)?;
    workload.provider.deploy(&mut ours, caller.monitor())?;
    let mut session = caller.open_session(&mut ours, FUNCTION)?;

    let mut guest = BareGuest::new(&kvm)?;
    let mut peer = Worker::spawn(move |()| {
        let entered = guest.enter();
        (Instant::now(), entered)
    });
    let summaries = Schedule { turns: 20, samples: 100 }.run(
        || timed_call(|input| Ok(session.call(&mut ours, input)?)).map(|_| ours.last),
        Some(|| peer.ask(())?.map(|()| peer.last)),
    )?;
    Ok(Row::timing(summaries, "a futex hand-off, KVM_RUN and an address-space switch"))
}

/// A thread that sleeps until it is handed a request.
struct Worker<Request, Answer> {
    requests: mpsc::Sender<Request>,
    answers: mpsc::Receiver<(Instant, Answer)>,
    /// From the last hand-off to the moment that it named.
    last: Duration,
}

impl<Request: Send + 'static, Answer: Send + 'static> Worker<Request, Answer> {
    fn spawn(mut work: impl FnMut(Request) -> (Instant, Answer) + Send + 'static) -> Self {
        let ((requests, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || inbox.iter().all(|request| outbox.send(work(request)).is_ok()));
        Self { requests, answers, last: Duration::ZERO }
    }

    fn ask(&mut self, request: Request) -> Result<Answer> {
        // Until it has stopped spinning, and waits on its futex.
        thread::sleep(Duration::from_micros(500));
        let handed = Instant::now();
        self.requests.send(request).ok().context("the worker has ended")?;
        let (moment, answer) = self.answers.recv()?;
        self.last = moment - handed;
        Ok(answer)
    }
}

impl Transport for Worker<(Operation, Vec<u8>), Result<Vec<u8>, Error>> {
    fn exchange(&mut self, message: Message) -> Result<Vec<u8>, TransportError> {
        let refused = |why: &dyn ToString| TransportError::Refused(why.to_string());
        let (operation, bytes) = match message {
            Message::Attest => (Operation::Attest, &[][..]),
            Message::Deploy(sealed) => (Operation::Deploy, sealed),
            Message::LoadFunction(sealed) => (Operation::LoadFunction, sealed),
            Message::OpenSession(hello) => (Operation::OpenSession, hello),
            Message::Call { sealed, .. } => (Operation::Call, sealed),
            _ => return Err(refused(&"the benchmark does not carry that")),
        };
        let answer = self.ask((operation, bytes.into())).map_err(|why| refused(&why))?;
        answer.map_err(|why| refused(&why))
    }
}

/// Only a function runs with interrupts on, so KVM can say when one is about to.
struct Watched {
    vcpu: Vcpu,
    running: Option<Instant>,
}

impl MonitorVcpu for Watched {
    fn run(&mut self) -> Result<Exit, RunError> {
        match self.vcpu.run()? {
            Exit::InterruptWindow => {
                self.running = Some(Instant::now());
                self.vcpu.request_interrupt_window(false);
                self.vcpu.run()
            }
            exit => Ok(exit),
        }
    }

    fn shared(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        self.vcpu.shared(address, len)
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
