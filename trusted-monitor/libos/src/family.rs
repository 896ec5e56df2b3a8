//! The processes of a trustlet, and how each begins and ends.
//!
//! The parts of the one that is being served lie in the [`System`], and are swapped with those of a
//! [`Process`] here. All of them run on one library OS, so files, pipes and sockets are simply shared.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::{iter, mem};

use hushfire_protocol::trustlet::{Call, LIBOS, SPAN};
use linux_raw_sys::general::SIGCHLD;

use crate::descriptors::Descriptors;
use crate::fs::{Bearings, MirrorMap};
use crate::memory::{COMMON, Layout, PRIVATE};
use crate::signals::Signals;
use crate::threads::{FIRST_THREAD, Threads, Turn};
use crate::{Context, Errno, Result, System};

/// Those that have ended and were not waited for count too.
pub const MAX_PROCESSES: usize = 100;
/// Nothing is ever mapped here, so a copy of it is empty.
const EMPTY_SPAN: u64 = LIBOS - SPAN;
/// The parent of a process whose own has ended.
const NOBODY: u32 = 1;
/// Above any that the monitor gives: libraries notice a fork by a change of pid.
const FIRST_CHILD: u32 = (1 << 30) + 2;

const _: () = assert!(COMMON.end + (MAX_PROCESSES as u64 + 1) * SPAN <= EMPTY_SPAN);

#[derive(Clone, Copy, Default)]
pub struct Identity {
    pub pid: u32,
    /// Zero for the first process.
    pub parent: u32,
    pub group: u32,
    pub session: u32,
}

impl Identity {
    pub fn first(pid: u32) -> Self {
        Self { pid, parent: 0, group: pid, session: pid }
    }

    pub fn is_first(&self) -> bool {
        self.parent == 0
    }

    /// Whether `other` is among those that this process means by `target`, in `kill` or `wait4`.
    pub fn names(&self, target: i32, other: &Self) -> bool {
        match target {
            -1 => true,
            0 => other.group == self.group,
            1.. => other.pid == target.unsigned_abs(),
            _ => other.group == target.unsigned_abs(),
        }
    }
}

/// How a process has ended.
#[derive(Clone, Copy)]
pub enum Fate {
    Exited(u8),
    Killed(u32),
}

/// A process that is not being served.
pub struct Process {
    pub identity: Identity,
    layout: Layout,
    mirrors: MirrorMap,
    bearings: Bearings,
    descriptors: Descriptors,
    pub threads: Threads,
    signals: Signals,
    context: Context,
    turn: Turn,
    /// The child of its `vfork`, which has its memory. It does not run meanwhile.
    borrower: Option<u32>,
}

impl Process {
    pub fn can_run(&self) -> bool {
        self.borrower.is_none()
    }
}

#[derive(Default)]
pub struct Family {
    pub others: VecDeque<Box<Process>>,
    /// Those that have yet to be waited for.
    pub ended: Vec<(Identity, Fate)>,
    /// The first one's pid.
    pub first: u32,
    children: u32,
    threads: u32,
}

impl Family {
    pub fn new_thread(&mut self) -> u32 {
        self.threads = self.threads % (1 << 29) + 1;
        FIRST_THREAD + self.threads
    }
}

impl System {
    /// Each process that has not ended, from the one that is being served on.
    pub(crate) fn processes(
        &mut self,
    ) -> impl Iterator<Item = (&mut Identity, &mut Threads, &mut Signals)> {
        let others = self.family.others.iter_mut().map(|it| &mut **it);
        let others = others.map(|it| (&mut it.identity, &mut it.threads, &mut it.signals));
        iter::once((&mut self.identity, &mut self.threads, &mut self.signals)).chain(others)
    }

    pub(crate) fn layouts(&self) -> impl Iterator<Item = &Layout> {
        let others = self.family.others.iter().filter(|it| it.can_run());
        iter::once(&self.memory.layout).chain(others.map(|it| &it.layout))
    }

    /// Starts a child on a copy of the memory, and gives its pid. It finds its thread's identifier
    /// at `id_address`, unless that is null.
    pub(crate) fn fork(&mut self, first: Context, thread: u32, id_address: u64) -> Result<u32> {
        let mut child = self.new_child(first, thread)?;
        child.layout = self.memory.layout.clone();
        child.layout.span = self.free_span();
        if !self.memory.machine.call(Call::Copy, [self.memory.layout.span, child.layout.span, 0, 0])
        {
            return Err(Errno::EAGAIN);
        }
        mem::swap(&mut self.memory.layout, &mut child.layout);
        self.memory.wipe_after_fork();
        self.memory.write_optional(id_address, &thread).ok();
        mem::swap(&mut self.memory.layout, &mut child.layout);

        let pid = child.identity.pid;
        self.family.others.push_back(child);
        self.start_slice();
        Ok(pid)
    }

    /// `vfork`: goes on as a child, which has the very same memory until it ends or executes.
    pub(crate) fn start_borrower(
        &mut self,
        context: &mut Context,
        first: Context,
        thread: u32,
    ) -> Result<()> {
        let mut other = self.new_child(first, thread)?;
        other.layout = mem::take(&mut self.memory.layout);
        context.registers.rax = other.identity.pid.into();
        self.change_places(&mut other, context, Turn::Ready);
        other.borrower = Some(self.identity.pid);
        self.family.others.push_back(other);
        Ok(())
    }

    fn new_child(&mut self, context: Context, thread: u32) -> Result<Box<Process>> {
        let Family { others, ended, children, .. } = &mut self.family;
        if 1 + others.len() + ended.len() >= MAX_PROCESSES {
            return Err(Errno::EAGAIN);
        }
        *children = *children % (1 << 29) + 1;
        let (pid, parent) = (FIRST_CHILD + *children, self.identity.pid);
        let mut threads = Threads::new(thread, self.threads.current.blocked_signals);
        threads.current.signal_stack = self.threads.current.signal_stack.clone();
        Ok(Box::new(Process {
            identity: Identity { pid, parent, ..self.identity },
            layout: Layout::default(),
            mirrors: MirrorMap::new(),
            bearings: self.files.bearings.clone(),
            descriptors: self.descriptors.clone(),
            threads,
            signals: Signals { pending: 0, alarm: None, ..self.signals.clone() },
            context,
            turn: Turn::Ready,
            borrower: None,
        }))
    }

    /// Serves `other` from now on, and leaves there the present process, to go on with `turn`.
    pub(crate) fn change_places(
        &mut self,
        other: &mut Process,
        context: &mut Context,
        turn: Turn,
    ) -> Turn {
        mem::swap(&mut self.identity, &mut other.identity);
        mem::swap(&mut self.memory.layout, &mut other.layout);
        mem::swap(&mut self.mirrors.private, &mut other.mirrors);
        mem::swap(&mut self.files.bearings, &mut other.bearings);
        mem::swap(&mut self.descriptors, &mut other.descriptors);
        mem::swap(&mut self.threads, &mut other.threads);
        mem::swap(&mut self.signals, &mut other.signals);
        mem::swap(context, &mut other.context);
        mem::replace(&mut other.turn, turn)
    }

    /// Moves the process's memory to where it can run. Its calls are served wherever that is.
    pub(crate) fn bring_in(&mut self) {
        let span = mem::take(&mut self.memory.layout.span);
        if span != 0 {
            if !self.memory.machine.call(Call::Swap, [0, span, 0, 0]) {
                self.exit("the processes have too many mappings between them");
            }
            let mut others = self.family.others.iter_mut().filter(|it| it.can_run());
            others.find(|it| it.layout.span == 0).into_iter().for_each(|it| it.layout.span = span);
        }
    }

    /// A span that is empty, for a process that is not running yet.
    pub(crate) fn free_span(&self) -> u64 {
        let mut spans = (COMMON.end..EMPTY_SPAN).step_by(SPAN as usize);
        let free = spans.find(|&span| self.layouts().all(|layout| layout.span != span));
        free.expect("there are more spans than processes")
    }

    /// Gives the process `new` memory. The old goes back to its lender, or is freed.
    pub(crate) fn replace_memory(&mut self, new: Layout) {
        // If a mapping cannot be saved, its process has made it unreadable.
        self.mirrors.remove(&mut self.memory, &PRIVATE).ok();
        let old = mem::replace(&mut self.memory.layout, new);
        let pid = Some(self.identity.pid);
        match self.family.others.iter_mut().find(|it| it.borrower == pid) {
            Some(lender) => (lender.layout, lender.borrower) = (old, None),
            None => self.free_memory(&old),
        }
    }

    pub(crate) fn free_memory(&mut self, layout: &Layout) {
        if !self.memory.machine.call(Call::Copy, [EMPTY_SPAN, layout.span, 0, 0]) {
            self.exit("the processes have too many mappings between them");
        }
        for range in &layout.shares {
            self.free_unshared(range).ok();
        }
    }

    /// Ends the child that is being served, and goes on with another process.
    pub(crate) fn end_child(&mut self, fate: Fate, context: &mut Context) -> Turn {
        let dead = self.identity;
        self.replace_memory(Layout::empty(EMPTY_SPAN));
        self.locks.release(dead.pid, None);
        self.family.ended.retain(|(it, _)| it.parent != dead.pid);
        for other in &mut self.family.others {
            if other.identity.parent == dead.pid {
                other.identity.parent = NOBODY;
            } else if other.identity.pid == dead.parent {
                other.signals.post(&mut other.threads, SIGCHLD);
                if !other.signals.disowns_children() {
                    self.family.ended.push((dead, fate));
                }
            }
        }
        let mut next = self.next_process().expect("the first outlives the others");
        self.change_places(&mut next, context, Turn::Ready)
    }

    /// Ends every process but the first, which is being served.
    pub(crate) fn end_children(&mut self) {
        self.family.ended.clear();
        while let Some(child) = self.family.others.pop_front() {
            self.locks.release(child.identity.pid, None);
            if child.can_run() {
                self.free_memory(&child.layout);
            }
        }
    }
}
