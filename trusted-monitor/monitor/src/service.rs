//! The monitor's life: attest once, then answer the host's requests, one at a time.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::format;
use alloc::rc::Rc;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use hushfire_protocol::Digest;
use hushfire_protocol::mailbox::Operation;
use hushfire_protocol::stop::Stop;
use hushfire_protocol::trust::{
    Call, Draft, Gate, MonitorKeys, Realm, SessionId, Status, Target, TrustError,
};
use hushfire_protocol::trustlet::{MAX_LOG_SIZE, Outcome, StepKind};
use hushfire_protocol::zygote::{Index, IndexError};

use crate::ending::Ending;
use crate::function::Function;
use crate::image::Image;
use crate::mailbox::{self, Request};
use crate::memory::OutOfMemory;
use crate::trustlet::{Finished, Pids, Stepped, Task, Template, Trustlet};
use crate::{Machine, report};

/// How much of a failed zygote's output goes into the refusal.
const MAX_EXCERPT: usize = 4096;

/// Why a request is refused. The host reads this, so it never tells of a function or a call.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    Mailbox(#[from] mailbox::Error),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error(transparent)]
    Index(#[from] IndexError),
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
    #[error("the zygote did not start: {0}")]
    Start(String),
    #[error("the zygote that the deployment lists for this function has not been loaded")]
    NoZygote,
    #[error("the function has not been loaded")]
    NoFunction,
}

/// The monitor's state.
pub struct Monitor<M> {
    machine: M,
    libos: &'static [u8],
    gate: Gate,
    pids: Pids,
    zygotes: BTreeMap<Digest, Rc<Template>>,
    functions: BTreeMap<Target, Function>,
    /// The trustlet of each session that has made a call.
    sessions: BTreeMap<SessionId, Trustlet>,
    /// The function whose trustlet was used last.
    untidy: Option<Target>,
}

impl<M: Machine> Monitor<M> {
    /// Makes this boot's keys, and has the AMD-SP bind them into a report.
    pub fn attest(
        mut machine: M,
        realm: Realm,
        vmpck: &[u8; 32],
        libos: &'static [u8],
    ) -> Result<Self, Stop> {
        let keys = MonitorKeys::generate(realm, &mut machine);
        let report = report::request(&mut machine, vmpck, keys.report_data())?;
        let (pids, zygotes, functions, sessions, untidy) = Default::default();
        let gate = Gate::new(keys, &report);
        Ok(Self { machine, libos, gate, pids, zygotes, functions, sessions, untidy })
    }

    /// Answers requests for ever.
    pub fn serve(mut self) -> ! {
        let mut answer = Ok(Vec::new());
        loop {
            match answer {
                Ok(reply) => mailbox::reply(&mut self.machine, &{ reply }, self.untidy.is_some()),
                Err(refusal) => mailbox::refuse(&mut self.machine, &Refusal::to_string(&refusal)),
            }
            answer = self.answer();
        }
    }

    fn answer(&mut self) -> Result<Vec<u8>, Refusal> {
        let Request { operation, mut body, tsc_khz } = mailbox::receive(&mut self.machine)?;
        let frees_memory = matches!(operation, Operation::CloseSession | Operation::Tidy);
        if !frees_memory && !self.machine.has_room() {
            return Err(OutOfMemory.into());
        }
        match operation {
            Operation::Attest => return Ok(self.gate.evidence()),
            Operation::Deploy => self.gate.deploy(&mut body)?,
            Operation::LoadZygote => self.load_zygote(&body, tsc_khz)?,
            Operation::LoadFunction => self.load_function(&mut body)?,
            Operation::OpenSession => {
                return Ok(self.gate.open_session(&body, &mut self.machine)?);
            }
            Operation::CloseSession => drop(self.sessions.remove(&self.gate.close_session(&body)?)),
            Operation::Call => return self.call(body, tsc_khz),
            Operation::Tidy => {
                if let Some(function) =
                    self.untidy.take().and_then(|it| self.functions.get_mut(&it))
                {
                    function.tidy(&mut self.machine);
                }
            }
        }
        Ok(Vec::new())
    }

    fn load_zygote(&mut self, index: &[u8], tsc_khz: u64) -> Result<(), Refusal> {
        let index = Index::parse(index)?;
        let Entry::Vacant(vacant) = self.zygotes.entry(index.digest()) else { return Ok(()) };
        // Every deployment shares the zygote, so none of them, nor the host, sets its clock.
        let task = Task { kind: StepKind::Start, input: &[], unix_nanos: 0, tsc_khz };
        let mut started = match Trustlet::new(&mut self.machine, self.libos, Image::new(&index)?) {
            Ok(trustlet) => trustlet.step(&mut self.machine, &mut self.pids, &task),
            Err(ending) => Stepped::ended(ending),
        };
        let Some(template) = started.freeze() else {
            // An image is public, and so is all that it says before a function is loaded.
            let excerpt = |bytes: &[u8]| -> String {
                String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_EXCERPT)]).into()
            };
            let (_, cause) = conclude(started.result);
            let story = format!("{}\n{}", excerpt(&cause), excerpt(&started.log));
            return Err(Refusal::Start(story.trim_end().into()));
        };
        vacant.insert(Rc::new(template));
        Ok(())
    }

    fn load_function(&mut self, message: &mut [u8]) -> Result<(), Refusal> {
        let opened = self.gate.open_function(message)?;
        let zygote = self.zygotes.get(&opened.target.zygote).ok_or(Refusal::NoZygote)?;
        if let Entry::Vacant(vacant) = self.functions.entry(opened.target) {
            vacant.insert(Function::new(zygote.clone(), opened.code, opened.unix_nanos)?);
        }
        Ok(())
    }

    fn call(&mut self, mut message: Vec<u8>, tsc_khz: u64) -> Result<Vec<u8>, Refusal> {
        let Call { target, session, request, ticket } = self.gate.open_call(&mut message)?;
        let function = self.functions.get_mut(&target).ok_or(Refusal::NoFunction)?;
        let (kind, input, unix_nanos) = (StepKind::Call, request.input, request.unix_nanos);
        let task = Task { kind, input, unix_nanos, tsc_khz };
        let Stepped { result, log, earlier_log, survivor } =
            match session.and_then(|id| self.sessions.remove(&id)) {
                Some(trustlet) => trustlet.step(&mut self.machine, &mut self.pids, &task),
                None => function.call_clean(&mut self.machine, &mut self.pids, &task),
            };
        drop(message);

        let (status, output) = conclude(result);
        let (status, draft) = match draft(&output, [&earlier_log, &log]) {
            Ok(draft) => (status, draft),
            Err(_) => (Status::Aborted, draft(OutOfMemory.to_string().as_bytes(), [&[], &[]])?),
        };
        let reply = self.gate.seal_reply(ticket, status, draft, &mut self.machine);

        match (session, survivor) {
            (Some(id), Some(trustlet)) if self.gate.has_session(&id) => {
                self.sessions.insert(id, trustlet);
            }
            // Its state is gone, so no later receipt may claim to have seen it.
            (Some(id), _) => drop(self.gate.close_session(&id)),
            (None, Some(trustlet)) => {
                function.recycle(trustlet);
                self.untidy = Some(target);
            }
            (None, None) => {}
        }
        Ok(reply)
    }
}

/// The status that a receipt gives a step, and the output that goes with it.
fn conclude(result: Result<Finished, Ending>) -> (Status, Vec<u8>) {
    match result {
        Ok(Finished { outcome: Outcome::Success, output }) => (Status::Succeeded, output),
        Ok(Finished { output, .. }) => (Status::Failed, output),
        Err(ending @ Ending::Segfault(_)) => (Status::Crashed, ending.to_string().into()),
        Err(Ending::Abort(abort)) => (Status::Aborted, abort.to_string().into()),
    }
}

fn draft(output: &[u8], logs: [&[u8]; 2]) -> Result<Draft, TrustError> {
    let mut draft = Draft::new(output.len(), (logs[0].len() + logs[1].len()).min(MAX_LOG_SIZE))?;
    let (output_part, log_part) = draft.parts_mut();
    output_part.copy_from_slice(output);
    let (first, second) = log_part.split_at_mut(logs[0].len());
    first.copy_from_slice(logs[0]);
    second.copy_from_slice(&logs[1][..second.len()]);
    Ok(draft)
}
