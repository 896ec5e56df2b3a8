//! A function: its code, then the template that loading it makes, and the trustlet kept for calls.

use alloc::rc::Rc;
use alloc::vec::Vec;

use hushfire_protocol::trustlet::StepKind;

use crate::Machine;
use crate::ending::Ending;
use crate::memory::{self, OutOfMemory, UserAddress};
use crate::trustlet::{Pids, Stepped, Task, Template, Trustlet};

/// A function that its deployment lists.
pub struct Function {
    zygote: Rc<Template>,
    code: Vec<u8>,
    /// The clock while the code loads. It is the provider's, so no caller shapes the template.
    loaded_at: u64,
    template: Option<Template>,
    /// Where calls tend to write. A new trustlet copies those pages at once.
    will_write: Vec<UserAddress>,
    spare: Spare,
}

/// The trustlet for calls that share no state.
#[derive(Default)]
enum Spare {
    #[default]
    None,
    Clean(Trustlet),
    Used(Trustlet),
}

impl Function {
    /// A function that is loaded by its first call, so that its errors reach a caller, sealed.
    pub fn new(zygote: Rc<Template>, code: &[u8], loaded_at: u64) -> Result<Self, OutOfMemory> {
        let mut copy = memory::with_capacity(code.len())?;
        copy.extend_from_slice(code);
        let (will_write, spare) = Default::default();
        Ok(Self { zygote, code: copy, loaded_at, template: None, will_write, spare })
    }

    /// Runs a call on state that no other call has touched.
    pub fn call_clean(
        &mut self,
        machine: &mut impl Machine,
        pids: &mut Pids,
        task: &Task,
    ) -> Stepped {
        let mut load_log = Vec::new();
        if self.template.is_none() {
            let mut loaded = self.load(machine, pids, task.tsc_khz);
            self.template = loaded.freeze();
            if self.template.is_none() {
                return loaded;
            }
            (self.code, load_log) = (Vec::new(), loaded.log);
        }
        let mut stepped = match self.clean_trustlet(machine) {
            Ok(trustlet) => trustlet.step(machine, pids, task),
            Err(ending) => Stepped::ended(ending),
        };
        if let Some(trustlet) = stepped.survivor.as_mut().filter(|_| self.will_write.is_empty()) {
            self.will_write = trustlet.written_pages();
        }
        stepped.earlier_log = load_log;
        stepped
    }

    /// Takes back the trustlet of a call that is not in a session.
    pub fn recycle(&mut self, used: Trustlet) {
        self.spare = Spare::Used(used);
    }

    /// Makes a used trustlet clean. If the host never asks for this, the next call does it.
    pub fn tidy(&mut self, machine: &mut impl Machine) {
        if matches!(self.spare, Spare::Used(_)) {
            self.spare = self.clean_trustlet(machine).map_or(Spare::None, Spare::Clean);
        }
    }

    fn load(&self, machine: &mut impl Machine, pids: &mut Pids, tsc_khz: u64) -> Stepped {
        let (kind, input, unix_nanos) = (StepKind::Load, &self.code, self.loaded_at);
        match self.zygote.derive() {
            Ok(trustlet) => {
                trustlet.step(machine, pids, &Task { kind, input, unix_nanos, tsc_khz })
            }
            Err(ending) => Stepped::ended(ending),
        }
    }

    fn clean_trustlet(&mut self, machine: &mut impl Machine) -> Result<Trustlet, Ending> {
        let template = self.template.as_ref().expect("a function is loaded before it is forked");
        let reused = match core::mem::take(&mut self.spare) {
            Spare::None => None,
            Spare::Clean(trustlet) => Some(trustlet),
            Spare::Used(trustlet) => template.reset(trustlet),
        };
        reused.map_or_else(|| template.fork(machine, &self.will_write), Ok)
    }
}
