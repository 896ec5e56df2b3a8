//! Handling, blocking and sending signals, and the timer that sends `SIGALRM`.

use linux_raw_sys::general::{
    ITIMER_REAL, MINSIGSTKSZ, SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK, SS_DISABLE, SS_ONSTACK,
};

use crate::abi::{NANOS_PER_SECOND, Timeval};
use crate::signals::{Alarm, LAST_SIGNAL, UNBLOCKABLE, bit};
use crate::{BLOCKED, Errno, Result, System};

/// The signal that an argument names. Zero is none, and only asks whether the target exists.
fn signal(argument: u64) -> Result<Option<u32>> {
    match argument as u32 {
        0 => Ok(None),
        signal @ ..=LAST_SIGNAL => Ok(Some(signal)),
        _ => Err(Errno::EINVAL),
    }
}

impl System {
    /// `sigaltstack`. A `stack_t` is an address, flags and a size.
    pub(super) fn set_signal_stack(&mut self, rsp: u64, new: u64, old: u64) -> Result {
        let stack = self.threads.current.signal_stack.clone();
        let state = match (stack.is_empty(), stack.contains(&rsp)) {
            (true, _) => SS_DISABLE,
            (_, true) => SS_ONSTACK,
            _ => 0,
        };
        if let Some([start, flags, size]) = self.memory.read_optional::<[u64; 3]>(new)? {
            self.threads.current.signal_stack = match flags as u32 {
                _ if state == SS_ONSTACK => return Err(Errno::EPERM),
                SS_DISABLE => 0..0,
                0 | SS_ONSTACK if size < MINSIGSTKSZ.into() => return Err(Errno::ENOMEM),
                0 | SS_ONSTACK => start..start.saturating_add(size),
                _ => return Err(Errno::EINVAL),
            };
        }
        self.memory.write_optional(old, &[stack.start, state.into(), stack.end - stack.start])
    }

    pub(super) fn set_action(&mut self, number: u64, new: u64, old: u64) -> Result {
        let signal = signal(number)?.filter(|&it| new == 0 || bit(it) & UNBLOCKABLE == 0);
        let action = &mut self.signals.actions[signal.ok_or(Errno::EINVAL)? as usize - 1];
        let previous = *action;
        *action = self.memory.read_optional(new)?.unwrap_or(previous);
        self.memory.write_optional(old, &previous)
    }

    pub(super) fn set_blocked(&mut self, how: u32, new: u64, old: u64) -> Result {
        let previous = self.threads.current.blocked_signals;
        let blocked = match (self.memory.read_optional::<u64>(new)?, how) {
            (None, _) => previous,
            (Some(set), SIG_BLOCK) => previous | set,
            (Some(set), SIG_UNBLOCK) => previous & !set,
            (Some(set), SIG_SETMASK) => set,
            _ => return Err(Errno::EINVAL),
        };
        self.threads.current.blocked_signals = blocked & !UNBLOCKABLE;
        self.memory.write_optional(old, &previous)
    }

    pub(super) fn wait_for_signal(
        &mut self,
        set: u64,
        address: u64,
        timeout: Option<u64>,
    ) -> Result {
        let Some(signal) = self.first_pending(self.memory.read::<u64>(set)? & !UNBLOCKABLE) else {
            return self.wait(timeout).and(Err(Errno::EAGAIN));
        };
        let info = self.accept(signal);
        self.memory.write_optional(address, &info)?;
        Ok(signal.into())
    }

    /// Makes a call that waits with the signals at `mask` blocked, unless that is null.
    pub(super) fn masked(&mut self, mask: u64, call: impl FnOnce(&mut Self) -> Result) -> Result {
        let Some(mask) = self.memory.read_optional::<u64>(mask)? else { return call(self) };
        let thread = &mut self.threads.current;
        let before = *thread.blocked_before_suspend.get_or_insert(thread.blocked_signals);
        thread.blocked_signals = mask & !UNBLOCKABLE;
        let result = call(self);
        if result != Err(BLOCKED) {
            let thread = &mut self.threads.current;
            (thread.blocked_signals, thread.blocked_before_suspend) = (before, None);
        }
        result
    }

    pub(super) fn kill(&mut self, target: i32, number: u64) -> Result {
        let (signal, sender) = (signal(number)?, self.identity);
        let mut found = self.family.ended.iter().any(|(it, _)| sender.names(target, it));
        for (identity, threads, signals) in self.processes() {
            if sender.names(target, identity) && (target != -1 || identity.pid != sender.pid) {
                signal.into_iter().for_each(|signal| signals.post(threads, signal));
                found = true;
            }
        }
        found.then_some(0).ok_or(Errno::ESRCH)
    }

    pub(super) fn kill_thread(&mut self, id: u32, number: u64) -> Result {
        let mut threads = self.processes().flat_map(|(_, threads, _)| threads.all());
        let thread = threads.find(|thread| thread.id == id).ok_or(Errno::ESRCH)?;
        thread.pending_signals |= signal(number)?.map_or(0, bit);
        Ok(0)
    }

    pub(super) fn alarm(&mut self, seconds: u32) -> Result {
        let [_, left] = self.timer();
        self.start_timer(0, u64::from(seconds) * NANOS_PER_SECOND);
        Ok(left.div_ceil(NANOS_PER_SECOND))
    }

    pub(super) fn set_timer(&mut self, which: u32, new: u64, old: u64) -> Result {
        if which != ITIMER_REAL {
            return Err(Errno::EINVAL);
        }
        let previous = self.timer().map(Timeval::from_nanos);
        if let Some([interval, first]) = self.memory.read_optional::<[Timeval; 2]>(new)? {
            self.start_timer(interval.nanos()?, first.nanos()?);
        }
        self.memory.write_optional(old, &previous)
    }

    /// The timer's interval, and the time until it is due.
    fn timer(&self) -> [u64; 2] {
        let now = self.clock.monotonic();
        self.signals.alarm.map_or([0; 2], |alarm| [alarm.interval, alarm.due.saturating_sub(now)])
    }

    fn start_timer(&mut self, interval: u64, first: u64) {
        let due = self.clock.monotonic().saturating_add(first);
        self.signals.alarm = (first != 0).then_some(Alarm { due, interval });
    }
}
