//! Drives a process through its system calls, on a machine made of ordinary memory.

mod files;
mod memory;
mod processes;
mod steps;
mod threads;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::ops::Range;

use hushfire_protocol::tree::{Builder, Entry, Kind};
use hushfire_protocol::trustlet::{Call, OBJECTS, SPAN, Step, StepKind};
use zerocopy::{Immutable, IntoBytes};

use crate::memory::{COMMON, MAPPINGS_START, Region};
use crate::{Context, Errno, Machine, Registers, Result, Sysno, System};

/// The memory that exists in a span, from its first mapping on. Its start is mapped for arguments.
const WINDOW_SIZE: usize = 16 << 20;
const ARGUMENTS_SIZE: u64 = 8 << 20;

/// The monitor's side.
struct Outside {
    step: Step,
    input: Vec<u8>,
    /// One a nanosecond.
    ticks: u64,
    calls: Vec<(Call, [u64; 4])>,
    log: Vec<u8>,
}

struct Fake {
    outside: Rc<RefCell<Outside>>,
    windows: BTreeMap<u64, Vec<u8>>,
}

impl Machine for Fake {
    fn call(&mut self, call: Call, arguments @ [first, len, ..]: [u64; 4]) -> bool {
        match call {
            Call::Wait => self.outside.borrow_mut().ticks += first,
            Call::Copy => {
                let copy = self.windows.get(&(first / SPAN)).cloned();
                self.windows.insert(len / SPAN, copy.unwrap_or_else(|| vec![0; WINDOW_SIZE]));
            }
            Call::Swap => {
                let other = self.windows.remove(&(len / SPAN)).unwrap();
                let other = self.windows.insert(first / SPAN, other).unwrap();
                self.windows.insert(len / SPAN, other);
            }
            Call::Map | Call::Discard if first >= MAPPINGS_START => {
                self.bytes_mut(first, len as usize).fill(0)
            }
            _ => {}
        }
        self.outside.borrow_mut().calls.push((call, arguments));
        true
    }

    fn call_on(&mut self, _: Call, _: [u64; 2], _: &mut [u8]) -> Option<u64> {
        None
    }

    fn exit(&self, message: &str) -> ! {
        panic!("{message}")
    }

    fn ticks(&self) -> u64 {
        self.outside.borrow().ticks
    }

    fn step(&self) -> Step {
        self.outside.borrow().step
    }

    fn copy_input(&mut self, part: Range<usize>, address: u64) {
        let input = self.outside.borrow().input[part].to_vec();
        self.bytes_mut(address, input.len()).copy_from_slice(&input);
    }

    fn input(&self) -> Vec<u8> {
        self.outside.borrow().input.clone()
    }

    fn keep_input(&mut self) -> &'static [u8] {
        self.outside.borrow().input.clone().leak()
    }

    fn log(&self, offset: usize, bytes: &[u8]) {
        let log = &mut self.outside.borrow_mut().log;
        log.truncate(offset);
        log.extend_from_slice(bytes);
    }

    fn bytes(&self, address: u64, len: usize) -> &[u8] {
        let (span, offset) = place_of(address);
        &self.windows[&span][offset..][..len]
    }

    fn bytes_mut(&mut self, address: u64, len: usize) -> &mut [u8] {
        let (span, offset) = place_of(address);
        &mut self.windows.get_mut(&span).unwrap()[offset..][..len]
    }
}

/// Data objects, which the library OS leaves to the monitor to check, all lie after the arguments.
fn place_of(address: u64) -> (u64, usize) {
    match address {
        _ if OBJECTS.contains(&address) => (0, ARGUMENTS_SIZE as usize),
        _ if COMMON.contains(&address) => (1, (address - COMMON.start) as usize),
        _ => (address / SPAN, (address % SPAN - MAPPINGS_START) as usize),
    }
}

struct Program {
    system: System,
    context: Context,
    outside: Rc<RefCell<Outside>>,
    next_argument: u64,
}

impl Program {
    fn new() -> Self {
        let mut tree = Builder::default();
        tree.add(b"/usr/link", Entry::Link(b"../usr/hello"));
        tree.add(b"/tmp", Entry::Empty(Kind::Scratch));
        let contents = tree.with_files(&[("/usr/hello", b"hello")], &["/usr/hello"]).leak();

        let step = Step {
            kind: StepKind::Start,
            pid: 7,
            unix_nanos: 0,
            tsc_khz: 1_000_000,
            seed: [0; 32],
            input_len: 0,
        };
        let outside = Rc::new(RefCell::new(Outside {
            step,
            input: vec![],
            ticks: 0,
            calls: vec![],
            log: vec![],
        }));
        let fake = Fake {
            outside: outside.clone(),
            windows: [0, 1].map(|span| (span, vec![0; WINDOW_SIZE])).into(),
        };
        let mut system = System::new(Box::new(fake), contents);
        system.memory.map(MAPPINGS_START..MAPPINGS_START + ARGUMENTS_SIZE, Region::DATA).unwrap();
        system.files.bearings.working_directory =
            system.files.resolve(&system.files.root, b"tmp", true).unwrap();
        let context = Context::new(0x1000, MAPPINGS_START + ARGUMENTS_SIZE);
        Self { system, context, outside, next_argument: MAPPINGS_START }
    }

    /// Puts a value in the program's memory, with zeros after it.
    fn put<T: IntoBytes + Immutable + ?Sized>(&mut self, value: &T) -> u64 {
        let address = self.next_argument;
        self.system.memory.write(address, value).unwrap();
        self.next_argument += (size_of_val(value) as u64 + 1).next_multiple_of(8);
        address
    }

    fn get(&self, address: u64, len: u64) -> Vec<u8> {
        self.system.memory.bytes(address, len).unwrap().to_vec()
    }

    /// Makes a call, and returns what the thread that runs next finds in RAX.
    fn call(&mut self, call: Sysno, arguments: &[u64]) -> Result {
        let [rdi, rsi, rdx, r10, r8, r9] =
            core::array::from_fn(|i| *arguments.get(i).unwrap_or(&0));
        let rax = call.id() as u64;
        self.context.registers =
            Registers { rax, rdi, rsi, rdx, r10, r8, r9, ..self.context.registers };
        self.system.serve(&mut self.context);
        Errno::from_ret(self.context.registers.rax as usize).map(|value| value as u64)
    }

    /// Makes a call whose first arguments are paths.
    fn on_paths(&mut self, call: Sysno, paths: &[&str], rest: &[u64]) -> Result {
        let paths: Vec<u64> = paths.iter().map(|path| self.put(*path)).collect();
        self.call(call, &[&paths, rest].concat())
    }

    fn monitor_calls(&self) -> Vec<Call> {
        self.outside.borrow_mut().calls.drain(..).map(|(call, _)| call).collect()
    }
}

#[test]
fn no_arguments_make_a_call_panic() {
    use Sysno::*;
    // These end the process, wait, or map more than the window has.
    let left_out = [
        exit,
        exit_group,
        kill,
        tkill,
        tgkill,
        alarm,
        setitimer,
        rt_sigreturn,
        rt_sigtimedwait,
        pause,
        futex,
        poll,
        ppoll,
        select,
        pselect6,
        epoll_wait,
        epoll_pwait,
        mmap,
        mremap,
        clone,
        fork,
        vfork,
        rt_sigsuspend,
    ];
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..20 {
        let mut program = Program::new();
        let mut values = vec![0, 0, 1, 2, 3, 3, 4, 8, 66, 4096, 1 << 63, i64::MAX as u64, u64::MAX];
        values.extend(
            ["a", "b", "a/b", ".", "..", "/usr/link", "/tmp/"].map(|path| program.put(path)),
        );
        for _ in 0..20_000 {
            let Some(call) = Sysno::new(rng.usize(..460)).filter(|it| !left_out.contains(it))
            else {
                continue;
            };
            let [rdi, rsi, rdx, r10, r8, r9] = [(); 6].map(|()| *rng.choice(&values).unwrap());
            let rax = call.id() as u64;
            program.context.registers =
                Registers { rax, rdi, rsi, rdx, r10, r8, r9, ..program.context.registers };
            let result = program.system.dispatch(&mut program.context);
            assert!(result.is_ok() || result.is_err_and(|errno| errno.name().is_some()));
        }
    }
}
