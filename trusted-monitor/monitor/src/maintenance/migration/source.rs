//! The monitor that hands over.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use hushfire_protocol::maintenance::{MIGRATION, Turn};
use hushfire_protocol::trust::grant::Purpose;
use hushfire_protocol::trust::{
    Claim, Form, FrameKey, Frozen, Held, Link, Record, SessionId, Side, Target,
};

use crate::frames::{Reader, Writer};
use crate::function::Function;
use crate::idle::{Capture, Idle};
use crate::maintenance::{all_allowing, ask_broker};
use crate::memory::{self, OutOfMemory};
use crate::monitor::Monitor;
use crate::refusal::Refusal;
use crate::requests::Vcpu;
use crate::templates::Sent;
use crate::trustlet::Template;
use crate::{Machine, mailbox};

/// A round of at most this many bytes is sent within the pause.
const SMALL_ROUND: u64 = 2 << 20;

struct Source<'a, M> {
    monitor: &'a Monitor,
    peer: Claim,
    out: Writer<'a, M>,
    replies: &'a mut FrameKey,
    deployments: Vec<Arc<Held>>,
    templates: Sent,
    /// By its function too. Another migration can bring in a stranger's session of the same name,
    /// and the size of a difference between the two would tell what they have in common.
    sessions: BTreeMap<(SessionId, Target), SentSession>,
}

struct SentSession {
    calls: u64,
    /// What its next update builds on.
    base: Option<Box<Template>>,
}

/// A session that has had a call since it was last sent.
struct Change {
    session: SessionId,
    calls: u64,
    function: Arc<Function>,
    capture: Capture,
    /// About how many bytes it takes to send.
    size: u64,
}

pub fn run(vcpu: &mut Vcpu<impl Machine>) -> Result<(), Refusal> {
    let monitor = vcpu.monitor;
    let Link { peer, mut sending, receiving: mut replies } = super::meet(vcpu, Side::Source)?;
    let (out, replies) = (Writer::new(&mut vcpu.machine, &mut sending)?, &mut replies);
    let (deployments, templates, sessions) = Default::default();
    let mut source = Source { monitor, peer, out, replies, deployments, templates, sessions };

    let mut last_size = u64::MAX;
    loop {
        source.send_templates()?;
        source.barrier()?;
        // A session that is always in a call can be caught only in a pause.
        source.turn(Turn::Pause)?;
        let frozen = monitor.gate.freeze();
        let changes = source.capture(&frozen)?;
        let size = changes.iter().map(|change| change.size).sum();
        // If calls write about as fast as rounds send, another would gain nothing.
        if size <= SMALL_ROUND || size > last_size / 4 * 3 {
            return source.hand_over(frozen, changes);
        }
        drop(frozen);
        source.turn(Turn::Resume)?;
        source.send_changes(changes)?;
        last_size = size;
    }
}

impl<M: Machine> Source<'_, M> {
    /// Sends the deployments and functions that are new.
    fn send_templates(&mut self) -> Result<(), Refusal> {
        let all = all_allowing(self.monitor, MIGRATION)?;
        let is_among = |all: &[Arc<Held>], held: &Held| {
            all.iter().any(|other| other.signed.hash() == held.signed.hash())
        };
        if !self.deployments.iter().all(|held| is_among(&all, held)) {
            return Err(Refusal::Withdrawn);
        }
        for held in all {
            if !is_among(&self.deployments, &held) {
                let purpose = Purpose::Meet(self.peer.clone().into());
                ask_broker(self.monitor, self.out.machine, &held.signed, purpose)?;
                // At once, so that the other's broker has spoken before any image comes.
                self.out.say(&Record::Deployment(held.parcel()))?;
                self.deployments.push(held.clone());
            }
            for function in self.monitor.functions_of(held.signed.hash()) {
                self.templates.function(&function, &mut self.out)?;
            }
        }
        Ok(())
    }

    fn capture(&self, frozen: &Frozen<Arc<Idle>>) -> Result<Vec<Change>, OutOfMemory> {
        let mut changes = Vec::new();
        for (session, calls, idle) in frozen.states() {
            let sent = self.sessions.get(&(session, idle.function.target));
            if sent.is_none_or(|sent| sent.calls != calls) {
                let (function, capture) = (idle.function.clone(), idle.capture()?);
                let size = match &capture {
                    Capture::Parked(parked) => parked.size(),
                    Capture::Checkpoint(now) if sent.is_some() => now.size(),
                    // It counts from its last checkpoint, which a failed migration may have made.
                    Capture::Checkpoint(now) => now.size().max(SMALL_ROUND + 1),
                };
                memory::push(&mut changes, Change { session, calls, function, capture, size })?;
                self.out.machine.has_room().then_some(()).ok_or(OutOfMemory)?;
            }
        }
        Ok(changes)
    }

    fn send_changes(&mut self, changes: Vec<Change>) -> Result<(), Refusal> {
        self.send_templates()?;
        for Change { session, calls, function, capture, .. } in changes {
            self.check_cleared(&function.target)?;
            let number = self.templates.function(&function, &mut self.out)?;
            let record = |form| Record::State { session, function: number, form };
            let earlier =
                self.sessions.remove(&(session, function.target)).and_then(|sent| sent.base);
            let base = match capture {
                Capture::Parked(parked) => {
                    self.out.record(&record(Form::Parked))?;
                    parked.write(&mut self.out)?;
                    None
                }
                Capture::Checkpoint(now) => {
                    self.out.record(&record(if earlier.is_some() {
                        Form::Update
                    } else {
                        Form::Whole
                    }))?;
                    now.write(earlier.as_deref().unwrap_or(function.template()), &mut self.out)?;
                    Some(now)
                }
            };
            self.sessions.insert((session, function.target), SentSession { calls, base });
        }
        Ok(())
    }

    /// The host can withdraw a deployment while its sessions are frozen, before any broker has
    /// been asked about it.
    fn check_cleared(&self, target: &Target) -> Result<(), Refusal> {
        let is_cleared = self.deployments.iter().any(|it| *it.signed.hash() == target.deployment);
        is_cleared.then_some(()).ok_or(Refusal::Withdrawn)
    }

    fn hand_over(mut self, frozen: Frozen<Arc<Idle>>, changes: Vec<Change>) -> Result<(), Refusal> {
        self.send_changes(changes)?;
        frozen.targets().try_for_each(|target| self.check_cleared(target))?;
        let (sealed, leaving) = frozen.seal(self.out.machine)?;
        self.out.record(&Record::Sessions)?;
        self.out.list(&sealed)?;
        self.barrier()?;

        self.turn(Turn::HandOver)?;
        self.monitor.is_retired.store(true, SeqCst);
        let (last_key, states) = leaving.erase();
        let told = self.out.record(&last_key).and_then(|()| self.barrier());
        // Freeing all this would lengthen the pause.
        let resumed = self.turn(Turn::Resume);
        drop(states);
        for held in self.monitor.gate.deployments() {
            // The host may have withdrawn it just now.
            let _ = self.monitor.withdraw(held.signed.hash());
        }
        told.and(resumed)
    }

    /// Returns once the destination has taken in all that was sent.
    fn barrier(&mut self) -> Result<(), Refusal> {
        self.out.say(&Record::Barrier)?;
        match Reader::new(self.out.machine, self.replies).record()? {
            Record::Barrier => Ok(()),
            _ => Err(Refusal::State),
        }
    }

    fn turn(&mut self, turn: Turn) -> Result<(), Refusal> {
        mailbox::turn(self.out.machine, turn, &[])?;
        Ok(())
    }
}
