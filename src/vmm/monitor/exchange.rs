//! One request's turn on a vCPU. Unless it shares the vCPUs, that lasts to its reply's last chunk.
//!
//! A deadline takes effect in three steps. The [`Alarm`] brings the vCPU out of the guest. The
//! host marks the request as expired, and asks KVM to return once the guest can be interrupted,
//! which is only while a function runs. Then it injects the interrupt that ends the function. A
//! turn is ended in the same way, with another mark.

use std::path::PathBuf;
use std::time::Duration;
use std::{io, thread};

use hushfire_protocol::mailbox::{
    CHUNK_SIZE, DEADLINE_VECTOR, DOORBELL, Incoming, MAX_MESSAGE_SIZE, Operation, Outgoing, Reason,
};
use hushfire_protocol::maintenance::Turn;
use hushfire_sev::Exit;
use zerocopy::{IntoBytes, TryFromBytes};

use super::alarm::Alarm;
use super::mailbox::Mailbox;
use super::{Attendant, Error, Fault, Job, MonitorVcpu, MonitorVm, Progress, cpu_time};
use crate::metrics::Counter;

/// How long a turn lasts at least, if its request has use for it.
pub const SLICE: Duration = Duration::from_millis(5);

/// How a request has its vCPU.
pub enum Terms<'a> {
    /// Until its reply.
    Whole,
    /// The same, for a maintenance procedure.
    Attended(&'a mut dyn Attendant),
    /// Until it has to wait, or until this says after a slice that the vCPU is wanted.
    Shared(&'a dyn Fn() -> bool),
}

pub struct Exchange<'a, 'job, 'terms, V> {
    vm: &'a mut MonitorVm<V>,
    job: &'a mut Job<'job>,
    terms: Terms<'terms>,
    incoming: Incoming,
    /// This thread's CPU time when it first found the request overdue.
    overdue_at: Option<Duration>,
    _alarm: Alarm,
}

impl<'a, 'job, 'terms, V: MonitorVcpu> Exchange<'a, 'job, 'terms, V> {
    pub fn new(
        vm: &'a mut MonitorVm<V>,
        job: &'a mut Job<'job>,
        terms: Terms<'terms>,
    ) -> io::Result<Self> {
        let slice = if let Terms::Shared(_) = terms { SLICE } else { Duration::MAX };
        let (_alarm, tsc_khz) = (Alarm::set(job.time_left().min(slice))?, vm.tsc_khz);
        let incoming = Incoming { tsc_khz, ..job.incoming };
        Ok(Self { vm, job, terms, incoming, overdue_at: None, _alarm })
    }

    /// The inner error is the monitor's refusal.
    pub fn finish(mut self) -> Result<Result<Progress, Error>, Fault> {
        if self.job.is_suspended() {
            self.incoming.len = self.job.answer.len() as u64;
            self.mailbox().write_chunk(&self.job.answer)?;
        } else {
            self.mailbox().write_chunk(self.job.request)?;
        }
        let (is_shared, mut failure) = (matches!(self.terms, Terms::Shared(_)), None);
        let progress = loop {
            let outgoing = self.enter()?;
            match outgoing.reason {
                Reason::Reply => break Ok(Progress::Done(self.read_reply(outgoing)?)),
                Reason::Refusal => {
                    let words = String::from_utf8_lossy(&self.read_data(outgoing)?).into_owned();
                    break Err(failure.map_or(Error::Refused(words), Error::Cancelled));
                }
                Reason::Turn => match self.serve_turn(outgoing)? {
                    Ok(len) => self.incoming.len = len as u64,
                    Err(why) => (self.incoming.expired, failure) = (1, failure.or(Some(why))),
                },
                Reason::NeedChunk => {
                    let rest = self.job.request.get(outgoing.offset as usize..);
                    let rest = rest.ok_or(Fault::Protocol("it asks for more than the request"))?;
                    self.mailbox().write_chunk(rest)?;
                }
                Reason::NeedBlocks => self.incoming.len = self.read_blocks(outgoing)? as u64,
                Reason::Errand if is_shared => {
                    break Ok(self.suspend(Progress::Errand(self.read_data(outgoing)?))?);
                }
                Reason::Errand => {
                    let errand = self.read_data(outgoing)?;
                    let gateway = self.vm.shared.gateway.get().map(PathBuf::as_path);
                    let answer = self.job.run_errand(gateway, &errand, &|| false);
                    self.mailbox().write_chunk(&answer)?;
                    self.incoming.len = answer.len() as u64;
                }
                Reason::Wait => {
                    match Duration::from_nanos(outgoing.len).min(self.job.time_left()) {
                        time if is_shared => break Ok(self.suspend(Progress::Asleep(time))?),
                        time => thread::sleep(time),
                    }
                }
                Reason::Suspended => return Err(Fault::Protocol("it suspends a request unasked")),
            }
        };
        self.vm.vcpu.request_interrupt_window(false);
        Ok(progress)
    }

    fn suspend(&mut self, progress: Progress) -> Result<Progress, Fault> {
        self.incoming.operation = Operation::Suspend as u32;
        let Outgoing { reason: Reason::Suspended, offset: ticket, .. } = self.enter()? else {
            return Err(Fault::Protocol("it does not suspend a request"));
        };
        self.job.suspend(ticket as u32);
        Ok(progress)
    }

    fn read_blocks(&self, Outgoing { zygote, offset, len, .. }: Outgoing) -> Result<usize, Fault> {
        let data = self.mailbox().data(len)?;
        Ok(match &self.job.loading {
            Some(new) if new.digest == zygote => new.read(offset, data),
            _ => self.vm.shared.zygotes.get(&zygote).map_or(0, |it| it.read(offset, data)),
        })
    }

    fn read_reply(&mut self, first: Outgoing) -> Result<Vec<u8>, Fault> {
        if first.len > MAX_MESSAGE_SIZE as u64 {
            return Err(Fault::Protocol("its reply is larger than the limit"));
        }
        self.vm.untidy = first.untidy != 0;
        let mut reply = vec![0; first.len as usize];
        for (index, chunk) in reply.chunks_mut(CHUNK_SIZE).enumerate() {
            let Outgoing { reason, offset, len, .. } =
                if index == 0 { first } else { self.enter()? };
            if (reason, offset, len) != (Reason::Reply, (index * CHUNK_SIZE) as u64, first.len) {
                return Err(Fault::Protocol("its reply's chunks do not follow each other"));
            }
            self.mailbox().data(chunk.len() as u64)?.copy_to(chunk);
        }
        Ok(reply)
    }

    fn read_data(&self, outgoing: Outgoing) -> Result<Vec<u8>, Fault> {
        let data = self.mailbox().data(outgoing.len)?;
        let mut bytes = vec![0; data.len()];
        data.copy_to(&mut bytes);
        Ok(bytes)
    }

    fn serve_turn(&mut self, outgoing: Outgoing) -> Result<io::Result<usize>, Fault> {
        let turn = Turn::try_read_from_bytes(outgoing.offset.as_bytes());
        let turn = turn.or(Err(Fault::Protocol("its turn is unknown")))?;
        if turn == Turn::Discard {
            for run in self.read_data(outgoing)?.as_chunks::<16>().0 {
                let [start, end]: [u64; 2] = zerocopy::transmute!(*run);
                self.vm.vcpu.discard(start..end)?;
                Counter::ReclaimedBytes.add(end - start);
            }
        }
        let Terms::Attended(attendant) = &mut self.terms else {
            return Err(Fault::Protocol("it is no procedure's turn"));
        };
        let mailbox = Mailbox { vcpu: &self.vm.vcpu, index: self.vm.index };
        Ok(attendant.serve(turn, mailbox.data(outgoing.len)?, mailbox.data(CHUNK_SIZE as u64)?))
    }

    /// Hands the mailbox to the guest, and runs it until it hands the mailbox back.
    fn enter(&mut self) -> Result<Outgoing, Fault> {
        self.mailbox().post(&self.incoming)?;
        self.enforce_deadline()?;
        loop {
            match self.vm.vcpu.run()? {
                Exit::PortWrite { port: DOORBELL, .. } => return self.mailbox().collect(),
                Exit::InterruptWindow => self.vm.vcpu.inject_interrupt(DEADLINE_VECTOR)?,
                Exit::Interrupted | Exit::Debug => {
                    self.enforce_deadline()?;
                    self.enforce_slice()?;
                }
                Exit::PortWrite { .. } | Exit::PortRead { .. } => {
                    return Err(Fault::Protocol("it uses a port other than the doorbell"));
                }
                Exit::Mmio => return Err(Fault::Protocol("it touches what is not memory")),
                Exit::Halt => return Err(Fault::Protocol("it has halted")),
            }
        }
    }

    fn enforce_deadline(&mut self) -> Result<(), Fault> {
        let Some(mut overdue) = self.job.overdue() else { return Ok(()) };
        // A tenant that is kept from running must not take the VM down with it.
        if let Terms::Shared(_) = self.terms {
            let now = cpu_time::now();
            overdue = now - *self.overdue_at.get_or_insert(now);
        }
        if overdue > self.vm.grace {
            return Err(Fault::Unresponsive(self.vm.grace));
        }
        self.vm.vcpu.request_interrupt_window(true);
        self.mailbox().mark_expired()
    }

    fn enforce_slice(&mut self) -> Result<(), Fault> {
        if !matches!(self.terms, Terms::Shared(is_wanted) if is_wanted()) {
            return Ok(());
        }
        self.incoming.is_wanted = 1;
        self.vm.vcpu.request_interrupt_window(true);
        self.mailbox().mark_wanted()
    }

    fn mailbox(&self) -> Mailbox<'_> {
        Mailbox { vcpu: &self.vm.vcpu, index: self.vm.index }
    }
}
