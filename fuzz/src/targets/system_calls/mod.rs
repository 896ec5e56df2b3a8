//! A function's system calls, and its host's answers. The library OS must touch only memory that it
//! has had mapped, and ask nothing of the monitor that is malformed.

mod seeds;

use std::panic::{self, AssertUnwindSafe};
use std::sync::LazyLock;

use hushfire_libos::{Context, System};
use hushfire_protocol::tree::{Builder, EXECUTABLE, EXECUTABLE_PATH, Entry, FUNCTION_FOLDER, Kind};
use hushfire_protocol::trustlet::{OBJECTS, SPAN};
use hushfire_protocol::tunnel::{DATA_FOLDER, SETTINGS_FILE, Settings};
use zerocopy::IntoBytes;

pub use self::seeds::seeds;
use crate::support::trustlet::{Ended, Trustlet};
use crate::support::{kernels, operand, parts};

const HEAP: u64 = 16 << 20;
const FIRST_CHILD: u64 = (1 << 30) + 3;
const CLOSE_ON_EXECUTE: u64 = 1 << 19;
/// The last is the result of the latest `mmap`.
const BASES: [u64; 8] = [0, HEAP, 64 << 30, SPAN, OBJECTS.start, FIRST_CHILD, CLOSE_ON_EXECUTE, 0];

// The first part says what runs.
const RUNTIME: u8 = 0;
const PROGRAM: u8 = 1;
const SERVICE: u8 = 2;
/// Another part that starts so is the host's next answer. The rest are calls: a number in two bytes,
/// six operands, and what every page starts with.
const ANSWER: u8 = 0xff;
const PORT: u16 = 80;

/// The zygote image and the function of each.
static TREES: LazyLock<[[Vec<u8>; 2]; 3]> = LazyLock::new(|| {
    let program = &kernels::program(None)[..];
    let image = |command| {
        let mut tree = Builder::default();
        let scratch = [FUNCTION_FOLDER, DATA_FOLDER, "t"].map(|path| (path, Kind::Scratch));
        let made = [("m", Kind::Mappings), ("h", Kind::Hosts), ("d/stdin", Kind::Standard)];
        let devices = [("n", Kind::Null), ("z", Kind::Zero), ("r", Kind::Random)];
        for (path, kind) in [scratch, made, devices].concat() {
            tree.add(path.as_bytes(), Entry::Empty(kind));
        }
        tree.add(b"proc/self/exe", Entry::Link(b"/p"));
        tree.with_files(&[("p", program)], &[command])
    };
    let function = |files| Builder::default().with_files(files, &[EXECUTABLE]);
    let settings = Settings { volume_key: [0; 32], port: PORT };
    [
        [image("/p"), function(&[(EXECUTABLE, &b"code"[..])])],
        [image(EXECUTABLE_PATH), function(&[(EXECUTABLE, program)])],
        [
            image(EXECUTABLE_PATH),
            function(&[(EXECUTABLE, program), (SETTINGS_FILE, settings.as_bytes())]),
        ],
    ]
});

/// It is accepted if no call fails.
pub fn run(input: &[u8]) -> bool {
    let mut parts = parts(input);
    let Some(&[kind @ RUNTIME..=SERVICE]) = parts.next() else { return false };
    let [image, function] = &TREES[usize::from(kind)];
    let (answers, calls): (Vec<_>, Vec<_>) = parts.partition(|it| it.starts_with(&[ANSWER]));
    let trustlet = Trustlet::new(function, answers.iter().map(|it| it[1..].into()).collect());
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        let (mut system, mut context) = System::start(Box::new(trustlet), image, 0);
        let mut bases = BASES;
        calls.iter().filter(|it| make(it, &mut system, &mut context, &mut bases).is_none()).count()
    }));
    match outcome {
        Err(cause) if !cause.is::<Ended>() => panic::resume_unwind(cause),
        _ => outcome.is_ok_and(|failures| failures == 0),
    }
}

fn make(call: &[u8], system: &mut System, context: &mut Context, bases: &mut [u64]) -> Option<()> {
    let (&[low, high, ref operands @ ..], data) = call.split_first_chunk::<26>()?;
    system.machine().bytes_mut(OBJECTS.start, data.len()).copy_from_slice(data);
    let (it, number) = (&mut context.registers, u16::from_le_bytes([low, high]) % 512);
    [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9] =
        std::array::from_fn(|index| operand(bases, operands.as_chunks().0[index]));
    it.rax = number.into();
    system.serve(context);
    let result = syscalls::Errno::from_ret(context.registers.rax as usize).ok()?;
    if i32::from(number) == syscalls::Sysno::mmap.id() {
        *bases.last_mut()? = result as u64;
    }
    Some(())
}
