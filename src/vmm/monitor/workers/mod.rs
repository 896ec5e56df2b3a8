//! The vCPUs that serve calls. A request wakes one by running it, and its reply parks it.
//!
//! A parked worker has no thread and costs nothing. So the count follows the queue with no delay,
//! and there is nothing to sample. One that has never been needed has not even booted.

mod turns;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use hushfire_host::sync::{lock, unpoisoned};
use serde::{Deserialize, Serialize};

use super::cpu_time::Meter;
use super::line::Line;
use super::{Error, MonitorVm};
use crate::metrics::Counter;

thread_local! {
    /// KVM is slow to move a vCPU to another thread, so each thread keeps to its last if it can.
    static LAST_USED: Cell<usize> = const { Cell::new(0) };
}

/// The body of `PATCH /monitor/workers`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Bounds {
    floor: Option<usize>,
    ceiling: Option<usize>,
}

/// The answer to `GET /monitor/workers`.
#[derive(Clone, Copy, Serialize)]
pub struct Counts {
    /// As measured at the launch.
    maximum: usize,
    /// How many are booted whether or not a request has needed them.
    floor: usize,
    /// How many may run at once.
    ceiling: usize,
    booted: usize,
    busy: usize,
    queued: usize,
}

pub struct Workers {
    pool: Mutex<Pool>,
    /// A request may be able to go on.
    vacancy: Condvar,
    /// The last request that a hold waits for has ended.
    drained: Condvar,
    is_wanted: AtomicBool,
    usher: OnceLock<Thread>,
}

struct Pool {
    idle: BTreeMap<usize, MonitorVm>,
    counts: Counts,
    line: Line,
    /// How many of the busy ones may change what a migration has to move.
    changing: usize,
    /// By the operator.
    is_paused: bool,
    /// By a migration.
    is_held: bool,
    has_moved: bool,
}

impl Workers {
    /// The first has booted.
    pub fn new(vms: Vec<MonitorVm>) -> Self {
        let (maximum, idle) = (vms.len(), vms.into_iter().enumerate().collect());
        let counts = Counts { maximum, floor: 1, ceiling: maximum, booted: 1, busy: 0, queued: 0 };
        let (line, changing, is_paused, is_held, has_moved) = Default::default();
        let pool = Pool { idle, counts, line, changing, is_paused, is_held, has_moved }.into();
        let (vacancy, drained, is_wanted, usher) = Default::default();
        let workers = Self { pool, vacancy, drained, is_wanted, usher };
        workers.publish(&workers.lock());
        workers
    }

    /// Waits for a worker and uses it. A migration does not wait for work that `is_stateless`.
    pub fn with<T>(
        &self,
        is_stateless: bool,
        work: impl FnOnce(&mut MonitorVm) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut pool = self.lock();
        while pool.must_wait() {
            pool.counts.queued += 1;
            self.publish(&pool);
            pool = unpoisoned(self.vacancy.wait(pool));
            pool.counts.queued -= 1;
        }
        self.publish(&pool);
        pool.check_serving()?;
        let vm = pool.take_idle();
        let result = self.lend(pool, vm, is_stateless, work);
        // Then the monitor has retired just as the request reached it.
        if let Err(Error::Refused(_)) = &result
            && is_stateless
            && unpoisoned(self.vacancy.wait_while(self.lock(), |it| it.is_held && it.has_moved))
                .has_moved
        {
            return Err(Error::Moved);
        }
        result
    }

    /// Lets the monitor reset what this thread's last call used, unless a request would wait.
    pub fn tidy_if_idle(&self) -> Result<(), Error> {
        let mut pool = self.lock();
        let is_untidy = pool.idle.get(&LAST_USED.get()).is_some_and(|vm| vm.untidy);
        let is_idle = !self.is_wanted() && !pool.must_wait() && pool.check_serving().is_ok();
        match (is_untidy && is_idle).then(|| pool.idle.remove(&LAST_USED.get())).flatten() {
            Some(vm) => self.lend(pool, vm, true, MonitorVm::tidy),
            None => Ok(()),
        }
    }

    fn lend<T>(
        &self,
        mut pool: MutexGuard<Pool>,
        mut vm: MonitorVm,
        is_stateless: bool,
        work: impl FnOnce(&mut MonitorVm) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (changing, had_booted) = (usize::from(!is_stateless), vm.has_booted);
        pool.changing += changing;
        pool.counts.busy += 1;
        self.publish(&pool);
        drop(pool);

        LAST_USED.set(vm.index);
        Counter::WorkerWakes.add(1);
        let meter = Meter::start(Counter::WorkerCpuTime);
        let result = work(&mut vm);
        drop(meter);

        let mut pool = self.lock();
        pool.changing -= changing;
        pool.counts.busy -= 1;
        pool.counts.booted += usize::from(vm.has_booted && !had_booted);
        pool.idle.insert(vm.index, vm);
        let (is_held, is_queued_for) = (pool.is_held, pool.counts.queued > 0);
        self.call_tenants(pool);
        if is_held {
            self.drained.notify_one();
        } else if is_queued_for {
            self.vacancy.notify_one();
        }
        result
    }

    pub fn counts(&self) -> Counts {
        self.lock().counts()
    }

    /// Workers above a lowered ceiling finish their calls.
    pub fn set_bounds(&self, Bounds { floor, ceiling }: Bounds) -> Result<(), Error> {
        let floor = self.change(|Pool { counts, .. }| {
            let (floor, ceiling) =
                (floor.unwrap_or(counts.floor), ceiling.unwrap_or(counts.ceiling));
            if !(floor.max(1)..=counts.maximum).contains(&ceiling) {
                return Err(Error::Bounds { floor, ceiling, maximum: counts.maximum });
            }
            (counts.floor, counts.ceiling) = (floor, ceiling);
            Ok(floor)
        })?;
        for index in 0..floor {
            let mut pool = self.lock();
            let unbooted = pool.idle.extract_if(index..=index, |_, vm| !vm.has_booted).next();
            unbooted.map_or(Ok(()), |(_, vm)| self.lend(pool, vm, true, MonitorVm::wake))?;
        }
        Ok(())
    }

    pub fn is_serving(&self) -> bool {
        self.lock().check_serving().is_ok()
    }

    /// Requests are refused meanwhile. Those under way finish.
    pub fn set_paused(&self, is_paused: bool) -> Result<(), Error> {
        self.change(|pool| {
            pool.is_paused = is_paused;
            if pool.has_moved { Err(Error::Moved) } else { Ok(()) }
        })
    }

    /// Keeps new requests waiting until [`Workers::release`]. Says whether those that could change
    /// a session have ended within `patience`.
    pub fn hold(&self, patience: Duration) -> bool {
        let mut pool = self.lock();
        pool.is_held = true;
        let waited = self.drained.wait_timeout_while(pool, patience, |pool| pool.changing > 0);
        unpoisoned(waited).0.changing == 0
    }

    pub fn release(&self) {
        self.change(|pool| pool.is_held = false);
    }

    /// Every request from now on is told that the monitor has moved.
    pub fn mark_moved(&self) {
        self.lock().has_moved = true;
    }

    fn change<T>(&self, change: impl FnOnce(&mut Pool) -> T) -> T {
        let mut pool = self.lock();
        let result = change(&mut pool);
        self.call_tenants(pool);
        self.vacancy.notify_all();
        result
    }

    fn publish(&self, pool: &Pool) {
        let Counts { floor, ceiling, booted, busy, queued, .. } = pool.counts();
        self.is_wanted.store(queued > 0, Relaxed);
        for (level, value) in [
            (Counter::WorkerFloor, floor),
            (Counter::WorkerCeiling, ceiling),
            (Counter::BootedWorkers, booted),
            (Counter::BusyWorkers, busy),
            (Counter::QueuedRequests, queued),
        ] {
            level.set(value as u64);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Pool> {
        lock(&self.pool)
    }
}

impl Pool {
    fn must_wait(&self) -> bool {
        self.is_held || self.check_serving().is_ok() && self.counts.busy >= self.counts.ceiling
    }

    fn check_serving(&self) -> Result<(), Error> {
        match self {
            Self { has_moved: true, .. } => Err(Error::Moved),
            Self { is_paused: true, .. } => Err(Error::Paused),
            _ => Ok(()),
        }
    }

    fn take_idle(&mut self) -> MonitorVm {
        let last = self.idle.remove(&LAST_USED.get());
        last.or_else(|| Some(self.idle.pop_first()?.1)).expect("fewer than the ceiling are busy")
    }

    /// With the tenants among those that are queued.
    fn counts(&self) -> Counts {
        Counts { queued: self.counts.queued + self.line.waiting(), ..self.counts }
    }
}
