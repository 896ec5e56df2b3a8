//! A signal that brings this thread out of `KVM_RUN` at a deadline.
//!
//! A signal that arrives just before the thread enters the guest is lost, so the timer repeats.

use std::cell::OnceCell;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::time::Duration;
use std::{io, mem, ptr};

use crate::vcpu::kick_signal;

const REPEAT: Duration = Duration::from_millis(5);

thread_local! {
    static TIMER: OnceCell<Timer> = const { OnceCell::new() };
}

/// Interrupts the thread that set it, from its time on, until it is dropped.
pub struct Alarm(PhantomData<*const Timer>);

impl Alarm {
    pub fn set(after: Duration) -> io::Result<Self> {
        Self::repeating(after, REPEAT)
    }

    pub fn repeating(after: Duration, every: Duration) -> io::Result<Self> {
        TIMER.with(|cell| {
            let timer = match cell.get() {
                Some(timer) => timer,
                None => Timer::new().map(|timer| cell.get_or_init(|| timer))?,
            };
            // A time of zero would stop the timer.
            timer.set(after.max(Duration::from_nanos(1)), every).map(|()| Self(PhantomData))
        })
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // Stopping a timer that exists cannot fail. A signal that it has raised already is
        // delivered as the system call returns, so none is left for the next request.
        let _ = TIMER.with(|cell| cell.get().map(|timer| timer.set(Duration::ZERO, REPEAT)));
    }
}

/// A POSIX timer that signals the thread that made it.
struct Timer(libc::timer_t);

impl Timer {
    fn new() -> io::Result<Self> {
        // SAFETY: `sigevent` is integers and a raw pointer, for which zeros are valid.
        let mut event: libc::sigevent = unsafe { mem::zeroed() };
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = kick_signal()?;
        // SAFETY: `gettid` touches no memory and cannot fail.
        event.sigev_notify_thread_id = unsafe { libc::gettid() };
        let mut id = ptr::null_mut();
        // SAFETY: The call keeps neither pointer, and with SIGEV_THREAD_ID it runs no callback.
        check(unsafe { libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut id) })?;
        Ok(Self(id))
    }

    fn set(&self, after: Duration, every: Duration) -> io::Result<()> {
        let timespec = |time: Duration| libc::timespec {
            tv_sec: time.as_secs().try_into().unwrap_or(libc::time_t::MAX),
            tv_nsec: time.subsec_nanos().into(),
        };
        let times = libc::itimerspec { it_value: timespec(after), it_interval: timespec(every) };
        // SAFETY: The timer exists until `self` is dropped, and null declines its old setting.
        check(unsafe { libc::timer_settime(self.0, 0, &times, ptr::null_mut()) })
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: `self` is the timer's only owner, so its identifier is not used again.
        unsafe { libc::timer_delete(self.0) };
    }
}

fn check(result: c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
