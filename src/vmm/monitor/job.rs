//! A request on its way through the monitor: all that stays with it when it changes vCPUs.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use hushfire_protocol::Digest;
use hushfire_protocol::mailbox::{Incoming, Operation};
use zerocopy::FromZeros;

use super::gateway::Gateway;
use super::zygotes::Image;

/// A request, from its first turn on a vCPU to its last.
pub struct Job<'a> {
    /// What the next turn starts with.
    pub(super) incoming: Incoming,
    pub(super) request: &'a [u8],
    /// The answer to its last errand, if it was suspended for that.
    pub(super) answer: Vec<u8>,
    /// The image that it is to load.
    pub(super) loading: Option<Image>,
    started: Instant,
    timeout: Duration,
    gateway: Option<Gateway>,
}

/// How a turn ends.
#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    /// With the reply.
    Done(Vec<u8>),
    /// The request is suspended, and sleeps for this long. That is zero if it was interrupted.
    Asleep(Duration),
    /// It is suspended, and waits for the answer to this errand.
    Errand(Vec<u8>),
}

impl<'a> Job<'a> {
    /// Starts the clock.
    pub fn new(operation: Operation, request: &'a [u8], timeout: Duration) -> Self {
        let mut job = Self::booting(timeout);
        (job.incoming.operation, job.incoming.len) = (operation as u32, request.len() as u64);
        Self { request, ..job }
    }

    /// A guest that is booting is sent no operation.
    pub(super) fn booting(timeout: Duration) -> Self {
        let (incoming, started) = (Incoming::new_zeroed(), Instant::now());
        let (answer, loading, gateway) = Default::default();
        Self { incoming, request: &[], answer, loading, started, timeout, gateway }
    }

    /// Makes it a request of the tenant with this key.
    pub fn of_tenant(mut self, key: Digest) -> Self {
        self.incoming.tenant = key;
        self
    }

    /// Moves its deadline to the past.
    pub fn cancel(&mut self) {
        self.timeout = Duration::ZERO;
    }

    pub(super) fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.started.elapsed())
    }

    /// How long ago its deadline was.
    pub(super) fn overdue(&self) -> Option<Duration> {
        self.started.elapsed().checked_sub(self.timeout)
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.incoming.operation == Operation::Resume as u32
    }

    pub(super) fn suspend(&mut self, ticket: u32) {
        self.incoming = Incoming { operation: Operation::Resume as u32, ticket, ..self.incoming };
        self.answer.clear();
    }

    /// The answer, which is empty if there is none. Each signal makes it ask `is_cancelled`.
    pub(super) fn run_errand(
        &mut self,
        gateway: Option<&Path>,
        errand: &[u8],
        is_cancelled: &dyn Fn() -> bool,
    ) -> Vec<u8> {
        let gateway = match (self.gateway.take(), gateway) {
            (Some(gateway), _) => Ok(gateway),
            (None, Some(path)) => Gateway::connect(path),
            (None, None) => Err(io::Error::other("PUT /monitor/gateway has named none")),
        };
        let asked = gateway.and_then(|gateway| {
            let answer = gateway.ask(errand, &|| self.overdue().is_some() || is_cancelled())?;
            // A stream that failed is out of step, and is dropped.
            self.gateway = Some(gateway);
            Ok(answer)
        });
        asked
            .inspect_err(|why| log::warn!("The gateway did not run an errand: {why}"))
            .unwrap_or_default()
    }
}
