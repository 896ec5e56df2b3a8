//! From rules to classic BPF.
//!
//! When a filter is installed, the kernel runs it once for every system call that exists, to learn
//! which it always allows. A chain of comparisons, as the `seccompiler` crate writes, makes that
//! take over half a millisecond. This is a binary search over ranges of call numbers.

use std::collections::BTreeMap;
use std::mem::offset_of;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, SECCOMP_RET_ALLOW,
    SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_TRAP, seccomp_data, sock_filter,
};
use syscalls::Sysno;

/// Calls made with `int 0x80` come under another architecture, and have other numbers.
pub const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

/// What becomes of some calls. A later rule takes precedence where it applies.
#[derive(Clone, Copy)]
pub enum Rule {
    Allow(&'static [Sysno]),
    /// Allows a call if the bits in `mask` of an argument, counted from 0, are among `values`.
    AllowIf {
        call: Sysno,
        argument: usize,
        mask: u32,
        values: &'static [u32],
    },
    /// Has calls fail with an `errno`, and the process go on.
    Fail(&'static [Sysno], i32),
}

pub fn compile(rules: impl IntoIterator<Item = Rule>) -> Vec<sock_filter> {
    let mut program = Program(Vec::new());
    let trap = program.statement(BPF_RET, SECCOMP_RET_TRAP);
    let allow = program.statement(BPF_RET, SECCOMP_RET_ALLOW);

    // Each key starts a range of call numbers, which the next key ends.
    let mut ranges = BTreeMap::from([(0, trap)]);
    for rule in rules {
        let (calls, target) = match &rule {
            Rule::Allow(calls) => (*calls, allow),
            Rule::Fail(calls, errno) => {
                (*calls, program.statement(BPF_RET, SECCOMP_RET_ERRNO | *errno as u32))
            }
            Rule::AllowIf { call, argument, mask, values } => {
                let otherwise = *ranges.get(&(*call as u32)).unwrap_or(&trap);
                values.iter().fold(otherwise, |no, &value| program.jump(BPF_JEQ, value, allow, no));
                program.statement(BPF_ALU | BPF_AND, *mask);
                let low_half = offset_of!(seccomp_data, args) + argument * size_of::<u64>();
                (std::slice::from_ref(call), program.load(low_half))
            }
        };
        for &call in calls {
            ranges.insert(call as u32, target);
            ranges.entry(call as u32 + 1).or_insert(trap);
        }
    }
    let mut ranges = Vec::from_iter(ranges);
    ranges.dedup_by_key(|(_, target)| *target);

    program.search(&ranges);
    let native = program.load(offset_of!(seccomp_data, nr));
    let foreign = program.statement(BPF_RET, SECCOMP_RET_KILL_PROCESS);
    program.jump(BPF_JEQ, AUDIT_ARCH_X86_64, native, foreign);
    program.load(offset_of!(seccomp_data, arch));
    program.0.reverse();
    program.0
}

/// Instructions, last first. Jumps go only forwards, so each is written after its targets.
struct Program(Vec<sock_filter>);

/// An instruction's index in a [`Program`].
#[derive(Clone, Copy, PartialEq)]
struct Label(usize);

impl Program {
    fn search(&mut self, ranges: &[(u32, Label)]) -> Label {
        if let [(_, target)] = ranges {
            return *target;
        }
        let (low, high) = ranges.split_at(ranges.len() / 2);
        let (above, below) = (self.search(high), self.search(low));
        self.jump(BPF_JGE, high[0].0, above, below)
    }

    fn load(&mut self, offset: usize) -> Label {
        self.statement(BPF_LD | BPF_ABS, offset as u32)
    }

    fn statement(&mut self, code: u32, k: u32) -> Label {
        self.push(sock_filter { code: code as u16, jt: 0, jf: 0, k })
    }

    fn jump(&mut self, test: u32, k: u32, yes: Label, no: Label) -> Label {
        let [jt, jf] = [yes, no].map(|Label(index)| {
            u8::try_from(self.0.len() - 1 - index).expect("the lists fit in 256 instructions")
        });
        self.push(sock_filter { code: (BPF_JMP | test) as u16, jt, jf, k })
    }

    fn push(&mut self, instruction: sock_filter) -> Label {
        self.0.push(instruction);
        Label(self.0.len() - 1)
    }
}
