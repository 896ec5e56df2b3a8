//! What a node does for a running VM, by the clock: it ends idle sessions, collects logs, and takes
//! back the memory of a VM that has fallen quiet.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hushfire_client::Message;

use crate::vm::Vm;
use crate::{Context, Error};

/// How often logs are collected while calls come.
const PERIOD: Duration = Duration::from_secs(2);

pub struct Chores<'a> {
    context: &'a Context,
    vm: &'a Vm,
    sessions_expired: Instant,
    requests_seen: u64,
    /// When a request was last seen, unless memory has been reclaimed since.
    used: Option<Instant>,
}

impl<'a> Chores<'a> {
    pub fn new(context: &'a Context, vm: &'a Vm) -> Self {
        Self { context, vm, sessions_expired: Instant::now(), requests_seen: 0, used: None }
    }

    /// How long to wait before each round.
    pub fn period(&self) -> Duration {
        PERIOD.min(self.context.settings.session_idle)
    }

    pub fn run(&mut self) -> Result<(), Error> {
        let (context, vm, requests) = (self.context, self.vm, self.vm.requests.load(Relaxed));
        if self.sessions_expired.elapsed() >= context.settings.session_idle {
            (self.sessions_expired, self.used) =
                (Instant::now(), self.used.or(Some(Instant::now())));
            vm.control(Message::ExpireSessions)?;
        }
        if requests != self.requests_seen {
            (self.requests_seen, self.used) = (requests, Some(Instant::now()));
            context.logs.collect(vm, &[])?;
        }
        if self.used.take_if(|used| used.elapsed() >= context.settings.reclaim_idle).is_some() {
            vm.reclaim(context.settings.reclaim_idle)?;
        }
        Ok(())
    }
}
