//! How the monitor reads a trap, with a scripted processor in place of a trustlet.

use alloc::boxed::Box;
use alloc::vec::Vec;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::INCOMING;
use hushfire_protocol::mailbox::Incoming;
use hushfire_protocol::trustlet::{CALL_INSTRUCTION, Call, EXECUTE, OBJECTS, READ, REFUSED, WRITE};
use zerocopy::FromZeros;

use super::*;
use crate::ending::Abort;
use crate::memory::{Change, Source};
use crate::mock::Mock;

const CODE: u64 = 0x40_0000;
const CALL: u64 = CODE;
const CPUID: u64 = CODE + 4;
const PLAIN_UD2: u64 = CODE + 6;
const DATA: u64 = 0x60_0000;

fn trustlet(mock: &mut Mock) -> Trustlet {
    let mut space = mock.space();
    let zeros = Change::Map(READ | WRITE, Source::Zeros);
    for start in [CODE, DATA, STEP, LOG] {
        space.change(UserAddress(start), PAGE_SIZE as u64, zeros).unwrap().unwrap();
    }
    let code = [&CALL_INSTRUCTION[..], &[0x0f, 0xa2, 0x0f, 0x0b]].concat();
    space.write(mock, UserAddress(CODE), &code).unwrap();
    let executable = Change::Protect(READ | EXECUTE);
    space.change(UserAddress(CODE), PAGE_SIZE as u64, executable).unwrap().unwrap();
    Trustlet::first(space, CODE)
}

fn trap_at(rip: u64, fault: Option<u64>) -> crate::mock::Run {
    Box::new(move |registers| {
        registers.rip = rip;
        fault
    })
}

fn call(call: u64, arguments: [u64; 3]) -> crate::mock::Run {
    Box::new(move |registers| {
        (registers.rip, registers.rax) = (CALL, call);
        [registers.rdi, registers.rsi, registers.rdx] = arguments;
        None
    })
}

fn step(mock: &mut Mock, runs: impl IntoIterator<Item = crate::mock::Run>) -> Stepped {
    mock.runs.extend(runs);
    let call = Task::bare(StepKind::Call, 1);
    let task = Task { input: &[b"in", b"put"], memory_mib: Some(8), ..call };
    let stepped = trustlet(mock).step(mock, &task);
    assert!(mock.runs.is_empty());
    stepped
}

#[test]
fn a_step_sees_its_input_and_survives_its_finish() {
    let input = STEP + size_of::<Step>() as u64;
    let runs = [trap_at(CODE, Some(DATA)), call(Call::Finish as u64, [0, input, 5])];
    let stepped = step(&mut Mock::new(), runs);
    let output = Vec::from(b"input");
    assert_eq!(stepped.result, Ok(Finished { outcome: Outcome::Success, output }));
    assert_eq!(stepped.survivor.unwrap().registers.rip, CALL + 4);
}

#[test]
fn only_the_page_tables_confirm_a_segfault() {
    for address in [0, CODE + PAGE_SIZE as u64, u64::MAX] {
        let stepped = step(&mut Mock::new(), [trap_at(CALL, Some(address))]);
        assert_eq!(stepped.result, Err(Ending::Segfault(UserAddress(address))));
        assert!(stepped.survivor.is_none());
    }
}

#[test]
fn a_fault_on_a_mapped_page_is_an_abort_because_the_host_can_cause_one() {
    for address in [CODE, STEP] {
        let stepped = step(&mut Mock::new(), [trap_at(CALL, Some(address))]);
        assert_eq!(stepped.result, Err(Abort::Access(UserAddress(address)).into()));
    }
}

#[test]
fn a_trap_that_nothing_explains_is_an_abort() {
    // Not even an unmapped RIP is a segfault: the processor has not said so.
    for rip in [PLAIN_UD2, 0, u64::MAX] {
        let stepped = step(&mut Mock::new(), [trap_at(rip, None)]);
        assert_eq!(stepped.result, Err(Abort::Unconfirmed(UserAddress(rip)).into()));
    }
}

#[test]
fn a_deadline_ends_a_sleep_without_waking_the_function() {
    let mut mock = Mock::new();
    mock.exits.push_back(Box::new(|window| {
        let incoming = Incoming { expired: 1, ..Incoming::new_zeroed() };
        window.at(INCOMING, size_of::<Incoming>()).copy_from_slice(incoming.as_bytes());
    }));
    let stepped = step(&mut mock, [call(Call::Wait as u64, [u64::MAX, 0, 0])]);
    assert_eq!(stepped.result, Err(Abort::Deadline.into()));
}

#[test]
fn bad_calls_are_refused_and_cpuid_is_answered() {
    let mut mock = Mock::new();
    let expect = |rax: u64, next: crate::mock::Run| -> crate::mock::Run {
        Box::new(move |registers| {
            assert_eq!(registers.rax, rax);
            next(registers)
        })
    };
    let finish = Call::Finish as u64;
    let runs = [
        call(u64::MAX, [0; 3]),
        expect(REFUSED, call(finish, [99, 0, 0])),
        expect(REFUSED, call(finish, [0, DATA, u64::MAX])),
        expect(
            REFUSED,
            Box::new(|registers| {
                (registers.rip, registers.rax) = (CPUID, 1);
                None
            }),
        ),
        expect(0x00a0_0f11, call(finish, [0, u64::MAX, 2])),
    ];
    assert_eq!(step(&mut mock, runs).result, Err(Ending::Segfault(UserAddress(u64::MAX))));
}

#[test]
fn objects_count_against_the_limit_and_leave_with_the_step() {
    let create = |len| call(Call::Create as u64, [len, 0, 0]);
    let finish = call(Call::Finish as u64, [0; 3]);
    let stepped = step(&mut Mock::new(), [create(1), create(0), create(3 << 20), finish]);
    let lens: Vec<_> = stepped.objects.iter().map(|object| object.bytes().len()).collect();
    assert_eq!(lens, [1, 3 << 20]);
    stepped.survivor.unwrap().space.tables().assert_isolated();

    for lens in [&[u64::MAX][..], &[1; 4]] {
        let stepped = step(&mut Mock::new(), lens.iter().copied().map(create));
        assert_eq!(stepped.result, Err(Abort::Limit(8).into()));
    }
    let stepped = step(&mut Mock::new(), [create(1), trap_at(CODE, Some(OBJECTS.start))]);
    assert_eq!(stepped.result, Err(Abort::Access(UserAddress(OBJECTS.start)).into()));
}

#[test]
fn a_trustlet_cannot_choose_its_privileged_flags() {
    let mut registers = Registers::new(0);
    assert_eq!(registers.safe_rflags(), 0x202);
    registers.rflags = u64::MAX;
    let (trap_flag, io_privilege, nested_task, virtual_8086) = (1 << 8, 3 << 12, 1 << 14, 1 << 17);
    assert_eq!(
        registers.safe_rflags() & (trap_flag | io_privilege | nested_task | virtual_8086),
        0
    );
}
