//! How tenants' threads take turns on the workers. The operator's requests go before them.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::{self, Thread};
use std::time::Instant;

use super::{Pool, Workers};
use crate::monitor::line::{PATIENCE, Usage};
use crate::monitor::{Error, MonitorVm};

impl Workers {
    /// Waits in line for a worker, and uses it. A paused VM lets only work that `has_begun` go on.
    pub fn in_turn<T>(
        &self,
        usage: &Usage,
        has_begun: bool,
        work: impl FnOnce(&mut MonitorVm) -> Result<T, Error>,
    ) -> Result<T, Error> {
        usage.active.fetch_add(1, SeqCst);
        let mut pool = self.lock();
        let place = pool.line.place_for(usage);
        loop {
            let vacancies = pool.vacancies();
            if pool.line.admit(place, vacancies) {
                break;
            }
            pool.line.join(place, thread::current());
            self.call_tenants(pool);
            self.usher.get().inspect(|usher| usher.unpark());
            usage.active.fetch_sub(1, SeqCst);
            thread::park();
            usage.active.fetch_add(1, SeqCst);
            pool = self.lock();
        }
        let serving = if has_begun { Ok(()) } else { pool.check_serving() };
        let (vm, since) = (pool.take_idle(), Instant::now());
        let result = self.lend(pool, vm, true, |vm| serving.and_then(|()| work(vm)));
        usage.add(since.elapsed());
        usage.active.fetch_sub(1, SeqCst);
        result
    }

    /// Whether any request waits for a worker.
    pub fn is_wanted(&self) -> bool {
        self.is_wanted.load(Relaxed)
    }

    /// Sees that the line moves, whichever of the tenants' threads are stopped. It never returns.
    pub fn usher(&self) {
        self.usher.get_or_init(thread::current);
        loop {
            let pool = self.lock();
            let is_empty = pool.line.is_empty();
            self.call_tenants(pool);
            if is_empty { thread::park() } else { thread::sleep(PATIENCE) }
        }
    }

    /// Unlocks first, since a system call is where a thread is most likely to be throttled.
    pub(super) fn call_tenants(&self, mut pool: MutexGuard<Pool>) {
        let vacancies = pool.vacancies();
        let called = if pool.line.is_empty() {
            Vec::new()
        } else {
            pool.line.call(vacancies, Instant::now())
        };
        self.publish(&pool);
        drop(pool);
        called.iter().for_each(Thread::unpark);
    }
}

impl Pool {
    /// How many workers tenants may take.
    fn vacancies(&self) -> usize {
        let taken = self.counts.busy + self.counts.queued;
        if self.is_held { 0 } else { self.counts.ceiling.saturating_sub(taken) }
    }
}
