//! Threads, which take turns on the one vCPU.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use core::ops::Range;
use core::{iter, mem};

use crate::Context;

/// glibc keeps a thread's identifier in memory, so it cannot follow the pid from fork to fork.
pub const MAIN_THREAD: u32 = 1;
/// How long a thread that never blocks keeps the vCPU, if it makes system calls.
const TIME_SLICE: u64 = 5_000_000;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Futex {
    #[default]
    None,
    Waiting {
        address: u64,
        bits: u32,
    },
    Woken,
}

#[derive(Default)]
pub struct Thread {
    pub id: u32,
    /// A futex to zero and wake when the thread exits.
    pub exit_futex: u64,
    pub exited: bool,
    pub blocked_signals: u64,
    pub pending_signals: u64,
    /// Where handlers with `SA_ONSTACK` run. Empty if there is no such stack.
    pub signal_stack: Range<u64>,
    /// When the call that it is blocked in times out, on the monotonic clock.
    pub deadline: Option<u64>,
    pub futex: Futex,
}

impl Thread {
    pub fn stop_waiting(&mut self) {
        (self.deadline, self.futex) = (None, Futex::None);
    }
}

/// What a thread does at its next turn.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    /// It tries its system call again.
    InCall,
    /// It runs.
    Ready,
}

struct Parked {
    thread: Thread,
    context: Context,
    turn: Turn,
}

pub struct Threads {
    pub current: Thread,
    queue: VecDeque<Box<Parked>>,
    last_id: u32,
    slice_end: u64,
}

impl Threads {
    pub fn new() -> Self {
        let current = Thread { id: MAIN_THREAD, ..Thread::default() };
        Self { current, queue: VecDeque::new(), last_id: MAIN_THREAD, slice_end: 0 }
    }

    pub fn count(&self) -> usize {
        1 + self.queue.len()
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Thread> {
        iter::once(&mut self.current).chain(self.queue.iter_mut().map(|parked| &mut parked.thread))
    }

    /// Adds a thread, and returns its identifier.
    pub fn spawn(&mut self, context: Context, exit_futex: u64) -> u32 {
        self.last_id += 1;
        let (id, blocked_signals) = (self.last_id, self.current.blocked_signals);
        let thread = Thread { id, exit_futex, blocked_signals, ..Thread::default() };
        self.queue.push_back(Box::new(Parked { thread, context, turn: Turn::Ready }));
        id
    }

    pub fn end_slice(&mut self) {
        self.slice_end = 0;
    }

    pub fn should_rotate(&self, now: u64) -> bool {
        !self.queue.is_empty() && now >= self.slice_end
    }

    /// Parks the current thread, to go on with `turn`, and swaps in the one that has waited longest.
    pub fn rotate(&mut self, context: &mut Context, turn: Turn, now: u64) -> Turn {
        let Some(mut parked) = self.queue.pop_front() else { return turn };
        mem::swap(&mut parked.thread, &mut self.current);
        mem::swap(&mut parked.context, context);
        let turn = mem::replace(&mut parked.turn, turn);
        if !parked.thread.exited {
            self.queue.push_back(parked);
        }
        self.slice_end = now.saturating_add(TIME_SLICE);
        turn
    }

    /// Wakes at most `limit` threads that wait at `address` for any of `bits`, and counts them.
    pub fn wake(&mut self, address: u64, bits: u32, limit: u32) -> u64 {
        let waits = |futex| matches!(futex, Futex::Waiting { address: at, bits: any } if at == address && any & bits != 0);
        let mut woken = 0;
        for thread in self.all().filter(|thread| waits(thread.futex)).take(limit as usize) {
            thread.futex = Futex::Woken;
            woken += 1;
        }
        woken
    }
}
