//! What a guest leaves in the mailbox for its VMM. One that has broken the protocol must never run
//! again, and none may be told of more data than the mailbox holds.

use std::io;
use std::ops::Range;
use std::time::Duration;

use hushfire_protocol::layout::{INCOMING, MAILBOX_DATA, OUTGOING, STAGING};
use hushfire_protocol::mailbox::*;
use hushfire_protocol::maintenance::Turn;
use hushfire_sev::{Exit, RunError};
use hushfire_vmm::monitor::{Attendant, Error, Job, MonitorVcpu, MonitorVm, Progress};
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryMmap, VolatileSlice};
use zerocopy::{FromZeros, IntoBytes};

use crate::support::{join, operand, parts};

const BASES: [u64; 3] = [0, CHUNK_SIZE as u64, MAX_MESSAGE_SIZE as u64];
const REQUEST: &[u8] = b"request";
const TIMEOUT: Duration = Duration::from_secs(600);

// The first part says how the request has its vCPU.
const WHOLE: u8 = 0;
const ATTENDED: u8 = 1;
const SHARED: u8 = 2;

/// Each other part is a reason, an offset, a length and data. A shorter one is another exit.
struct Guest<'a> {
    window: GuestMemoryMmap,
    script: std::vec::IntoIter<&'a [u8]>,
}

struct Host;

pub fn seeds() -> Vec<Vec<u8>> {
    let say = |reason: Reason, offset: u8, data: &[u8]| {
        [&[reason as u8, 0, 0, offset, 0, 0, 0, data.len() as u8, 0], data].concat()
    };
    let seed = |terms, middle: &[Vec<u8>]| {
        let (ready, reply) = (say(Reason::Reply, 0, b""), say(Reason::Reply, 0, b"reply"));
        join(&[&[vec![terms], ready], middle, &[reply]].concat())
    };
    let (errand, wait) = (say(Reason::Errand, 0, b"errand"), say(Reason::Wait, 0, b""));
    let discard = say(Reason::Turn, Turn::Discard as u8, [0_u64, 4096].as_bytes());
    vec![
        seed(WHOLE, &[say(Reason::NeedChunk, 1, b""), say(Reason::NeedBlocks, 0, b"0"), errand]),
        seed(ATTENDED, &[say(Reason::Turn, Turn::Receive as u8, b""), discard]),
        seed(SHARED, &[vec![0], vec![1], wait, say(Reason::Suspended, 9, b"")]),
    ]
}

pub fn run(input: &[u8]) -> bool {
    let mut script = Vec::from_iter(parts(input)).into_iter();
    let Some(&[terms]) = script.next() else { return false };
    let mailbox = (GuestAddress(INCOMING), (STAGING - INCOMING) as usize);
    let window = GuestMemoryMmap::from_ranges(&[mailbox]).unwrap();
    let Ok(mut vms) = MonitorVm::boot(vec![Guest { window, script }]) else { return false };
    let vm = &mut vms[0];
    let outcome = match terms {
        WHOLE => vm.request(Operation::Call, REQUEST, TIMEOUT).map(drop),
        ATTENDED => vm.maintain("name", REQUEST, &mut Host).map(drop),
        _ => take_turns(vm),
    };
    if let Err(Error::Stopped(_)) = outcome {
        let left = vm.vcpu_mut().script.len();
        assert!(vm.request(Operation::Tidy, b"", TIMEOUT).is_err());
        assert_eq!(vm.vcpu_mut().script.len(), left);
    }
    outcome.is_ok()
}

fn take_turns(vm: &mut MonitorVm<Guest>) -> Result<(), Error> {
    let mut job = Job::new(Operation::Call, REQUEST, TIMEOUT);
    while !matches!(vm.take_turn(&mut job, &|| true)?, Progress::Done(_)) {}
    Ok(())
}

impl MonitorVcpu for Guest<'_> {
    fn run(&mut self) -> Result<Exit, RunError> {
        let mut incoming = Incoming::new_zeroed();
        self.window.read_slice(incoming.as_mut_bytes(), GuestAddress(INCOMING)).unwrap();
        assert!(incoming.len <= CHUNK_SIZE as u64);
        let (reason, numbers, data) = match self.script.next().unwrap_or_default() {
            &[reason, ref rest @ ..]
                if let Some((numbers, data)) = rest.split_first_chunk::<8>() =>
            {
                (u64::from(reason), numbers.as_chunks().0, data)
            }
            [0, ..] => return Ok(Exit::Interrupted),
            [1, ..] => return Ok(Exit::InterruptWindow),
            _ => return Ok(Exit::Halt),
        };
        let [offset, mut len] = [0, 1].map(|index| operand(&BASES, numbers[index]));
        // These are the guest's right, and would only cost the fuzzer its time and memory.
        if reason == Reason::Wait as u64 {
            len = 0;
        } else if reason == Reason::Reply as u64 && len <= MAX_MESSAGE_SIZE as u64 {
            len %= 4 * CHUNK_SIZE as u64;
        }
        for (bytes, at) in [([reason, offset, len].as_bytes(), OUTGOING), (data, MAILBOX_DATA)] {
            self.window.write_slice(bytes, GuestAddress(at)).unwrap();
        }
        Ok(Exit::PortWrite { port: DOORBELL, value: 0 })
    }

    fn shared(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        self.window.get_slice(GuestAddress(address), len).ok()
    }

    fn tsc_khz(&self) -> u32 {
        1
    }

    fn request_interrupt_window(&mut self, _: bool) {}

    fn inject_interrupt(&mut self, _: u8) -> Result<(), RunError> {
        Ok(())
    }

    fn discard(&self, pages: Range<u64>) -> Result<(), RunError> {
        let is_ram = !pages.is_empty() && pages.end <= 1 << 30;
        is_ram.then_some(()).ok_or(RunError::NotRam(pages.start))
    }
}

impl Attendant for Host {
    fn serve(&mut self, turn: Turn, data: VolatileSlice, _: VolatileSlice) -> io::Result<usize> {
        if turn == Turn::AskBroker {
            Err(io::Error::other("there is none"))
        } else {
            Ok(data.len())
        }
    }
}
