use alloc::string::String;

use hushfire_protocol::trustlet::{Call, MAX_LOG_SIZE, Outcome, Step, StepKind};

use super::Program;
use crate::Errno;
use crate::Sysno::*;
use crate::step::CHANNEL;

const INBOX_LEN: u64 = 40;

/// Ends the step with a failure, begins a call, and returns the inbox's address.
fn next_call(program: &mut Program, pid: u64, unix_nanos: u64, input: &str) -> u64 {
    let mut outside = program.outside.borrow_mut();
    let (kind, seed, input_len) = (StepKind::Call, [pid as u8; 32], input.len() as u64);
    outside.step = Step { kind, pid, unix_nanos, seed, input_len, ..outside.step };
    outside.input = input.into();
    drop(outside);

    let (inbox, output) = (program.put(&[1u8; INBOX_LEN as usize]), program.put("out"));
    let buffers = program.put(&[inbox, INBOX_LEN, output, 3]);
    assert_eq!(program.call(readv, &[CHANNEL, buffers, 2]), Ok(input_len));
    let finish = (Call::Finish, [Outcome::Failure as u64, output, 3, 0]);
    assert_eq!(program.outside.borrow().calls.last(), Some(&finish));
    inbox
}

#[test]
fn a_step_brings_its_input_pid_and_randomness() {
    let mut program = Program::new();
    let same = next_call(&mut program, 7, 0, "[1, 2]");
    assert_eq!(program.get(same, 2), [StepKind::Call as u8, 0]);
    assert_eq!(program.get(same + 34, 6), b"[1, 2]");

    let forked = next_call(&mut program, 8, 0, "[1, 2, 3]");
    assert_eq!(program.get(forked + 1, 1), [1]);
    assert_ne!(program.get(forked + 2, 32), program.get(same + 2, 32));
    assert_eq!(program.call(getpid, &[]), Ok(8));
    assert_eq!(program.call(read, &[CHANNEL, forked, INBOX_LEN]), Ok(9));
    assert_eq!(program.get(forked, 9), b"[1, 2, 3]");
}

#[test]
fn monotonic_time_never_falls_whatever_the_counter_and_the_caller_say() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut program = Program::new();
    let mut latest = 0;
    for _ in 0..1000 {
        program.outside.borrow_mut().ticks = rng.u64(..1 << 40);
        if rng.bool() {
            let stated = rng.u64(..1 << 50);
            next_call(&mut program, 8, stated, "");
            assert_eq!(program.system.clock.unix(), stated);
        }
        program.call(getpid, &[]).unwrap();
        assert!(program.system.clock.monotonic() >= latest);
        latest = program.system.clock.monotonic();
    }
}

#[test]
fn a_missing_call_is_named_once() {
    let mut program = Program::new();
    assert_eq!([(); 2].map(|()| program.call(ptrace, &[])), [Err(Errno::ENOSYS); 2]);
    assert_eq!(
        program.outside.borrow().log,
        b"hushfire: the system call ptrace is not supported\n"
    );
}

#[test]
fn a_full_log_says_so_once() {
    let mut program = Program::new();
    let text = program.put(&[b'x'; 1 << 18]);
    for _ in 0..20 {
        assert_eq!(program.call(write, &[2, text, 1 << 18]), Ok(1 << 18));
    }
    let log = String::from_utf8(program.outside.borrow().log.clone()).unwrap();
    assert_eq!(log.len(), MAX_LOG_SIZE);
    assert_eq!(
        log.trim_start_matches('x'),
        "\nhushfire: the log is full, and the rest is dropped\n"
    );
}
