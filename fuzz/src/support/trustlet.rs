//! A stand-in for the trustlet around the library OS. It keeps the mappings as the monitor would,
//! but every page shows the same bytes, so any pointer leads to the fuzzer's.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::panic;

use hushfire_libos::{Machine, PROGRAM_SPACE};
use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::trustlet::*;
use rangemap::RangeMap;

const ENDPOINT: &[u8] = b"192.0.2.1:80";
/// The most bytes in one access. More count as the end of the function's memory.
const MAX_ACCESS: usize = 64 << 10;
/// How many times it is used before the function's time is over.
const MAX_USES: u32 = 2000;
const INPUT_SIZE: usize = 64;

/// What unwinds when the trustlet has ended. It is no panic.
pub struct Ended;

pub struct Trustlet {
    function: &'static [u8],
    /// The host's: each is a number in one signed byte, and data.
    answers: VecDeque<Vec<u8>>,
    permissions: RangeMap<u64, u64>,
    /// A call's input is the start of it.
    memory: Vec<u8>,
    steps: u64,
    waited: u64,
    uses: Cell<u32>,
}

impl Trustlet {
    pub fn new(function: &'static [u8], answers: VecDeque<Vec<u8>>) -> Self {
        let (permissions, steps, waited, uses) = Default::default();
        let memory = vec![0; PAGE_SIZE + MAX_ACCESS];
        Self { function, answers, permissions, memory, steps, waited, uses }
    }

    fn count_use(&self) {
        if self.uses.replace(self.uses.get() + 1) > MAX_USES {
            self.exit("its time is over");
        }
    }

    /// The monitor would end a trustlet for a wrong access, where Linux answers `EFAULT`.
    fn locate(&self, address: u64, len: usize, needed: u64) -> Range<usize> {
        self.count_use();
        let range = address..address + len as u64;
        if !OBJECTS.contains(&address) {
            assert!(self.is_mapped(&range), "{range:x?} is not mapped");
            assert!(self.permissions.overlapping(&range).all(|(_, it)| it & needed != 0));
        }
        if len > MAX_ACCESS {
            self.exit("its memory is used up");
        }
        let start = address as usize % PAGE_SIZE;
        start..start + len
    }

    fn is_mapped(&self, range: &Range<u64>) -> bool {
        self.permissions.gaps(range).next().is_none()
    }

    /// The mappings of the span at `from`, as they would be at `to`.
    fn span(&self, from: u64, to: u64) -> Vec<(Range<u64>, u64)> {
        let moved = |it: u64| it.clamp(from, from + SPAN) - from + to;
        let found = self.permissions.overlapping(from..from + SPAN);
        found.map(|(it, &permissions)| (moved(it.start)..moved(it.end), permissions)).collect()
    }
}

fn pages(start: u64, len: u64) -> Range<u64> {
    let is_inside = PROGRAM_SPACE.start <= start && start + len <= PROGRAM_SPACE.end;
    assert!(
        is_inside && (1..=SPAN).contains(&len) && (start | len).is_multiple_of(PAGE_SIZE as u64)
    );
    start..start + len
}

impl Machine for Trustlet {
    fn call(&mut self, call: Call, [first, second, third, _]: [u64; 4]) -> bool {
        self.count_use();
        match call {
            Call::Map => self.permissions.insert(pages(first, second), third),
            Call::Unmap => self.permissions.remove(pages(first, second)),
            Call::Protect => {
                assert!(self.is_mapped(&pages(first, second)));
                self.permissions.insert(pages(first, second), third);
            }
            Call::Discard => drop(pages(first, second)),
            Call::Copy | Call::Swap => {
                let mut moved = self.span(first, second);
                if call == Call::Swap {
                    moved.extend(self.span(second, first));
                    self.permissions.remove(first..first + SPAN);
                }
                self.permissions.remove(second..second + SPAN);
                self.permissions.extend(moved);
            }
            Call::Wait => self.waited += first.min(1 << 36),
            Call::Finish => self.steps += 1,
            _ => {}
        }
        true
    }

    fn call_on(&mut self, call: Call, [first, _]: [u64; 2], bytes: &mut [u8]) -> Option<u64> {
        self.count_use();
        let answer = match call {
            Call::Endpoint => (first == 0).then(|| [&[0], ENDPOINT].concat())?,
            _ => self.answers.pop_front().unwrap_or_default(),
        };
        let (&number, data) = answer.split_first().unwrap_or((&0, &[]));
        let len = data.len().min(bytes.len());
        bytes[..len].copy_from_slice(&data[..len]);
        Some((number as i8 as u64) << 32 | len as u64)
    }

    fn exit(&self, _: &str) -> ! {
        panic::resume_unwind(Box::new(Ended))
    }

    fn ticks(&self) -> u64 {
        self.count_use();
        self.waited + u64::from(self.uses.get()) * 100_000
    }

    /// The calls are those of one session.
    fn step(&self) -> Step {
        let (kind, input_len) = match self.steps {
            0 => (StepKind::Start, 0),
            1 => (StepKind::Load, self.function.len() as u64),
            _ => (StepKind::RawCall, INPUT_SIZE as u64),
        };
        let pid = 2 + self.steps.min(2);
        Step { kind, pid, unix_nanos: 1 << 60, tsc_khz: 1_000_000, seed: [0; 32], input_len }
    }

    fn copy_input(&mut self, part: Range<usize>, address: u64) {
        assert!(part.end as u64 <= self.step().input_len);
        self.locate(address, part.len(), WRITE);
    }

    fn input(&self) -> Vec<u8> {
        self.memory[..INPUT_SIZE].into()
    }

    fn keep_input(&mut self) -> &'static [u8] {
        self.function
    }

    fn log(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= MAX_LOG_SIZE);
    }

    fn bytes(&self, address: u64, len: usize) -> &[u8] {
        &self.memory[self.locate(address, len, READ | WRITE | EXECUTE)]
    }

    fn bytes_mut(&mut self, address: u64, len: usize) -> &mut [u8] {
        let range = self.locate(address, len, WRITE);
        &mut self.memory[range]
    }
}
