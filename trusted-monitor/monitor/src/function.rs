//! A function: its code, then the template that loading it makes, and the trustlets kept for calls.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;

use hushfire_protocol::layout::MAX_WORKERS;
use hushfire_protocol::trust::{Origin, Target};
use hushfire_protocol::trustlet::StepKind;
use spin::{Mutex, Once};

use crate::ending::{Abort, Ending};
use crate::memory::UserAddress;
use crate::trustlet::{Stepped, Task, Template, Trustlet};
use crate::{Machine, mailbox};

/// How long a call gives up its vCPU before it looks again whether another is out of its way.
const WAIT_NANOS: u64 = 500_000;

/// What makes a function's template.
pub struct Code {
    pub files: Vec<u8>,
    /// The clock while it loads. It is the provider's, so no caller shapes the template.
    pub unix_nanos: u64,
}

/// What a function starts from.
pub enum Body {
    /// It is loaded by the first call, so that its errors reach a caller, sealed.
    Code(Code),
    Template(Box<Template>),
}

/// A function that its deployment lists.
pub struct Function {
    pub target: Target,
    pub zygote: Arc<Template>,
    pub origin: Option<Origin>,
    /// `None` once it has a template.
    code: Mutex<Option<Arc<Code>>>,
    /// Held by the call that loads it.
    loading: Mutex<()>,
    template: Once<Template>,
    /// Where calls tend to write. A new trustlet copies those pages at once.
    will_write: Once<Vec<UserAddress>>,
    clean: Mutex<Vec<Trustlet>>,
    used: Mutex<Vec<Trustlet>>,
    /// A service's one trustlet, once it has started. Held by the call that runs it.
    service: Mutex<Option<Trustlet>>,
}

impl Function {
    pub fn new(target: Target, zygote: Arc<Template>, body: Body, origin: Option<Origin>) -> Self {
        let (code, template) = match body {
            Body::Code(code) => (Some(code.into()), Once::new()),
            Body::Template(template) => (None, Once::initialized(*template)),
        };
        let (code, will_write, (loading, clean, used, service)) =
            (code.into(), Once::new(), Default::default());
        Self { target, zygote, origin, code, loading, template, will_write, clean, used, service }
    }

    /// Runs a call on state that no other call has touched.
    pub fn call_clean(&self, machine: &mut impl Machine, task: &Task) -> Stepped {
        let mut load_log = Vec::new();
        while !self.template.is_completed() {
            match self.load(machine, task) {
                Some(loaded) if loaded.succeeded() => load_log = loaded.log,
                Some(failed) => return failed,
                None if mailbox::expired(machine) => return Stepped::ended(Abort::Deadline),
                None => mailbox::wait(machine, WAIT_NANOS),
            }
        }
        let mut stepped = match self.clean_trustlet(machine) {
            Ok(trustlet) => trustlet.step(machine, task),
            Err(ending) => Stepped::ended(ending),
        };
        if let Some(trustlet) =
            stepped.survivor.as_mut().filter(|_| !self.will_write.is_completed())
        {
            let written = trustlet.written_pages();
            if !written.is_empty() {
                self.will_write.call_once(|| written);
            }
        }
        stepped.log_after(load_log);
        stepped
    }

    /// Runs a call on the state that all calls of a service share. One that has ended starts anew.
    pub fn call_service(&self, machine: &mut impl Machine, task: &Task) -> Stepped {
        let mut service = loop {
            match self.service.try_lock() {
                Some(service) => break service,
                None if mailbox::expired(machine) => return Stepped::ended(Abort::Deadline),
                None => mailbox::wait(machine, WAIT_NANOS),
            }
        };
        let mut stepped = match service.take() {
            Some(trustlet) => trustlet.step(machine, task),
            None => self.call_clean(machine, task),
        };
        *service = stepped.survivor.take();
        stepped
    }

    /// Takes back a trustlet whose state is not wanted any more.
    pub fn recycle(&self, trustlet: Trustlet) {
        if trustlet.can_reset(self.template()) {
            keep(&self.used, trustlet);
        }
    }

    /// Makes a trustlet clean ahead of a call. If the host never asks for this, that call does it.
    pub fn tidy(&self, machine: &mut impl Machine) {
        let used = self.used.lock().pop();
        let clean = match used {
            Some(used) => self.template().reset(used),
            None if self.clean.lock().is_empty() => self.fork(machine).ok(),
            None => None,
        };
        clean.into_iter().for_each(|clean| keep(&self.clean, clean));
    }

    /// A trustlet in its template's state.
    pub fn clean_trustlet(&self, machine: &mut impl Machine) -> Result<Trustlet, Ending> {
        let clean = self.clean.lock().pop();
        let reused = clean.or_else(|| {
            let used = self.used.lock().pop();
            self.template().reset(used?)
        });
        reused.map_or_else(|| self.fork(machine), Ok)
    }

    /// Drops the trustlets that are kept for calls.
    pub fn shed(&self) {
        drop([&self.clean, &self.used].map(|spares| mem::take(&mut *spares.lock())));
    }

    /// Its code, unless it has a template.
    pub fn code(&self) -> Option<Arc<Code>> {
        self.code.lock().clone().filter(|_| !self.template.is_completed())
    }

    pub fn template(&self) -> &Template {
        self.template.get().expect("a function is loaded before it has trustlets")
    }

    fn fork(&self, machine: &mut impl Machine) -> Result<Trustlet, Ending> {
        self.template().fork(machine, self.will_write.get().map_or(&[], Vec::as_slice))
    }

    /// Tries to make the template, unless another vCPU is at it or has just done it.
    fn load(&self, machine: &mut impl Machine, call: &Task) -> Option<Stepped> {
        let (_loading, code) = (self.loading.try_lock()?, self.code()?);
        let (kind, unix_nanos) = (StepKind::Load, code.unix_nanos);
        let task = Task { kind, input: &[&code.files], objects: &[], unix_nanos, ..*call };
        let mut loaded = match self.zygote.derive() {
            Ok(trustlet) => trustlet.step(machine, &task),
            Err(ending) => Stepped::ended(ending),
        };
        if let Some(mut template) = loaded.freeze() {
            // In a VM of its own, that saves too little to be worth the time.
            if call.has_neighbours {
                template = template.thinned(&self.zygote);
            }
            self.template.call_once(|| template);
            *self.code.lock() = None;
        }
        Some(loaded)
    }
}

/// More spares than vCPUs would never be used.
fn keep(spares: &Mutex<Vec<Trustlet>>, trustlet: Trustlet) {
    let mut spares = spares.lock();
    if spares.len() < MAX_WORKERS {
        spares.push(trustlet);
    }
}
