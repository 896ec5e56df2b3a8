//! The monitor's side of the [mailbox](hushfire_protocol::mailbox).
//!
//! Whatever is read here is the host's word, and is copied before it is looked at. A host that
//! fails to answer the doorbell only leaves stale bytes, which are no worse than lies.

use alloc::vec::Vec;

use hushfire_protocol::Digest;
use hushfire_protocol::errand::{Errand, Verb};
use hushfire_protocol::ghcb::exit::{PORT_IO, write_byte_to};
use hushfire_protocol::layout::{INCOMING, MAILBOX_DATA, OUTGOING};
use hushfire_protocol::mailbox::{
    CHUNK_SIZE, DOORBELL, Incoming, MAX_MESSAGE_SIZE, Operation, Outgoing, Reason,
};
use hushfire_protocol::maintenance::Turn;
use hushfire_protocol::trust::Phase;
use zerocopy::{FromZeros, IntoBytes, TryFromBytes};

use crate::ending::Abort;
use crate::memory::{self, OutOfMemory};
use crate::{Machine, Stopwatch, ghcb};

/// Why the mailbox holds no request, or no answer.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The operation is unknown.
    #[error("the monitor has no operation {0}")]
    Operation(u32),
    /// The length is past the limit.
    #[error("the request is longer than the limit of {MAX_MESSAGE_SIZE} bytes")]
    TooLong,
    /// The host does not go on with a maintenance procedure.
    #[error("the host has cancelled the procedure")]
    Cancelled,
    /// There is no room for it.
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
}

/// Copies in the head of the request that the host left after the last reply.
pub fn receive(machine: &mut impl Machine) -> Result<(Operation, Incoming), Error> {
    let incoming @ Incoming { operation, tsc_khz, .. } = incoming(machine);
    *machine.stopwatch() = Stopwatch::start(machine.ticks(), tsc_khz);
    let known = Operation::try_read_from_bytes(operation.as_bytes());
    Ok((known.or(Err(Error::Operation(operation)))?, incoming))
}

/// Copies in its message.
pub fn receive_body(machine: &mut impl Machine, len: u64) -> Result<Vec<u8>, Error> {
    if len > MAX_MESSAGE_SIZE as u64 {
        return Err(Error::TooLong);
    }
    let mut body = memory::zeros(len as usize)?;
    for (index, chunk) in body.chunks_mut(CHUNK_SIZE).enumerate() {
        if index > 0 {
            ring(machine, Outgoing::new(Reason::NeedChunk, (index * CHUNK_SIZE) as u64, len));
        }
        machine.read_shared(MAILBOX_DATA, chunk);
    }
    Ok(body)
}

/// Sends a reply, and returns when the host has left its next request.
pub fn reply(machine: &mut impl Machine, reply: &[u8], untidy: bool) {
    for offset in (0..reply.len().max(1)).step_by(CHUNK_SIZE) {
        machine.write_shared(MAILBOX_DATA, &reply[offset..reply.len().min(offset + CHUNK_SIZE)]);
        let header = Outgoing::new(Reason::Reply, offset as u64, reply.len() as u64);
        ring(machine, Outgoing { untidy: untidy.into(), ..header });
    }
}

/// As [`reply`], with a reason for refusing. The host reads it, so it must hold no secret.
pub fn refuse(machine: &mut impl Machine, reason: &str) {
    let reason = &reason[..reason.floor_char_boundary(CHUNK_SIZE)];
    machine.write_shared(MAILBOX_DATA, reason.as_bytes());
    ring(machine, Outgoing::new(Reason::Refusal, 0, reason.len() as u64));
}

/// As [`reply`], for a request that has been put aside.
pub fn report_suspended(machine: &mut impl Machine, ticket: u32) {
    ring(machine, Outgoing::new(Reason::Suspended, ticket.into(), 0));
}

/// Asks for part of a zygote image's file, which the host should leave at [`MAILBOX_DATA`].
pub fn ask_for_blocks(machine: &mut impl Machine, zygote: Digest, offset: u64, len: usize) {
    ask(machine, Outgoing { zygote, ..Outgoing::new(Reason::NeedBlocks, offset, len as u64) });
}

/// Has the host's gateway run an errand. Gives its number, and how much of `answer` it filled.
pub fn errand(
    machine: &mut impl Machine,
    (verb, subject, amount): (Verb, u64, u64),
    data: &[u8],
    answer: &mut [u8],
) -> Result<(u32, usize), Abort> {
    let errand = Errand { verb, room: answer.len() as u32, subject, amount };
    machine.write_shared(MAILBOX_DATA, errand.as_bytes());
    machine.write_shared(MAILBOX_DATA + size_of::<Errand>() as u64, data);
    ask(machine, Outgoing::new(Reason::Errand, 0, (size_of::<Errand>() + data.len()) as u64));

    let (Incoming { len, expired, .. }, mut number) = (incoming(machine), 0_u32);
    let filled = (len as usize).checked_sub(size_of_val(&number));
    let filled = filled.and_then(|len| answer.get_mut(..len));
    let filled = filled.ok_or(if expired == 0 { Abort::Gateway } else { Abort::Deadline })?;
    machine.read_shared(MAILBOX_DATA, number.as_mut_bytes());
    machine.read_shared(MAILBOX_DATA + size_of_val(&number) as u64, filled);
    Ok((number, filled.len()))
}

/// Takes a maintenance procedure's turn, with at most a chunk of data, and gives the host's answer.
pub fn turn(machine: &mut impl Machine, turn: Turn, data: &[u8]) -> Result<Vec<u8>, Error> {
    let mut answer = Vec::new();
    turn_into(machine, turn, data, &mut answer).map(|()| answer)
}

/// The same, with a buffer that is used again.
pub fn turn_into(
    machine: &mut impl Machine,
    turn: Turn,
    data: &[u8],
    answer: &mut Vec<u8>,
) -> Result<(), Error> {
    machine.write_shared(MAILBOX_DATA, data);
    ask(machine, Outgoing::new(Reason::Turn, turn as u64, data.len() as u64));
    let Incoming { len, expired: 0, .. } = incoming(machine) else {
        return Err(Error::Cancelled);
    };
    let len = CHUNK_SIZE.min(len as usize);
    answer.try_reserve_exact(len.saturating_sub(answer.len())).or(Err(OutOfMemory))?;
    answer.resize(len, 0);
    machine.read_shared(MAILBOX_DATA, answer);
    Ok(())
}

/// Gives up the vCPU for a while.
pub fn wait(machine: &mut impl Machine, nanoseconds: u64) {
    ask(machine, Outgoing::new(Reason::Wait, 0, nanoseconds));
}

/// Whether the host says that the request is past its deadline.
pub fn expired(machine: &impl Machine) -> bool {
    incoming(machine).expired != 0
}

/// Whether the host says that it wants the vCPU for another request.
pub fn is_wanted(machine: &impl Machine) -> bool {
    incoming(machine).is_wanted != 0
}

fn incoming(machine: &impl Machine) -> Incoming {
    let mut incoming = Incoming::new_zeroed();
    machine.read_shared(INCOMING, incoming.as_mut_bytes());
    incoming
}

/// Rings in the middle of a request.
fn ask(machine: &mut impl Machine, header: Outgoing) {
    machine.lap(Phase::Memory);
    ring(machine, header);
    // No lock that is waited for by spinning is held at either of these.
    if matches!(header.reason, Reason::Wait | Reason::Errand)
        && incoming(machine).operation == Operation::Suspend as u32
    {
        machine.suspend();
    }
    machine.lap(Phase::Host).exits += 1;
}

fn ring(machine: &mut impl Machine, header: Outgoing) {
    machine.write_shared(OUTGOING, header.as_bytes());
    while ghcb::exit(machine, PORT_IO, [write_byte_to(DOORBELL), 0]).is_err() {}
}
