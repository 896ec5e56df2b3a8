//! What the guest runs: `function.c` on a zygote image with one large file, and its right answers.

use std::path::Path;
use std::process::Command;
use std::{array, fs, iter};

use fastrand::Rng;
use hushfire_client::{Function, rng};
use hushfire_protocol::Digest;
use hushfire_protocol::tree::{Builder, EXECUTABLE, EXECUTABLE_PATH, Entry, FUNCTION_FOLDER, Kind};
use hushfire_protocol::zygote::{BLOCK_SIZE, Header, Index};
use sha2::{Digest as _, Sha256};
use zerocopy::IntoBytes;

use crate::secrets::Secrets;

pub const NAME: &str = "f";
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hostile/function.c");
const PLACEHOLDER: &Secret = b"each episode plants its own here";
const ECHOED: usize = 4096;
const ROW: usize = 16384;
const ROWS: usize = 48;

type Secret = [u8; 32];

/// What all episodes share.
pub struct Workload {
    program: Vec<u8>,
    table: Vec<u8>,
    /// The zygote's image, which starts with its index.
    pub image: Vec<u8>,
    pub index: Vec<u8>,
    pub zygote: Digest,
}

impl Workload {
    pub fn build() -> Self {
        let (mut table, mut tree) = (vec![0; ROWS * ROW], Builder::default());
        Rng::with_seed(0).fill(&mut table);
        for folder in [FUNCTION_FOLDER, "/tmp"] {
            tree.add(folder.as_bytes(), Entry::Empty(Kind::Scratch));
        }
        let mut contents = tree.with_files(&[("/table", &table)], &[EXECUTABLE_PATH]);
        contents.resize(contents.len().next_multiple_of(BLOCK_SIZE), 0);

        let header = Header::new(contents.len() / BLOCK_SIZE).unwrap();
        let mut index = header.as_bytes().to_vec();
        index.extend(contents.chunks(BLOCK_SIZE).flat_map(Sha256::digest));
        let mut image = index.clone();
        image.resize(header.block_offset(0) as usize, 0);
        image.extend(contents);
        let zygote = Index::parse(&index).unwrap().digest();
        Self { program: compile(), table, image, index, zygote }
    }

    /// The function, with a secret in its code.
    pub fn function(&self, code: &Secret) -> Function {
        let mut program = self.program.clone();
        let at = memchr::memmem::find(&program, PLACEHOLDER).unwrap();
        program[at..][..code.len()].copy_from_slice(code);
        Function::new(NAME, EXECUTABLE, &program, &mut rng()).unwrap()
    }
}

/// It is kept under its source's hash, since the lab would take seconds to compile it.
fn compile() -> Vec<u8> {
    let name = hex::encode(Sha256::digest(fs::read(SOURCE).unwrap()));
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if !kept.exists() {
        let partial = tempfile::NamedTempFile::new_in(kept.parent().unwrap()).unwrap();
        let flags = "-O1 -static -nostdlib -fno-stack-protector -fno-strict-aliasing -s -o";
        let compiled =
            Command::new("cc").args(flags.split(' ')).arg(partial.path()).arg(SOURCE).status();
        assert!(compiled.unwrap().success());
        partial.persist(&kept).unwrap();
    }
    fs::read(kept).unwrap()
}

/// One episode's secrets, and the calls that carry them.
pub struct Questions<'a> {
    workload: &'a Workload,
    pub code: Secret,
    input: Secret,
}

/// A call's input, and all that the function has to answer.
pub struct Question {
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    pub log: Secret,
    /// A hash of the inputs of all calls that have shared this one's state, in their order.
    pub history: u64,
}

impl<'a> Questions<'a> {
    pub fn new(workload: &'a Workload, dice: &mut Rng, secrets: &mut Secrets) -> Self {
        let [code, input] = [(); 2].map(|()| array::from_fn(|_| dice.u8(..)));
        let questions = Self { workload, code, input };
        for (name, secret) in [
            ("the function's code", code),
            ("a call's input", input),
            ("a call's output", questions.mixed(|a, b| a ^ b)),
            ("a function's state", questions.mixed(u8::wrapping_add)),
            ("a call's log", questions.mixed(u8::wrapping_sub)),
        ] {
            secrets.plant(name, &secret.repeat(2));
        }
        questions
    }

    /// A call that follows those in `history`, which is zero for none.
    pub fn ask(&self, history: u64, may_sleep: bool, dice: &mut Rng) -> Question {
        let row = dice.usize(..ROWS);
        let sleep_nanos = if may_sleep && dice.u8(..4) == 0 { 30_000 } else { 0 };
        // A few take more than one chunk of the mailbox.
        let copies = if dice.u32(..400) == 0 { 35_000 } else { 1 << dice.u32(..11) };
        let input = [[row as u32, sleep_nanos].as_bytes(), &self.input.repeat(copies)].concat();

        let read = [&input[..], &self.workload.table[row * ROW..][..ROW]];
        let words =
            read.into_iter().flat_map(|it| it.as_chunks().0).map(|it| u64::from_le_bytes(*it));
        let history =
            words.fold(history, |sum, it| sum.wrapping_mul(0x100_0000_01b3).wrapping_add(it));
        let echo = iter::repeat_n(self.mixed(|a, b| a ^ b), copies).flatten().take(ECHOED);
        let output = history.to_le_bytes().into_iter().chain(echo).collect();
        Question { input, output, log: self.mixed(u8::wrapping_sub), history }
    }

    fn mixed(&self, mix: fn(u8, u8) -> u8) -> Secret {
        array::from_fn(|at| mix(self.input[at], self.code[at]))
    }
}
