use std::fs::File;
use std::process::Command;
use std::{env, io, ptr, thread};

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, sock_filter};
use syscalls::Sysno;

use super::program::{AUDIT_ARCH_X86_64, Rule, compile};
use super::{Role, confine, enable, lists};

const ROLES: [Role; 4] = [Role::Api, Role::Vcpu, Role::Virtio, Role::Worker];

/// What the kernel would make of a call that has `argument` in every place.
fn interpret(code: &[sock_filter], architecture: u32, call: u32, argument: u32) -> u32 {
    let (mut next, mut value) = (0, 0);
    loop {
        let sock_filter { code, jt, jf, k } = code[next];
        let branch = |taken| usize::from(if taken { jt } else { jf });
        next += 1;
        match u32::from(code) {
            BPF_RET => return k,
            it if it == BPF_LD | BPF_ABS => {
                value = *[call, architecture].get(k as usize / 4).unwrap_or(&argument);
            }
            it if it == BPF_ALU | BPF_AND => value &= k,
            it if it == BPF_JMP | BPF_JEQ => next += branch(value == k),
            it if it == BPF_JMP | BPF_JGE => next += branch(value >= k),
            other => panic!("unknown instruction {other:#x}"),
        }
    }
}

/// What the rules say of the same.
fn verdict(role: Role, number: u32, argument: u32) -> u32 {
    let is_among = |calls: &[Sysno]| calls.iter().any(|&call| call as u32 == number);
    let verdicts = lists::of(role).filter_map(|rule| match rule {
        Rule::Allow(calls) => is_among(calls).then_some(libc::SECCOMP_RET_ALLOW),
        Rule::Fail(calls, errno) => {
            is_among(calls).then_some(libc::SECCOMP_RET_ERRNO | errno as u32)
        }
        Rule::AllowIf { call, mask, values, .. } => (is_among(&[call])
            && values.contains(&(argument & mask)))
        .then_some(libc::SECCOMP_RET_ALLOW),
    });
    verdicts.last().unwrap_or(libc::SECCOMP_RET_TRAP)
}

#[test]
fn each_program_decides_as_its_rules_do() {
    const X32_READ: u32 = 1 << 30;
    const AUDIT_ARCH_I386: u32 = 0x4000_0003;
    for role in ROLES {
        let code = compile(lists::of(role));
        for call in (0..600).chain([X32_READ, u32::MAX]) {
            for argument in [0, 1, 2, 4, 15, 0x5412, 0xae01, 0xae80, 0x4020_aed2, 1 << 16, !0] {
                let decided = interpret(&code, AUDIT_ARCH_X86_64, call, argument);
                assert_eq!(decided, verdict(role, call, argument), "{role:?} {call} {argument}");
            }
            assert_eq!(interpret(&code, AUDIT_ARCH_I386, call, 0), libc::SECCOMP_RET_KILL_PROCESS);
        }
    }
}

/// The simulator makes none of these, so no test that boots a VM would miss them.
#[test]
fn the_requests_of_snp_hardware_are_allowed() {
    const KVM_SET_MEMORY_ATTRIBUTES: u32 = 0x4020_aed2;
    // KVM_MEMORY_ENCRYPT_OP, KVM_CREATE_GUEST_MEMFD and KVM_SET_USER_MEMORY_REGION2.
    let launch = [0xc008_aeba, 0xc040_aed4, 0x40a0_ae49, KVM_SET_MEMORY_ATTRIBUTES];
    let requests = launch.map(|request| (Role::Api, request));
    for (role, request) in requests.into_iter().chain([(Role::Vcpu, KVM_SET_MEMORY_ATTRIBUTES)]) {
        assert_eq!(verdict(role, Sysno::ioctl as u32, request), libc::SECCOMP_RET_ALLOW);
    }
}

/// Calls that are forbidden, with arguments that would make them fail anyway.
const FORBIDDEN: [(Role, Sysno, [i64; 3]); 7] = [
    (Role::Api, Sysno::execve, [0; 3]),
    (Role::Api, Sysno::clone, [libc::CLONE_SIGHAND as i64, 0, 0]),
    (Role::Api, Sysno::socket, [libc::AF_INET as i64, -1, 0]),
    (Role::Api, Sysno::mprotect, [1, 0, libc::PROT_EXEC as i64]),
    (Role::Api, Sysno::ioctl, [-1, libc::TIOCSTI as i64, 0]),
    (Role::Vcpu, Sysno::ioctl, [-1, 0xae01, 0]),
    (Role::Worker, Sysno::ioctl, [-1, 0xae80, 0]),
];

/// Runs itself once for each call, in a process of its own.
#[test]
fn a_forbidden_call_is_named_and_exits_with_148() {
    const CASE: &str = "HUSHFIRE_TEST_FORBIDDEN_CALL";
    if let Ok(case) = env::var(CASE) {
        return attempt(FORBIDDEN[case.parse::<usize>().unwrap()]);
    }
    for (case, (_, call, [first, second, _])) in FORBIDDEN.iter().enumerate() {
        let mut command = Command::new(env::current_exe().unwrap());
        command.arg("a_forbidden_call_is_named").env(CASE, case.to_string());
        let output = command.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(148), "{output:?}");
        let named = format!("system call {}, {call}({first:#x}, {second:#x}, ", call.id());
        assert!(said.contains(&named), "{said}");
    }
}

fn attempt((role, call, [first, second, third]): (Role, Sysno, [i64; 3])) {
    crate::signals::install().unwrap();
    enable().unwrap();
    let confined = move || {
        confine(role).unwrap();
        let denied = (!matches!(role, Role::Api)).then_some(io::ErrorKind::PermissionDenied);
        assert_eq!(File::open("/dev/null").err().map(|error| error.kind()), denied);
        // SAFETY: Were the call allowed, the kernel would refuse its arguments and change nothing.
        unsafe { libc::syscall(call.id().into(), first, second, third, ptr::null::<u8>()) };
    };
    thread::spawn(confined).join().unwrap();
}
