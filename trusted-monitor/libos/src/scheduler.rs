//! The loop that decides which thread of which process runs.
//!
//! Threads change only at system calls. A call that cannot finish has no effect and answers
//! [`BLOCKED`]; its thread is parked, and the call is made again at the thread's next turn. Each
//! thread of a process has a turn, and then the next process's have theirs. Once every thread has
//! had a turn in vain, the vCPU is given up until the earliest deadline.

use alloc::boxed::Box;

use hushfire_protocol::trustlet::Call;

use crate::family::{Fate, Process};
use crate::threads::Turn;
use crate::{BLOCKED, BLOCKED_RESTARTABLE, Context, Errno, Result, System};

/// The length of the `syscall` instruction.
const SYSCALL_LEN: u64 = 2;
/// How long a thread that never blocks keeps the vCPU, if it makes system calls.
const TIME_SLICE: u64 = 5_000_000;

#[derive(Default)]
pub struct Schedule {
    slice_end: u64,
    /// How many turns the present process has left.
    turns: usize,
}

impl System {
    /// Takes the registers of a thread at a system call, and leaves those of the thread to run.
    pub fn serve(&mut self, context: &mut Context) {
        let (mut turn, mut turns_in_vain) = (Turn::InCall, 0);
        loop {
            self.clock.advance(self.memory.machine.ticks());
            let now = self.clock.monotonic();
            if self.ring_alarm()
                | self.network.tend(&mut *self.memory.machine, now)
                | self.tend_service()
            {
                turns_in_vain = 0;
            }
            if turn == Turn::InCall && !self.attempt(context) {
                turns_in_vain += 1;
                if turns_in_vain >= self.thread_count() {
                    self.idle();
                    turns_in_vain = 0;
                }
                turn = self.rotate(context, Turn::InCall);
                continue;
            }
            turns_in_vain = 0;
            if self.fate.is_none() {
                if turn == Turn::InCall && now >= self.schedule.slice_end && self.thread_count() > 1
                {
                    turn = self.rotate(context, Turn::Ready);
                    continue;
                }
                self.deliver_signal(context);
            }
            turn = match self.fate.take() {
                None => return self.bring_in(),
                Some(Fate::Exited(status)) if self.identity.is_first() => {
                    *context = self.run_again(status);
                    Turn::Ready
                }
                Some(fate) => self.end_child(fate, context),
            };
        }
    }

    /// Makes the thread's call, and says whether that is over.
    fn attempt(&mut self, context: &mut Context) -> bool {
        let result = self.dispatch(context);
        let registers = &mut context.registers;
        let negated = |errno: Errno| -i64::from(errno.into_raw()) as u64;
        match result {
            Err(BLOCKED_RESTARTABLE) if self.threads.current.storing.is_some() => return false,
            Err(blocked @ (BLOCKED | BLOCKED_RESTARTABLE)) => match self.next_handler() {
                None => return self.fate.is_some(),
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

    pub(crate) fn start_slice(&mut self) {
        // Clients wait for a service's first process, and not for its children.
        let share = if self.service.is_some() && self.identity.is_first() { 4 } else { 1 };
        self.schedule.slice_end = self.clock.monotonic().saturating_add(share * TIME_SLICE);
    }

    pub(crate) fn end_slice(&mut self) {
        self.schedule.slice_end = 0;
    }

    /// Takes out the process that has waited longest, and begins its turns.
    pub(crate) fn next_process(&mut self) -> Option<Box<Process>> {
        let others = &mut self.family.others;
        let next = others.remove(others.iter().position(|it| it.can_run())?)?;
        self.schedule.turns = next.threads.count();
        Some(next)
    }

    /// Parks the present thread, to go on with `turn`, and gives the next one's.
    fn rotate(&mut self, context: &mut Context, turn: Turn) -> Turn {
        let mut turn = self.threads.rotate(context, turn);
        self.schedule.turns = self.schedule.turns.min(self.threads.count()).saturating_sub(1);
        if self.schedule.turns == 0
            && let Some(mut other) = self.next_process()
        {
            turn = self.change_places(&mut other, context, turn);
            self.family.others.push_back(other);
        }
        self.start_slice();
        turn
    }

    fn thread_count(&self) -> usize {
        let others = self.family.others.iter().filter(|it| it.can_run());
        self.threads.count() + others.map(|it| it.threads.count()).sum::<usize>()
    }

    fn idle(&mut self) {
        let now = self.clock.monotonic();
        let deadlines = self.processes().flat_map(|(_, threads, signals)| {
            threads.all().filter_map(|it| it.deadline).chain(signals.alarm.map(|alarm| alarm.due))
        });
        let deadline = deadlines.min();
        let nanos = deadline.map_or(u64::MAX, |it| it.saturating_sub(now));
        if nanos == 0 || self.rest_service(nanos) {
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
}
