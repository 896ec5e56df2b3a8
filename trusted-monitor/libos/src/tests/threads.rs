use linux_raw_sys::general::*;

use super::Program;
use crate::Errno;
use crate::Sysno::*;
use crate::abi::NANOS_PER_SECOND;

const HANDLER: u64 = 0x5000;

fn handle(program: &mut Program, signal: u32, flags: u32) {
    let action = program.put(&[HANDLER, flags.into(), 0x6000, 0]);
    program.call(rt_sigaction, &[signal.into(), action]).unwrap();
}

/// Spoils registers as a handler may, and returns from it.
fn leave_handler(program: &mut Program) -> crate::Result {
    assert_eq!(program.context.registers.rip, HANDLER);
    assert_eq!(program.context.registers.rsp % 16, 8);
    program.context.vector.fill(0xee);
    program.context.registers.rsp += 8;
    program.call(rt_sigreturn, &[])
}

#[test]
fn a_join_runs_the_other_thread_until_it_exits() {
    let mut program = Program::new();
    let word = program.put(&0u32);
    let flags = CLONE_THREAD | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
    // The parent's time slice starts out spent, so the child runs first.
    assert_eq!(program.call(clone, &[flags.into(), 0x9000, word, word, 0x7000]), Ok(0));
    assert_eq!((program.context.registers.rsp, program.context.fs_base), (0x9000, 0x7000));
    assert_eq!(program.call(sched_yield, &[]), Ok(2));

    program.call(futex, &[word, FUTEX_WAIT.into(), 2]).unwrap();
    assert_eq!(program.call(gettid, &[]), Ok(2));
    assert_eq!(program.call(exit, &[]), Ok(0));
    assert_eq!((program.call(gettid, &[]), program.context.fs_base), (Ok(1), 0));
    assert_eq!((program.get(word, 4), program.system.threads.count()), ([0; 4].into(), 1));
}

#[test]
fn a_sleep_gives_up_the_vcpu_and_uses_no_processor_time() {
    let mut program = Program::new();
    let period = program.put(&[3u64, 0]);
    assert_eq!(program.call(nanosleep, &[period]), Ok(0));
    let clock = &program.system.clock;
    assert_eq!((clock.monotonic(), clock.processor()), (3 * NANOS_PER_SECOND, 0));
}

#[test]
fn an_alarm_interrupts_a_sleep_and_the_registers_come_back() {
    let mut program = Program::new();
    handle(&mut program, SIGALRM, SA_RESTART);
    program.call(alarm, &[1]).unwrap();
    program.context.vector.fill(0x11);
    let period = program.put(&[3u64, 0]);
    program.call(nanosleep, &[period, period]).unwrap();

    assert_eq!(leave_handler(&mut program), Err(Errno::EINTR));
    assert_eq!((program.context.registers.rip, program.context.vector), (0x1000, [0x11; 832]));
    assert_eq!(program.system.memory.read(period), Ok([2u64, 0]));
}

#[test]
fn a_read_starts_again_after_a_handler_that_asks_for_it() {
    let mut program = Program::new();
    handle(&mut program, SIGALRM, SA_RESTART);
    let buffer = program.put(&[0u32; 2]);
    program.call(pipe, &[buffer]).unwrap();
    program.call(alarm, &[1]).unwrap();
    program.call(read, &[3, buffer, 1]).unwrap();
    assert_eq!(leave_handler(&mut program), Ok(read.id() as u64));
    assert_eq!(program.context.registers.rip, 0x1000 - 2);
}

#[test]
#[should_panic = "killed by SIGTERM"]
fn a_fatal_signal_ends_the_runtime() {
    Program::new().call(kill, &[7, SIGTERM.into()]).ok();
}

#[test]
#[should_panic = "deadlock"]
fn a_wait_that_nothing_can_end_ends_the_runtime() {
    Program::new().call(pause, &[]).ok();
}

#[test]
fn a_wait_with_a_mask_lets_a_blocked_signal_in_and_puts_the_mask_back() {
    let mut program = Program::new();
    handle(&mut program, SIGALRM, 0);
    let (all, none) = (program.put(&u64::MAX), program.put(&0u64));
    program.call(rt_sigprocmask, &[SIG_BLOCK.into(), all]).unwrap();
    let blocked = program.system.threads.current.blocked_signals;
    program.call(alarm, &[1]).unwrap();
    program.call(ppoll, &[0, 0, 0, none]).unwrap();
    assert_eq!(leave_handler(&mut program), Err(Errno::EINTR));
    assert_eq!(program.system.threads.current.blocked_signals, blocked);
}
