//! Follows one provider's lineup: by the clock, and at once when a request names an unknown hash.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use hushfire_protocol::Digest;
use hushfire_protocol::trust::fleet::Lineup;

use super::pull::{Fault, pull};
use super::{Fleet, Progress, Source, Sources};
use crate::deployments::Deployments;
use crate::lock;

/// The least time between rounds, since any caller can ask for one.
const REST: Duration = Duration::from_millis(200);

pub struct Follower {
    provider: Digest,
    fleet: Arc<Fleet>,
    deployments: Arc<Deployments>,
    sources: Arc<Sources>,
    lineup: Option<Lineup>,
    progress: Progress,
}

impl Follower {
    pub fn new(
        provider: Digest,
        fleet: &Arc<Fleet>,
        deployments: &Arc<Deployments>,
        sources: &Arc<Sources>,
    ) -> Self {
        let (fleet, deployments, sources) = (fleet.clone(), deployments.clone(), sources.clone());
        Self { provider, fleet, deployments, sources, lineup: None, progress: Progress::default() }
    }

    pub fn run(mut self) {
        let mut due = Instant::now();
        loop {
            let (board, answered) = (lock(&self.fleet.board), self.progress.answered);
            let left = due.saturating_duration_since(Instant::now());
            let asked = self.fleet.wait(board, left, |board| board.asked == answered).asked;
            let is_due = Instant::now() >= due;
            let is_new = self.read_lineup();
            self.catch_up(is_due || is_new);
            self.progress.answered = asked;
            self.fleet.report(self.provider, &self.progress);
            if is_due {
                due = Instant::now() + self.sources.poll;
            }
            thread::sleep(REST.min(self.sources.poll));
        }
    }

    /// Says whether there is a new one.
    fn read_lineup(&mut self) -> bool {
        let read = self.sources.brokers[&self.provider].lineup(&self.provider);
        let was_cut_off = std::mem::replace(&mut self.progress.is_cut_off, read.is_err());
        let serial = |lineup: &Option<Lineup>| lineup.as_ref().map(|it| it.serial);
        let metrics = &self.deployments.context.metrics;
        match read {
            // Whoever is on the way could serve an earlier one.
            Ok(lineup) if serial(&lineup) > serial(&self.lineup) => {
                self.lineup = lineup;
                return true;
            }
            Ok(_) => {}
            // One line in the log is enough for an outage.
            Err(_) if was_cut_off => drop(metrics.failure_at(Source::Broker).inc()),
            Err(why) => {
                let provider = hex::encode(self.provider);
                self.blame(Source::Broker, format!("cannot read the lineup of {provider}: {why}"));
            }
        }
        false
    }

    /// Without `tries_again`, what has failed is left alone: it may have been a large download.
    fn catch_up(&mut self, tries_again: bool) {
        let entries = self.lineup.as_ref().map_or_else(Vec::new, |it| it.entries.clone());
        let is_listed = |hash: &Digest| entries.iter().any(|it| it.revision.hash == *hash);
        self.progress.missing.retain(|hash, _| is_listed(hash));
        for entry in &entries {
            let hash = entry.revision.hash;
            if self.deployments.serving(&hash).is_ok() {
                self.progress.missing.remove(&hash);
                continue;
            } else if self.progress.missing.contains_key(&hash) && !tries_again {
                continue;
            }
            match pull(&self.deployments, &self.sources, self.provider, entry) {
                Ok(()) => drop(self.progress.missing.remove(&hash)),
                Err(Fault(source, why)) => {
                    self.blame(source, format!("cannot get {}: {why}", hex::encode(hash)));
                    self.progress.missing.insert(hash, source);
                }
            }
            self.fleet.report(self.provider, &self.progress);
        }
        // Only now, so that what replaces a deployment finds its VM and its zygotes.
        for held in self.deployments.all_of(&self.provider) {
            if self.lineup.is_some()
                && !is_listed(held.hash())
                && let Err(why) = self.deployments.withdraw(held.hash())
            {
                self.blame(Source::Node, format!("{} stays: {why}", hex::encode(held.hash())));
            }
        }
        let Progress { is_cut_off, missing, has_caught_up, .. } = &mut self.progress;
        *has_caught_up |= !*is_cut_off && missing.is_empty();
    }

    fn blame(&self, source: Source, what: String) {
        let context = &self.deployments.context;
        context.metrics.failure_at(source).inc();
        (context.settings.log)(&what);
    }
}
