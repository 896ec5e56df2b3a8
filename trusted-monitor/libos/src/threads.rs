//! A process's threads, which take turns on the one vCPU.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use core::ops::Range;
use core::{iter, mem};

use crate::Context;

/// glibc keeps a thread's identifier in memory, so it cannot follow the pid from fork to fork.
pub const FIRST_THREAD: u32 = 1;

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

/// What a thread waits for in a service's volume. No signal interrupts that.
#[derive(Clone, Copy)]
pub enum Storing {
    Room,
    /// The save with this number, after which its call has this result.
    Save {
        number: u64,
        result: u64,
    },
}

#[derive(Default)]
pub struct Thread {
    pub id: u32,
    /// A futex to zero and wake when the thread exits.
    pub exit_futex: u64,
    pub exited: bool,
    pub blocked_signals: u64,
    /// In `sigsuspend` and its like, the mask that the next handler is to restore.
    pub blocked_before_suspend: Option<u64>,
    pub pending_signals: u64,
    /// Where handlers with `SA_ONSTACK` run. Empty if there is no such stack.
    pub signal_stack: Range<u64>,
    /// When the call that it is blocked in times out, on the monotonic clock.
    pub deadline: Option<u64>,
    pub futex: Futex,
    pub storing: Option<Storing>,
}

impl Thread {
    pub fn stop_waiting(&mut self) {
        (self.deadline, self.futex, self.storing) = (None, Futex::None, None);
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
    /// The identifier of the one that the process began with.
    pub main: u32,
    queue: VecDeque<Box<Parked>>,
}

impl Threads {
    pub fn new(main: u32, blocked_signals: u64) -> Self {
        let current = Thread { id: main, blocked_signals, ..Thread::default() };
        Self { current, main, queue: VecDeque::new() }
    }

    pub fn count(&self) -> usize {
        1 + self.queue.len()
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Thread> {
        iter::once(&mut self.current).chain(self.queue.iter_mut().map(|parked| &mut parked.thread))
    }

    pub fn spawn(&mut self, id: u32, context: Context, exit_futex: u64) {
        let blocked_signals = self.current.blocked_signals;
        let thread = Thread { id, exit_futex, blocked_signals, ..Thread::default() };
        self.queue.push_back(Box::new(Parked { thread, context, turn: Turn::Ready }));
    }

    /// Parks the current thread, to go on with `turn`, and swaps in the one that has waited longest.
    pub fn rotate(&mut self, context: &mut Context, turn: Turn) -> Turn {
        let Some(mut parked) = self.queue.pop_front() else { return turn };
        mem::swap(&mut parked.thread, &mut self.current);
        mem::swap(&mut parked.context, context);
        let turn = mem::replace(&mut parked.turn, turn);
        if !parked.thread.exited {
            self.queue.push_back(parked);
        }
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
