//! Signals that the processes send each other and themselves. A handler runs as a system call returns.
//!
//! Faults never come here: the monitor ends the step.

use alloc::format;
use core::mem::offset_of;

use linux_raw_sys::general::*;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::abi::USER_ID;
use crate::context::VectorState;
use crate::family::Fate;
use crate::threads::Threads;
use crate::{Context, Registers, Result, System};

pub const LAST_SIGNAL: u32 = 64;
pub const UNBLOCKABLE: u64 = bit(SIGKILL) | bit(SIGSTOP);
/// Nothing could continue a stopped process, so the signals that stop one are ignored too.
const IGNORED_BY_DEFAULT: [u32; 8] =
    [SIGCHLD, SIGCONT, SIGURG, SIGWINCH, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU];
const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM";
const DEFAULT: u64 = 0;
const IGNORE: u64 = 1;
const RED_ZONE: u64 = 128;

pub const fn bit(signal: u32) -> u64 {
    1 << (signal - 1)
}

/// `struct sigaction`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Action {
    handler: u64,
    flags: u64,
    restorer: u64,
    mask: u64,
}

impl Action {
    pub fn restarts(&self) -> bool {
        self.has(SA_RESTART)
    }

    fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }
}

/// `siginfo_t`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Info {
    signal: u32,
    errno_code_and_padding: [u32; 3],
    pid: u32,
    user: u32,
    status: u64,
    rest: [u64; 12],
}

impl Info {
    /// How a child has ended.
    pub fn of_child(pid: u32, fate: Fate) -> Self {
        let (code, status) = match fate {
            Fate::Exited(status) => (CLD_EXITED, status.into()),
            Fate::Killed(signal) => (CLD_KILLED, signal.into()),
        };
        let (signal, errno_code_and_padding) = (SIGCHLD, [0, code, 0]);
        Self { signal, errno_code_and_padding, pid, user: USER_ID, status, rest: [0; 12] }
    }
}

/// What a handler finds on its stack: `struct rt_sigframe`, then the vector registers.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    return_address: u64,
    flags_link_and_stack: [u64; 5],
    registers: Registers,
    segments_and_fault: [u64; 5],
    vector_address: u64,
    reserved: [u64; 8],
    blocked: u64,
    info: Info,
    vector: VectorState,
}

/// The real-time interval timer, on the monotonic clock.
#[derive(Clone, Copy)]
pub struct Alarm {
    pub due: u64,
    pub interval: u64,
}

#[derive(Clone)]
pub struct Signals {
    pub actions: [Action; LAST_SIGNAL as usize],
    /// Sent to the process while its main thread blocked them, so any thread may take them.
    pub pending: u64,
    pub alarm: Option<Alarm>,
}

impl Signals {
    pub fn new() -> Self {
        Self { actions: FromZeros::new_zeroed(), pending: 0, alarm: None }
    }

    /// Sends a signal to the process with these `threads`. The main one takes it if it can.
    pub fn post(&mut self, threads: &mut Threads, signal: u32) {
        let main = threads.main;
        match threads.all().find(|it| it.id == main && it.blocked_signals & bit(signal) == 0) {
            Some(thread) => thread.pending_signals |= bit(signal),
            None => self.pending |= bit(signal),
        }
    }

    /// A new program has none of the old one's handlers, but ignores what that did.
    pub fn forget_handlers(&mut self) {
        let handled = self.actions.iter_mut().filter(|action| action.handler != IGNORE);
        handled.for_each(FromZeros::zero);
    }

    /// Whether the process has said that it will not wait for its children.
    pub fn disowns_children(&self) -> bool {
        let action = self.actions[SIGCHLD as usize - 1];
        action.handler == IGNORE || action.has(SA_NOCLDWAIT)
    }
}

impl System {
    /// Sends a signal to the process that is being served.
    pub(crate) fn raise(&mut self, signal: u32) {
        self.signals.post(&mut self.threads, signal);
    }

    /// Sends `SIGALRM` if it is due, and says whether it was.
    pub(crate) fn ring_alarm(&mut self) -> bool {
        let now = self.clock.monotonic();
        let Some(Alarm { interval, .. }) = self.signals.alarm.take_if(|it| it.due <= now) else {
            return false;
        };
        let next = Alarm { due: now.saturating_add(interval), interval };
        self.signals.alarm = (interval != 0).then_some(next);
        self.raise(SIGALRM);
        true
    }

    pub(crate) fn pending_signals(&self) -> u64 {
        self.signals.pending | self.threads.current.pending_signals
    }

    /// The lowest signal of `set` that is pending for this thread.
    pub(crate) fn first_pending(&self, set: u64) -> Option<u32> {
        let pending = self.pending_signals() & set;
        (pending != 0).then(|| pending.trailing_zeros() + 1)
    }

    pub(crate) fn accept(&mut self, signal: u32) -> Info {
        self.signals.pending &= !bit(signal);
        self.threads.current.pending_signals &= !bit(signal);
        Info { signal, pid: self.identity.pid, user: USER_ID, ..Info::new_zeroed() }
    }

    /// Acts on this thread's signals up to the first that has a handler, and leaves that pending.
    pub(crate) fn next_handler(&mut self) -> Option<Action> {
        loop {
            let signal = self.first_pending(!self.threads.current.blocked_signals)?;
            let action = self.signals.actions[signal as usize - 1];
            match action.handler {
                DEFAULT if !IGNORED_BY_DEFAULT.contains(&signal) => {
                    self.die_of(signal);
                    return None;
                }
                DEFAULT | IGNORE => self.accept(signal),
                _ => return Some(action),
            };
        }
    }

    /// Enters a handler, if one is due.
    pub(crate) fn deliver_signal(&mut self, context: &mut Context) {
        let Some(action) = self.next_handler() else { return };
        let thread = &mut self.threads.current;
        let (blocked, suspended) = (thread.blocked_signals, thread.blocked_before_suspend.take());
        let Some(signal) = self.first_pending(!blocked) else { return };

        let (rsp, stack) = (context.registers.rsp, &self.threads.current.signal_stack);
        let switches = action.has(SA_ONSTACK) && !stack.is_empty() && !stack.contains(&rsp);
        let top = if switches { stack.end } else { rsp.wrapping_sub(RED_ZONE) };
        // Aligned as after a `call`.
        let below = top.wrapping_sub(size_of::<Frame>() as u64);
        let address = (below & !15).wrapping_sub(8);
        let field = |offset: usize| address.wrapping_add(offset as u64);
        let frame = Frame {
            return_address: action.restorer,
            registers: context.registers,
            vector_address: field(offset_of!(Frame, vector)),
            blocked: suspended.unwrap_or(blocked),
            info: self.accept(signal),
            vector: context.vector,
            ..Frame::new_zeroed()
        };
        if self.memory.write(address, &frame).is_err() {
            return self.die_of(SIGSEGV);
        }
        *context = Context { fs_base: context.fs_base, ..Context::new(action.handler, address) };
        context.registers.rdi = signal.into();
        context.registers.rsi = field(offset_of!(Frame, info));
        context.registers.rdx = field(offset_of!(Frame, flags_link_and_stack));

        let own = if action.has(SA_NODEFER) { 0 } else { bit(signal) };
        self.threads.current.blocked_signals |= (action.mask | own) & !UNBLOCKABLE;
        if action.has(SA_RESETHAND) {
            self.signals.actions[signal as usize - 1].handler = DEFAULT;
        }
    }

    pub(crate) fn return_from_handler(&mut self, context: &mut Context) -> Result {
        // The handler's `ret` has popped the return address.
        let Ok(frame) = self.memory.read::<Frame>(context.registers.rsp.wrapping_sub(8)) else {
            self.die_of(SIGSEGV);
            return Ok(0);
        };
        (context.registers, context.vector) = (frame.registers, frame.vector);
        self.threads.current.blocked_signals = frame.blocked & !UNBLOCKABLE;
        Ok(frame.registers.rax)
    }

    fn die_of(&mut self, signal: u32) {
        if !self.identity.is_first() {
            return self.fate = Some(Fate::Killed(signal));
        }
        self.exit(&match NAMES.split(' ').nth(signal as usize - 1) {
            _ if signal == SIGABRT => "the runtime called abort (SIGABRT)".into(),
            Some(name) => format!("the runtime was killed by SIG{name}"),
            None => format!("the runtime was killed by signal {signal}"),
        })
    }
}
