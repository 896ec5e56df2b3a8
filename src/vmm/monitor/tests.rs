//! The host's side of the mailbox, against a guest that follows a script.

use std::collections::VecDeque;
use std::io::Write;
use std::ops::Range;
use std::time::Instant;

use hushfire_protocol::Digest;
use hushfire_protocol::layout::{INCOMING, MAILBOX_DATA, OUTGOING, STAGING};
use hushfire_protocol::mailbox::{
    CHUNK_SIZE, DEADLINE_VECTOR, DOORBELL, Incoming, Outgoing, Reason,
};
use hushfire_protocol::zygote::{BLOCK_SIZE, Header, Index};
use hushfire_sev::{Exit, RunError};
use tempfile::NamedTempFile;
use vm_memory::{GuestAddress, GuestMemoryBackend, GuestMemoryMmap, VolatileSlice};
use zerocopy::{FromZeros, IntoBytes};

use super::*;

const TSC_KHZ: u32 = 2_450_000;
const LONG: Duration = Duration::from_secs(600);
const SHORT: Duration = Duration::from_millis(20);

/// What the guest does on one entry.
type Step = Box<dyn FnOnce(&mut Guest) -> Exit>;

struct Guest {
    window: GuestMemoryMmap,
    script: VecDeque<Step>,
    wants_window: bool,
    injected: Vec<u8>,
}

impl MonitorVcpu for Guest {
    fn run(&mut self) -> Result<Exit, RunError> {
        Ok(self.script.pop_front().expect("an entry that the script lacks")(self))
    }

    fn shared(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        self.window.get_slice(GuestAddress(address), len).ok()
    }

    fn tsc_khz(&self) -> u32 {
        TSC_KHZ
    }

    fn request_interrupt_window(&mut self, wanted: bool) {
        self.wants_window = wanted;
    }

    fn inject_interrupt(&mut self, vector: u8) -> Result<(), RunError> {
        self.wants_window = false;
        self.injected.push(vector);
        Ok(())
    }

    fn discard(&self, pages: Range<u64>) -> Result<(), RunError> {
        Err(RunError::NotRam(pages.start))
    }
}

impl Guest {
    fn incoming(&self) -> Incoming {
        let mut incoming = Incoming::new_zeroed();
        self.shared(INCOMING, size_of::<Incoming>()).unwrap().copy_to(incoming.as_mut_bytes());
        incoming
    }

    fn data(&self, len: usize) -> Vec<u8> {
        let mut data = vec![0; len];
        self.shared(MAILBOX_DATA, len).unwrap().copy_to(&mut data);
        data
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        self.shared(address, bytes.len()).unwrap().copy_from(bytes);
    }

    fn ring_with(&self, header: &[u8]) -> Exit {
        self.write(OUTGOING, header);
        Exit::PortWrite { port: DOORBELL, value: 0 }
    }

    fn ring(&self, reason: Reason, offset: usize, len: usize) -> Exit {
        self.ring_with(Outgoing::new(reason, offset as u64, len as u64).as_bytes())
    }

    fn say(&self, reason: Reason, bytes: &[u8]) -> Exit {
        self.write(MAILBOX_DATA, bytes);
        self.ring(reason, 0, bytes.len())
    }

    fn need_blocks(&self, zygote: Digest, offset: u64, len: usize) -> Exit {
        let header = Outgoing::new(Reason::NeedBlocks, offset, len as u64);
        self.ring_with(Outgoing { zygote, ..header }.as_bytes())
    }
}

/// Like `KVM_RUN` on a guest that never exits, this returns only for a signal.
fn spin() -> Exit {
    assert!(is_signalled_within(LONG));
    Exit::Interrupted
}

fn is_signalled_within(time: Duration) -> bool {
    // SAFETY: With no descriptors, `poll` reads and writes no memory.
    unsafe { libc::poll(std::ptr::null_mut(), 0, time.as_millis() as i32) < 0 }
}

impl MonitorVm<Guest> {
    fn booted() -> Self {
        let mailbox = (GuestAddress(INCOMING), (STAGING - INCOMING) as usize);
        let window = GuestMemoryMmap::from_ranges(&[mailbox]).unwrap();
        let ready: Step = Box::new(|guest| guest.say(Reason::Reply, &[]));
        let guest = Guest { window, script: [ready].into(), wants_window: false, injected: vec![] };
        Self::boot(vec![guest]).unwrap().remove(0)
    }

    fn then(&mut self, step: impl FnOnce(&mut Guest) -> Exit + 'static) -> &mut Self {
        self.vcpu.script.push_back(Box::new(step));
        self
    }

    fn call(&mut self, bytes: &[u8], timeout: Duration) -> Result<Vec<u8>, Error> {
        self.request(Operation::Call, bytes, timeout)
    }

    /// What the guest is given when it asks for blocks during a call.
    fn blocks(&mut self, zygote: Digest, offset: u64, len: usize) -> Vec<u8> {
        self.then(move |guest| guest.need_blocks(zygote, offset, len));
        self.then(|guest| guest.ring(Reason::Reply, 0, guest.incoming().len as usize));
        self.call(b"", LONG).unwrap()
    }
}

/// An image of one block. Its digest does not depend on what the block is filled with.
fn image(fill: u8) -> (NamedTempFile, Digest, u64) {
    let header = Header::new(1).unwrap();
    let mut bytes = [header.as_bytes(), &[7; 32]].concat();
    let digest = Index::parse(&bytes).unwrap().digest();
    bytes.resize(header.block_offset(0) as usize, 0);
    bytes.resize(header.block_offset(1) as usize, fill);
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(&bytes).unwrap();
    (file, digest, header.block_offset(0))
}

#[test]
fn messages_of_any_size_cross_in_chunks() {
    let mut vm = MonitorVm::booted();
    for len in [1, CHUNK_SIZE - 1, CHUNK_SIZE, CHUNK_SIZE + 1, 3 * CHUNK_SIZE] {
        let mut message = vec![0; len];
        fastrand::Rng::with_seed(len as u64).fill(&mut message);
        let chunks = || (0..).step_by(CHUNK_SIZE).zip(message.chunks(CHUNK_SIZE).map(Vec::from));
        let first = message[..len.min(CHUNK_SIZE)].to_vec();
        vm.then(move |guest| {
            let Incoming { operation, expired, len: whole, tsc_khz, .. } = guest.incoming();
            assert_eq!((operation, expired), (Operation::Call as u32, 0));
            assert_eq!((whole, tsc_khz), (len as u64, TSC_KHZ.into()));
            assert!(guest.data(first.len()) == first);
            Exit::Interrupted
        });
        for (offset, chunk) in chunks().skip(1) {
            vm.then(move |guest| guest.ring(Reason::NeedChunk, offset, 0)).then(move |guest| {
                assert!(guest.data(chunk.len()) == chunk);
                Exit::Interrupted
            });
        }
        for (offset, chunk) in chunks() {
            vm.then(move |guest| {
                guest.write(MAILBOX_DATA, &chunk);
                guest.ring(Reason::Reply, offset, len)
            });
        }
        assert!(vm.call(&message, LONG).unwrap() == message);
        assert!(vm.vcpu.script.is_empty());
    }
}

#[test]
fn a_refusal_leaves_the_monitor_usable() {
    let mut vm = MonitorVm::booted();
    let refused = vm.then(|guest| guest.say(Reason::Refusal, b"no \xff")).call(b"x", LONG);
    assert!(matches!(refused, Err(Error::Refused(words)) if words == "no \u{fffd}"));
    assert!(matches!(vm.call(&vec![0; MAX_MESSAGE_SIZE + 1], LONG), Err(Error::TooLarge)));
    let reply = vm.then(|guest| guest.say(Reason::Reply, b"yes")).call(b"x", Duration::MAX);
    assert_eq!(reply.unwrap(), b"yes");
}

#[test]
fn a_guest_that_breaks_the_protocol_is_never_run_again() {
    let breaches: [fn(&mut Guest) -> Exit; 11] = [
        |guest| guest.ring_with(&[0; 8]),
        |guest| guest.ring_with(&[0xff; 56]),
        |guest| guest.ring(Reason::Reply, 0, MAX_MESSAGE_SIZE + 1),
        |guest| guest.ring(Reason::Reply, 0, usize::MAX),
        |guest| guest.ring(Reason::Reply, 1, 2),
        |guest| guest.ring(Reason::Refusal, 0, CHUNK_SIZE + 1),
        |guest| guest.ring(Reason::NeedChunk, 8, 0),
        |guest| guest.ring(Reason::NeedChunk, usize::MAX, 0),
        |guest| guest.ring(Reason::NeedBlocks, 0, CHUNK_SIZE + 1),
        |_| Exit::PortWrite { port: 0x80, value: 0 },
        |_| Exit::Halt,
    ];
    for (index, breach) in breaches.into_iter().enumerate() {
        let mut vm = MonitorVm::booted();
        vm.then(breach);
        for _ in 0..2 {
            let error = vm.call(b"request", LONG).unwrap_err().to_string();
            assert!(error.contains("broke the mailbox's protocol"), "{index}: {error}");
        }
    }
}

#[test]
fn a_reply_cannot_change_between_its_chunks() {
    let len = CHUNK_SIZE + 1;
    for (reason, offset, new_len) in [
        (Reason::Reply, CHUNK_SIZE, len + 1),
        (Reason::Reply, 0, len),
        (Reason::Wait, CHUNK_SIZE, len),
    ] {
        let mut vm = MonitorVm::booted();
        vm.then(move |guest| guest.ring(Reason::Reply, 0, len));
        vm.then(move |guest| guest.ring(reason, offset, new_len));
        assert!(matches!(vm.call(b"", LONG), Err(Error::Stopped(_))));
    }
}

#[test]
fn blocks_come_from_the_image_as_far_as_it_goes() {
    let (file, digest, start) = image(1);
    let mut vm = MonitorVm::booted();
    vm.then(move |guest| {
        assert_eq!(guest.incoming().operation, Operation::LoadZygote as u32);
        let index = guest.data(guest.incoming().len as usize);
        assert_eq!(Index::parse(&index).unwrap().digest(), digest);
        guest.need_blocks(digest, start, BLOCK_SIZE)
    });
    vm.then(|guest| {
        assert!(guest.data(guest.incoming().len as usize) == [1; BLOCK_SIZE]);
        guest.say(Reason::Reply, &[])
    });
    vm.load_zygote(file.path(), LONG).unwrap();

    assert_eq!(vm.blocks(digest, start + BLOCK_SIZE as u64 - 3, CHUNK_SIZE), [1; 3]);
    for (zygote, offset) in [(digest, u64::MAX), (digest, i64::MAX as u64), ([9; 32], start)] {
        assert_eq!(vm.blocks(zygote, offset, BLOCK_SIZE), b"");
    }
}

#[test]
fn a_failed_load_displaces_no_good_image() {
    let ((good, digest, start), (bad, ..)) = (image(1), image(2));
    let refuse = |guest: &mut Guest| guest.say(Reason::Refusal, b"a block is wrong");
    let mut vm = MonitorVm::booted();
    vm.then(refuse).load_zygote(bad.path(), LONG).unwrap_err();
    assert_eq!(vm.blocks(digest, start, 1), b"");
    vm.then(|guest| guest.say(Reason::Reply, &[])).load_zygote(good.path(), LONG).unwrap();
    vm.then(refuse).load_zygote(bad.path(), LONG).unwrap_err();
    assert_eq!(vm.blocks(digest, start, 1), [1]);
}

#[test]
fn a_file_that_is_no_image_never_reaches_the_guest() {
    let (file, ..) = image(1);
    let mut vm = MonitorVm::booted();
    let mut cause = |path: &Path| vm.load_zygote(path, LONG).unwrap_err().to_string();
    file.as_file().set_len(5000).unwrap();
    assert!(cause(file.path()).contains("blocks are missing"));
    file.as_file().set_len(3).unwrap();
    assert!(cause(file.path()).contains("not a zygote image"));
    assert!(cause(file.path().parent().unwrap()).contains("not a regular file"));
}

#[test]
fn a_deadline_interrupts_its_own_request_and_no_other() {
    let mut vm = MonitorVm::booted();
    let started = Instant::now();
    vm.then(|_| spin());
    vm.then(move |guest| {
        assert!(started.elapsed() >= SHORT);
        assert!(guest.incoming().expired != 0 && guest.wants_window && guest.injected.is_empty());
        Exit::InterruptWindow
    });
    // The alarm rings again after the guest has written its reply, and before it has rung.
    vm.then(|guest| {
        guest.say(Reason::Reply, b"aborted");
        spin()
    });
    vm.then(|_| Exit::PortWrite { port: DOORBELL, value: 0 });
    assert_eq!(vm.call(b"", SHORT).unwrap(), b"aborted");
    assert_eq!(vm.vcpu.injected, [DEADLINE_VECTOR]);

    assert!(!is_signalled_within(SHORT));
    vm.then(|guest| {
        assert!(guest.incoming().expired == 0 && !guest.wants_window);
        guest.say(Reason::Reply, &[])
    });
    vm.call(b"", LONG).unwrap();
}

#[test]
fn a_wait_lasts_its_time_or_until_the_deadline() {
    let mut vm = MonitorVm::booted();
    for (nanoseconds, timeout, expired) in [(20_000_000, LONG, 0), (usize::MAX, SHORT, 1)] {
        let started = Instant::now();
        vm.then(move |guest| guest.ring(Reason::Wait, 0, nanoseconds));
        vm.then(|guest| guest.say(Reason::Reply, &[guest.incoming().expired as u8]));
        assert_eq!(vm.call(b"", timeout).unwrap(), [expired]);
        assert!(started.elapsed() >= SHORT);
    }
}

#[test]
fn a_monitor_that_ignores_the_deadline_is_stopped() {
    let mut vm = MonitorVm::booted();
    vm.grace = SHORT;
    for _ in 0..100 {
        vm.then(|_| spin());
    }
    let error = vm.call(b"", Duration::ZERO).unwrap_err();
    assert!(matches!(error, Error::Stopped(fault) if matches!(*fault, Fault::Unresponsive(_))));
}
