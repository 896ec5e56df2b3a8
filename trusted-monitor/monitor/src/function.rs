//! A function: its code, then the template that loading it makes, and the trustlets kept for calls.

use alloc::sync::Arc;
use alloc::vec::Vec;

use hushfire_protocol::layout::MAX_VCPUS;
use hushfire_protocol::trustlet::StepKind;
use spin::{Mutex, Once};

use crate::ending::{Abort, Ending};
use crate::memory::{self, OutOfMemory, UserAddress};
use crate::trustlet::{Stepped, Task, Template, Trustlet};
use crate::{Machine, mailbox};

/// How long a call gives up its vCPU before it looks again whether another has loaded the code.
const LOADING_NANOS: u64 = 500_000;

/// A function that its deployment lists.
pub struct Function {
    zygote: Arc<Template>,
    /// Locked by the call that loads it, and emptied once that has succeeded.
    code: Mutex<Vec<u8>>,
    /// The clock while the code loads. It is the provider's, so no caller shapes the template.
    loaded_at: u64,
    template: Once<Template>,
    /// Where calls tend to write. A new trustlet copies those pages at once.
    will_write: Once<Vec<UserAddress>>,
    clean: Mutex<Vec<Trustlet>>,
    used: Mutex<Vec<Trustlet>>,
}

impl Function {
    /// A function that is loaded by its first call, so that its errors reach a caller, sealed.
    pub fn new(zygote: Arc<Template>, code: &[u8], loaded_at: u64) -> Result<Self, OutOfMemory> {
        let code = memory::concat(&[code], usize::MAX)?.into();
        let (template, will_write) = (Once::new(), Once::new());
        let (clean, used) = Default::default();
        Ok(Self { zygote, code, loaded_at, template, will_write, clean, used })
    }

    /// Runs a call on state that no other call has touched.
    pub fn call_clean(&self, machine: &mut impl Machine, task: &Task) -> Stepped {
        let mut load_log = Vec::new();
        while !self.template.is_completed() {
            match self.load(machine, task) {
                Some(loaded) if loaded.succeeded() => load_log = loaded.log,
                Some(failed) => return failed,
                None if mailbox::expired(machine) => return Stepped::ended(Abort::Deadline),
                None => mailbox::wait(machine, LOADING_NANOS),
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

    pub fn template(&self) -> &Template {
        self.template.get().expect("a function is loaded before it has trustlets")
    }

    fn fork(&self, machine: &mut impl Machine) -> Result<Trustlet, Ending> {
        self.template().fork(machine, self.will_write.get().map_or(&[], Vec::as_slice))
    }

    /// Tries to make the template, unless another vCPU is at it or has just done it.
    fn load(&self, machine: &mut impl Machine, call: &Task) -> Option<Stepped> {
        let mut code = self.code.try_lock().filter(|_| !self.template.is_completed())?;
        let (kind, unix_nanos) = (StepKind::Load, self.loaded_at);
        let task = Task { kind, input: &[&code], objects: &[], unix_nanos, ..*call };
        let mut loaded = match self.zygote.derive() {
            Ok(trustlet) => trustlet.step(machine, &task),
            Err(ending) => Stepped::ended(ending),
        };
        if let Some(template) = loaded.freeze() {
            self.template.call_once(|| template);
            *code = Vec::new();
        }
        Some(loaded)
    }
}

/// More spares than vCPUs would never be used.
fn keep(spares: &Mutex<Vec<Trustlet>>, trustlet: Trustlet) {
    let mut spares = spares.lock();
    if spares.len() < MAX_VCPUS {
        spares.push(trustlet);
    }
}
