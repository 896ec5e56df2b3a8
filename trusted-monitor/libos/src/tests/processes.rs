use alloc::vec::Vec;

use hushfire_protocol::trustlet::{Call, READ, WRITE};
use linux_raw_sys::general::{MAP_ANONYMOUS, MAP_SHARED, SIGKILL};

use super::Program;
use crate::Errno;
use crate::Sysno::*;
use crate::memory::PAGE;

const ANY: u64 = u64::MAX;

#[test]
fn a_child_has_its_own_memory_but_for_what_is_shared() {
    let mut program = Program::new();
    let flags = (MAP_SHARED | MAP_ANONYMOUS).into();
    let shared = program.call(mmap, &[0, PAGE, READ | WRITE, flags]).unwrap();
    let (private, status) = (program.put(&1u8), program.put(&0u32));
    let child = program.call(fork, &[]).unwrap();

    assert_eq!(program.call(wait4, &[ANY, status]), Ok(0));
    assert_eq!([program.call(getpid, &[]), program.call(getppid, &[])], [Ok(child), Ok(7)]);
    for address in [private, shared] {
        program.system.memory.write(address, &2u8).unwrap();
    }
    assert_eq!(program.call(exit_group, &[3]), Ok(child));
    assert_eq!([private, shared, status + 1].map(|at| program.get(at, 1)[0]), [1, 2, 3]);
    assert_eq!(program.call(wait4, &[ANY]), Err(Errno::ECHILD));
}

#[test]
fn a_vfork_lends_the_memory_and_moves_none() {
    let mut program = Program::new();
    let word = program.put(&1u8);
    program.monitor_calls();
    assert_eq!(program.call(vfork, &[]), Ok(0));
    let child = program.call(getpid, &[]).unwrap();
    program.system.memory.write(word, &2u8).unwrap();
    assert_eq!(program.call(exit_group, &[]), Ok(child));
    assert_eq!((program.get(word, 1)[0], program.monitor_calls()), (2, Vec::new()));
}

#[test]
fn a_process_that_only_waits_is_not_brought_in() {
    let mut program = Program::new();
    let (period, status) = (program.put(&[1u64, 0]), program.put(&0u32));
    let child = program.call(fork, &[]).unwrap();
    assert_eq!(program.call(nanosleep, &[period]), Ok(0));
    program.call(pause, &[]).unwrap();
    program.monitor_calls();
    for _ in 0..3 {
        program.call(nanosleep, &[period]).unwrap();
    }
    assert_eq!(program.monitor_calls(), [Call::Wait; 3]);

    program.call(kill, &[child, SIGKILL.into()]).unwrap();
    assert_eq!(program.call(wait4, &[child, status]), Ok(child));
    assert_eq!(program.system.memory.read(status), Ok(SIGKILL));
}

#[test]
#[should_panic = "deadlock"]
fn processes_that_wait_for_each_other_end_the_runtime() {
    let mut program = Program::new();
    program.call(fork, &[]).unwrap();
    program.call(wait4, &[ANY]).unwrap();
    program.call(pause, &[]).ok();
}

#[test]
fn a_program_that_is_larger_than_memory_is_refused() {
    let mut program = Program::new();
    let file = program.on_paths(creat, &["vast"], &[0o700]).unwrap();
    program.call(ftruncate, &[file, 1 << 48]).unwrap();
    assert_eq!(program.on_paths(execve, &["vast"], &[]), Err(Errno::ENOMEM));
}
