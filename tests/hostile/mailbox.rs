//! The host's side of the mailbox. The VMM's would refuse to go on where this one has to.

use hushfire_protocol::layout::{INCOMING, MAILBOX_DATA};
use hushfire_protocol::mailbox::{CHUNK_SIZE, Incoming, Operation, Outgoing, Reason};
use hushfire_protocol::maintenance::Turn;
use zerocopy::{FromZeros, IntoBytes};

use crate::callers::Message;
use crate::episode::{Episode, Seat};
use crate::tally::{Fault, Outcome};
use crate::trick::{Entry, Trick, lie_in_header};

/// A request's deadline, in doorbells. Only a function whose clock is slowed gets there.
const MAX_DOORBELLS: u32 = 100;

/// A request that is under way, or a vCPU's boot.
pub struct Job {
    message: Option<Message>,
    incoming: Incoming,
    doorbells: u32,
    pub faults: Vec<Fault>,
}

impl Job {
    pub fn boot() -> Self {
        Self { message: None, incoming: Incoming::new_zeroed(), doorbells: 0, faults: Vec::new() }
    }

    fn new(message: Message, tsc_khz: u32, fault: Option<Fault>) -> Self {
        let (operation, len) = (message.operation as u32, message.bytes.len() as u64);
        let incoming =
            Incoming { operation, len, tsc_khz: tsc_khz.into(), ..Incoming::new_zeroed() };
        Self { message: Some(message), incoming, doorbells: 0, faults: Vec::from_iter(fault) }
    }
}

impl Episode<'_> {
    /// Gives an idle vCPU something to do. The vCPU `interrupted` has just been left waiting.
    pub fn begin_request(&mut self, index: usize, interrupted: Option<usize>) {
        let Self { scene, suspended, used_tickets, .. } = self;
        let tsc_khz = self.seats[index].cpu.vcpu.tsc_khz();
        let resume = |ticket, job: Job| Job {
            incoming: Incoming { operation: Operation::Resume as u32, ticket, ..job.incoming },
            ..job
        };
        let (job, bytes) = if !suspended.is_empty() && scene.dice.bool() {
            let (ticket, job) = suspended.swap_remove(scene.dice.usize(..suspended.len()));
            (resume(ticket, job), [].into())
        } else if !used_tickets.is_empty() && scene.strikes(20) {
            let job =
                Job::new(Message::new(Operation::Resume, &[]), tsc_khz, Some(Fault::UsedTicket));
            (resume(used_tickets[scene.dice.usize(..used_tickets.len())], job), [].into())
        } else {
            let interrupted =
                interrupted.and_then(|it| self.seats[it].job.as_ref()?.message.as_ref());
            let interrupted = interrupted.filter(|it| it.operation != Operation::Resume);
            let (message, fault) =
                self.network.next(&mut self.callers, interrupted, scene, self.tally);
            let bytes = message.bytes.clone();
            let mut job = Job::new(message, tsc_khz, fault);
            if scene.strikes(8) {
                lie_in_header(&mut job.incoming, scene);
                job.faults.push(Fault::Header);
            }
            (job, bytes)
        };
        let incoming = job.incoming;
        self.seats[index].job = Some(job);
        self.post(index, incoming, &bytes);
    }

    /// Answers the doorbell. If that ends the request or sets it aside, the vCPU is idle.
    pub fn serve(&mut self, index: usize, Outgoing { reason, offset, len, .. }: Outgoing) {
        let Seat { cpu, job: seated, .. } = &mut self.seats[index];
        let job = seated.as_mut().unwrap();
        let is_stale = job.faults.contains(&Fault::UsedTicket);
        assert!(!is_stale || reason == Reason::Refusal, "a suspended request has gone on twice");
        // Only now is it sure that the guest has seen the ticket.
        let ticket = std::mem::take(&mut job.incoming.ticket);
        self.used_tickets.extend((ticket != 0 && !is_stale).then_some(ticket));
        job.doorbells += 1;
        let expired = (job.doorbells > MAX_DOORBELLS).into();
        let mut incoming = Incoming { expired, operation: 0, len: 0, ..job.incoming };
        let (workload, message) = (self.workload, job.message.clone());
        let answer = match reason {
            Reason::Reply => {
                let (job, reply) = (seated.take().unwrap(), cpu.read(MAILBOX_DATA, len as usize));
                return self.finish(index, job, &reply);
            }
            Reason::Refusal => {
                return self.tally.add(&seated.take().unwrap().faults, Outcome::Refused);
            }
            Reason::Suspended => {
                return self.suspended.push((offset as u32, seated.take().unwrap()));
            }
            Reason::NeedChunk => message.as_ref().unwrap().bytes.get(offset as usize..),
            Reason::NeedBlocks => workload.image.get(offset as usize..(offset + len) as usize),
            Reason::Wait => {
                incoming.operation =
                    if self.scene.dice.bool() { Operation::Suspend as u32 } else { 0 };
                None
            }
            Reason::Turn if offset == Turn::Discard as u64 => {
                for run in cpu.read(MAILBOX_DATA, len as usize).as_chunks::<16>().0 {
                    let [start, end]: [u64; 2] = zerocopy::transmute!(*run);
                    cpu.vcpu.discard(start..end).unwrap_or_else(|error| panic!("{error}"));
                }
                None
            }
            Reason::Turn | Reason::Errand => panic!("the monitor asks for {reason:?} {offset}"),
        };
        self.post(index, incoming, answer.unwrap_or_default());
    }

    /// Fills the mailbox, and perhaps plans a trick for the entry that follows.
    fn post(&mut self, index: usize, incoming: Incoming, bytes: &[u8]) {
        let Seat { cpu, job, .. } = &mut self.seats[index];
        let (job, chunk) = (job.as_ref().unwrap(), &bytes[..bytes.len().min(CHUNK_SIZE)]);
        let data = MAILBOX_DATA..MAILBOX_DATA + chunk.len() as u64;
        self.scene.secrets.check_shared(cpu.vcpu.window(), cpu.own(data.start)..cpu.own(data.end));
        cpu.write(data.start, chunk);
        cpu.write(INCOMING, incoming.as_bytes());

        let operation = job.message.as_ref().unwrap().operation;
        let may_run_function = matches!(operation, Operation::Call | Operation::LoadZygote);
        // After a lie in the header, the guest may not read the data.
        let data = if job.faults.contains(&Fault::Header) { 0..0 } else { data };
        let entry = Entry { data, is_booting: false, may_run_function };
        if self.scene.strikes(1 + job.doorbells.min(2))
            && let Some(trick) = Trick::draw(&entry, &mut self.scene)
        {
            cpu.plan(trick);
        }
    }

    fn finish(&mut self, index: usize, Job { message, mut faults, .. }: Job, reply: &[u8]) {
        let is_altered = |it: &_| {
            matches!(it, Fault::Header | Fault::Data | Fault::BetweenReads | Fault::Forged)
        };
        let outcome = match message {
            None => {
                self.launched.check_parts(&mut self.seats[index].cpu);
                Outcome::Right
            }
            Some(message) if message.has_sender() => {
                let (handed, fault) = self.network.carry(reply, &mut self.scene);
                faults.extend(fault);
                self.callers.judge(&message, (reply, handed), &mut self.scene, self.tally)
            }
            // Setting up again does no harm, if the withdrawal has not taken place after all.
            Some(it) if faults.iter().any(is_altered) && it.operation != Operation::Withdraw => {
                Outcome::Unanswered
            }
            Some(message) => self.callers.confirm(&message, reply),
        };
        self.tally.add(&faults, outcome);
    }
}
