//! The one process in a trustlet, and the loop that decides which of its threads runs.
//!
//! Threads change only at system calls. A call that cannot finish has no effect and answers
//! [`BLOCKED`]; its thread is parked, and the call is made again at the thread's next turn. Once
//! every thread has had a turn in vain, the vCPU is given up until the earliest deadline.

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;

use hushfire_protocol::tree::{EXECUTABLE_PATH, Tree};
use hushfire_protocol::trustlet::Call;
use rand_chacha::ChaCha20Rng;
use rand_core::SeedableRng;

use crate::clock::Clock;
use crate::descriptors::Descriptors;
use crate::executable::Executable;
use crate::fs::{FileSystem, Mirrors};
use crate::loader::first_string;
use crate::memory::Memory;
use crate::network::Network;
use crate::signals::Signals;
use crate::step::Log;
use crate::threads::{Threads, Turn};
use crate::{BLOCKED, BLOCKED_RESTARTABLE, Context, Errno, Machine, Result};

/// The length of the `syscall` instruction.
const SYSCALL_LEN: u64 = 2;

/// Everything that Linux would keep about a process.
pub struct Process {
    pub(crate) memory: Memory,
    pub(crate) files: FileSystem,
    pub(crate) mirrors: Mirrors,
    pub(crate) descriptors: Descriptors,
    pub(crate) network: Network,
    pub(crate) threads: Threads,
    pub(crate) signals: Signals,
    pub(crate) clock: Clock,
    pub(crate) random: ChaCha20Rng,
    pub(crate) log: Log,
    pub(crate) pid: u64,
    /// How much of the step's input the runtime has read.
    pub(crate) input_read: usize,
    pub(crate) executable: Option<Executable>,
    /// What an executable has written of its result.
    pub(crate) output: Vec<u8>,
    pub(crate) vdso: u64,
}

impl Process {
    /// Loads the program of the image with these `contents`, and returns its first registers.
    /// The program is told that its vDSO is at the address `vdso`.
    pub fn start(machine: Box<dyn Machine>, contents: &'static [u8], vdso: u64) -> (Self, Context) {
        let mut process = Self::new(machine, contents);
        process.vdso = vdso;
        let context = process.start_program().unwrap_or_else(|errno| process.cannot_start(errno));
        (process, context)
    }

    fn start_program(&mut self) -> Result<Context> {
        let path = first_string(self.files.tree.arguments())?;
        if path == EXECUTABLE_PATH.as_bytes() {
            return self.start_executable();
        }
        let loaded = self.load_program(self.image_file(path)?)?;
        self.first_context(&loaded)
    }

    pub(crate) fn cannot_start(&self, errno: Errno) -> ! {
        self.exit(&format!("the program cannot be loaded: {errno}"))
    }

    pub(crate) fn new(machine: Box<dyn Machine>, contents: &'static [u8]) -> Self {
        let Some(files) = Tree::open(contents).and_then(FileSystem::new) else {
            machine.exit("the zygote image holds no file tree");
        };
        let mut process = Self {
            random: ChaCha20Rng::from_seed(machine.step().seed),
            memory: Memory::new(machine),
            files,
            mirrors: Mirrors::default(),
            descriptors: Descriptors::standard(),
            network: Network::default(),
            threads: Threads::new(),
            signals: Signals::new(),
            clock: Clock::default(),
            log: Log::default(),
            pid: 0,
            input_read: 0,
            executable: None,
            output: Vec::new(),
            vdso: 0,
        };
        process.begin_step();
        process
    }

    /// Takes the registers of a thread at a system call, and leaves those of the thread to run.
    pub fn serve(&mut self, context: &mut Context) {
        let (mut turn, mut turns_in_vain) = (Turn::InCall, 0);
        loop {
            self.clock.advance(self.memory.machine.ticks());
            let now = self.clock.monotonic();
            if self.ring_alarm() | self.network.tend(&mut *self.memory.machine, now) {
                turns_in_vain = 0;
            }
            if turn == Turn::Ready {
                return self.deliver_signal(context);
            }
            if !self.attempt(context) {
                turns_in_vain += 1;
                if turns_in_vain >= self.threads.count() {
                    self.idle();
                    turns_in_vain = 0;
                }
                turn = self.threads.rotate(context, Turn::InCall, now);
            } else if let Some(first) = self.restart_if_exited() {
                return *context = first;
            } else if self.threads.should_rotate(now) {
                turns_in_vain = 0;
                turn = self.threads.rotate(context, Turn::Ready, now);
            } else {
                return self.deliver_signal(context);
            }
        }
    }

    /// Makes the thread's call, and says whether that is over.
    fn attempt(&mut self, context: &mut Context) -> bool {
        let result = self.dispatch(context);
        let registers = &mut context.registers;
        let negated = |errno: Errno| -i64::from(errno.into_raw()) as u64;
        match result {
            Err(blocked @ (BLOCKED | BLOCKED_RESTARTABLE)) => match self.next_handler() {
                None => return false,
                Some(handler) if handler.restarts() && blocked == BLOCKED_RESTARTABLE => {
                    registers.rip -= SYSCALL_LEN;
                }
                Some(_) => registers.rax = negated(Errno::EINTR),
            },
            _ => registers.rax = result.unwrap_or_else(negated),
        }
        self.threads.current.stop_waiting();
        self.network.tend(&mut *self.memory.machine, self.clock.monotonic());
        true
    }

    /// Blocks until `timeout` has passed since the call's first attempt, or for ever.
    pub(crate) fn wait(&mut self, timeout: Option<u64>) -> Result<()> {
        let now = self.clock.monotonic();
        let deadline = now.saturating_add(timeout.ok_or(BLOCKED)?);
        let deadline = *self.threads.current.deadline.get_or_insert(deadline);
        if now >= deadline { Ok(()) } else { Err(BLOCKED) }
    }

    fn idle(&mut self) {
        let deadlines = self.threads.all().filter_map(|thread| thread.deadline);
        let deadline = deadlines.chain(self.signals.alarm.map(|alarm| alarm.due)).min();
        let nanos = deadline.map_or(u64::MAX, |it| it.saturating_sub(self.clock.monotonic()));
        if nanos == 0 {
            return;
        }
        if !self.network.wait(&mut *self.memory.machine, nanos) {
            if deadline.is_none() {
                self.exit("deadlock: every thread is waiting for something that cannot happen");
            }
            self.memory.machine.call(Call::Wait, [nanos, 0, 0, 0]);
        }
        self.clock.advance_idly(self.memory.machine.ticks());
    }

    pub(crate) fn exit(&self, message: &str) -> ! {
        self.memory.machine.exit(message)
    }
}
