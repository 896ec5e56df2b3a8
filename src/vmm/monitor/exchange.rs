//! One request's way through the mailbox, from its first chunk to its reply's last.
//!
//! A deadline takes effect in three steps. The [`Alarm`] brings the vCPU out of the guest. The
//! host marks the request as expired, and asks KVM to return once the guest can be interrupted,
//! which is only while a function runs. Then it injects the interrupt that ends the function.

use std::time::{Duration, Instant};
use std::{io, thread};

use hushfire_protocol::mailbox::{
    CHUNK_SIZE, DEADLINE_VECTOR, DOORBELL, Incoming, MAX_MESSAGE_SIZE, Operation, Outgoing, Reason,
};
use hushfire_protocol::maintenance::Turn;
use hushfire_sev::Exit;
use zerocopy::{IntoBytes, TryFromBytes};

use super::alarm::Alarm;
use super::gateway::Gateway;
use super::mailbox::Mailbox;
use super::{Attendant, Error, Fault, MonitorVcpu, MonitorVm};
use crate::metrics::Counter;

/// A reply, or why the monitor has refused.
pub type Answer = Result<Vec<u8>, Error>;

pub struct Exchange<'a, V> {
    vm: &'a mut MonitorVm<V>,
    request: &'a [u8],
    incoming: Incoming,
    started: Instant,
    timeout: Duration,
    gateway: Option<Gateway>,
    attendant: Option<&'a mut dyn Attendant>,
    _alarm: Alarm,
}

impl<'a, V: MonitorVcpu> Exchange<'a, V> {
    /// Starts the clock. A guest that is booting is sent no operation.
    pub fn new(
        vm: &'a mut MonitorVm<V>,
        operation: Option<Operation>,
        request: &'a [u8],
        timeout: Duration,
    ) -> io::Result<Self> {
        let incoming = Incoming {
            operation: operation.map_or(0, |operation| operation as u32),
            expired: 0,
            len: request.len() as u64,
            tsc_khz: vm.tsc_khz,
        };
        // In this order, the alarm never rings before the clock shows the deadline.
        let started = Instant::now();
        Ok(Self {
            vm,
            request,
            incoming,
            started,
            timeout,
            gateway: None,
            attendant: None,
            _alarm: Alarm::set(timeout)?,
        })
    }

    pub fn attended_by(self, attendant: Option<&'a mut dyn Attendant>) -> Self {
        Self { attendant, ..self }
    }

    pub fn finish(mut self) -> Result<Answer, Fault> {
        self.mailbox().write_chunk(self.request)?;
        let mut failure = None;
        let answer = loop {
            let outgoing = self.enter()?;
            match outgoing.reason {
                Reason::Reply => break Ok(self.read_reply(outgoing)?),
                Reason::Refusal => {
                    let words = String::from_utf8_lossy(&self.read_data(outgoing)?).into_owned();
                    break Err(failure.map_or(Error::Refused(words), Error::Cancelled));
                }
                Reason::Turn => match self.serve_turn(outgoing)? {
                    Ok(len) => self.incoming.len = len as u64,
                    Err(why) => (self.incoming.expired, failure) = (1, failure.or(Some(why))),
                },
                Reason::NeedChunk => {
                    let rest = self.request.get(outgoing.offset as usize..);
                    let rest = rest.ok_or(Fault::Protocol("it asks for more than the request"))?;
                    self.mailbox().write_chunk(rest)?;
                }
                Reason::NeedBlocks => {
                    let Outgoing { zygote, offset, len, .. } = outgoing;
                    let data = self.mailbox().data(len)?;
                    let found = match &self.vm.loading {
                        Some(new) if new.digest == zygote => new.read(offset, data),
                        _ => self
                            .vm
                            .shared
                            .zygotes
                            .get(&zygote)
                            .map_or(0, |it| it.read(offset, data)),
                    };
                    self.incoming.len = found as u64;
                }
                Reason::Errand => {
                    let answer =
                        self.run_errand(&self.read_data(outgoing)?).unwrap_or_else(|why| {
                            log::warn!("The gateway did not run an errand: {why}");
                            Vec::new()
                        });
                    self.mailbox().write_chunk(&answer)?;
                    self.incoming.len = answer.len() as u64;
                }
                Reason::Wait => {
                    let left = self.timeout.saturating_sub(self.started.elapsed());
                    thread::sleep(Duration::from_nanos(outgoing.len).min(left));
                }
            }
        };
        self.vm.vcpu.request_interrupt_window(false);
        Ok(answer)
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
        let attendant =
            self.attendant.as_mut().ok_or(Fault::Protocol("it is no procedure's turn"))?;
        let mailbox = Mailbox { vcpu: &self.vm.vcpu, index: self.vm.index };
        Ok(attendant.serve(turn, mailbox.data(outgoing.len)?, mailbox.data(CHUNK_SIZE as u64)?))
    }

    fn run_errand(&mut self, errand: &[u8]) -> io::Result<Vec<u8>> {
        let mut gateway = match (self.gateway.take(), self.vm.shared.gateway.get()) {
            (Some(gateway), _) => gateway,
            (None, Some(path)) => Gateway::connect(path, self.started.checked_add(self.timeout))?,
            (None, None) => return Err(io::Error::other("PUT /monitor/gateway has named none")),
        };
        // A stream that failed is out of step, and is dropped.
        gateway.ask(errand).inspect(|_| self.gateway = Some(gateway))
    }

    /// Hands the mailbox to the guest, and runs it until it hands the mailbox back.
    fn enter(&mut self) -> Result<Outgoing, Fault> {
        self.mailbox().post(&self.incoming)?;
        self.enforce_deadline()?;
        loop {
            match self.vm.vcpu.run()? {
                Exit::PortWrite { port: DOORBELL, .. } => return self.mailbox().collect(),
                Exit::InterruptWindow => self.vm.vcpu.inject_interrupt(DEADLINE_VECTOR)?,
                Exit::Interrupted | Exit::Debug => self.enforce_deadline()?,
                Exit::PortWrite { .. } | Exit::PortRead { .. } => {
                    return Err(Fault::Protocol("it uses a port other than the doorbell"));
                }
                Exit::Mmio => return Err(Fault::Protocol("it touches what is not memory")),
                Exit::Halt => return Err(Fault::Protocol("it has halted")),
            }
        }
    }

    fn enforce_deadline(&mut self) -> Result<(), Fault> {
        match self.started.elapsed().checked_sub(self.timeout) {
            None => Ok(()),
            Some(overdue) if overdue > self.vm.grace => Err(Fault::Unresponsive(self.vm.grace)),
            Some(_) => {
                self.vm.vcpu.request_interrupt_window(true);
                self.mailbox().mark_expired()
            }
        }
    }

    fn mailbox(&self) -> Mailbox<'_> {
        Mailbox { vcpu: &self.vm.vcpu, index: self.vm.index }
    }
}
