//! A whole monitor in this process, whose trustlets answer with the start of their input.

use std::panic::{self, AssertUnwindSafe};
use std::sync::LazyLock;

use hushfire_monitor::Monitor;
use hushfire_monitor::trustlet::Registers;
use hushfire_protocol::mailbox::{Incoming, NO_TENANT, Operation, Outgoing, Reason};
use hushfire_protocol::maintenance::Turn;
use hushfire_protocol::trust::grant::Application;
use hushfire_protocol::trustlet::*;
use hushfire_protocol::{Digest, PAGE_SIZE};
use zerocopy::{IntoBytes, TryFromBytes};

use super::machine::{Board, Mock, VMPCK, answer};
use super::parties::{PARTIES, REALM, broker_key, index};
use super::rng;

pub const CPUID: u64 = LIBOS + CALL_INSTRUCTION.len() as u64;

/// A library OS of two instructions: a monitor call, and CPUID.
pub static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (code, len) = ([&CALL_INSTRUCTION[..], &[0x0f, 0xa2]].concat(), PAGE_SIZE as u64);
    let kinds = [(0, code.len() as u64, READ | EXECUTE), (1, 0, READ), (2, 0, READ | WRITE)];
    let segments = kinds.map(|(page, stored_len, permissions)| Segment {
        address: LIBOS + page * len,
        len,
        stored_len,
        permissions,
    });
    [Program { entry: LIBOS, segments }.as_bytes(), &code].concat()
});

/// Has a trustlet trap at a monitor call.
pub fn call(registers: &mut Registers, number: u64, arguments: [u64; 4]) -> Option<u64> {
    (registers.rip, registers.rax) = (LIBOS, number);
    [registers.rdi, registers.rsi, registers.rdx, registers.rcx] = arguments;
    None
}

/// The host's side of a maintenance procedure, apart from the broker.
pub type Turns<'a> = &'a mut dyn FnMut(Turn, &[u8]) -> Vec<u8>;
/// A reply, or a refusal.
pub type Outcome = Result<Vec<u8>, Vec<u8>>;

pub struct Vm {
    monitor: &'static Monitor,
    board: Board,
}

impl Vm {
    /// It has the keys and the report of the gate among the parties.
    pub fn boot() -> Self {
        let mut board = Board::default();
        let (host, processor) =
            (&mut |_: &Outgoing, _: &[u8]| answer(Vec::new()), &mut |_: &mut Registers| None);
        let mut mock = Mock { board: &mut board, host, processor };
        let monitor = Monitor::attest(&mut mock, REALM, &VMPCK, &PROGRAM).unwrap();
        Self { monitor, board }
    }

    /// It has the deployment, its zygote and its functions.
    pub fn with_functions() -> Self {
        let (parties, mut vm) = (&*PARTIES, Self::boot());
        let sealed = parties.held.seal_for(&parties.monitor, &mut rng(0)).unwrap();
        vm.ask(Operation::Deploy, &sealed).unwrap();
        vm.ask(Operation::LoadZygote, &index()).unwrap();
        for function in &parties.functions {
            let sealed = function.seal(&parties.deployment, &mut rng(0)).unwrap();
            vm.ask(Operation::LoadFunction, &sealed).unwrap();
        }
        vm
    }

    pub fn ask(&mut self, operation: Operation, body: &[u8]) -> Outcome {
        self.request((operation as u32, NO_TENANT), body, &mut |_, _| Vec::new())
    }

    pub fn maintain(&mut self, request: &[u8], turns: Turns) -> Outcome {
        self.request((Operation::Maintain as u32, NO_TENANT), request, turns)
    }

    /// The monitor serves for ever, so the host unwinds it once it has answered.
    pub fn request(
        &mut self,
        (operation, tenant): (u32, Digest),
        body: &[u8],
        turns: Turns,
    ) -> Outcome {
        let (head, body) = answer(body.into());
        let mut request = Some((Incoming { operation, tenant, tsc_khz: 1, ..head }, body));
        let host = &mut |asked: &Outgoing, data: &[u8]| {
            request.take().unwrap_or_else(|| match asked.reason {
                Reason::Reply => panic::resume_unwind(Box::new(Outcome::Ok(data.into()))),
                Reason::Refusal => panic::resume_unwind(Box::new(Outcome::Err(data.into()))),
                Reason::Turn => match Turn::try_read_from_bytes(asked.offset.as_bytes()).unwrap() {
                    Turn::AskBroker => answer(grant(data)),
                    turn => answer(turns(turn, data)),
                },
                _ => answer(Vec::new()),
            })
        };
        let input = STEP + size_of::<Step>() as u64;
        let processor = &mut |it: &mut Registers| call(it, Call::Finish as u64, [0, input, 16, 0]);
        let (monitor, mock) = (self.monitor, Mock { board: &mut self.board, host, processor });
        let ended = panic::catch_unwind(AssertUnwindSafe(|| monitor.serve(mock, None)));
        *ended.unwrap_err().downcast().unwrap_or_else(|other| panic::resume_unwind(other))
    }
}

/// The broker grants everything.
pub fn grant(application: &[u8]) -> Vec<u8> {
    let application = Application::parse(application).unwrap();
    broker_key().grant(&application, &PARTIES.held, &mut rng(0)).unwrap()
}

impl Drop for Vm {
    fn drop(&mut self) {
        // SAFETY: `attest` leaked this box. It was lent only to requests, which have all unwound.
        drop(unsafe { Box::from_raw(std::ptr::from_ref(self.monitor).cast_mut()) });
    }
}
