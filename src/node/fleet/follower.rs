//! Follows one provider's lineup: by the clock, and at once when a request names an unknown hash.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use hushfire_client::SignedDeployment;
use hushfire_host::sync::lock;
use hushfire_protocol::Digest;
use hushfire_protocol::trust::fleet::{Entry, Lineup, Revision};

use super::pull::{Fault, pull};
use super::{Fleet, Progress, Source, Sources};
use crate::deployments::Deployments;

/// Any caller can ask for a round, so one that finds nothing new is followed by this pause.
const REST: Duration = Duration::from_secs(1);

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
            let asked = self.fleet.wait(board, left, |board| Some(board.asked) == answered).asked;
            let is_due = Instant::now() >= due;
            let is_new = self.read_lineup();
            self.catch_up(is_due || is_new);
            self.progress.answered = Some(asked);
            self.fleet.report(self.provider, &self.progress);
            if is_due {
                due = Instant::now() + self.sources.poll;
            } else if !is_new {
                thread::sleep(REST.min(self.sources.poll));
            }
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
        // Those with a successor wait for its download, so that it finds their VM and zygotes.
        self.withdraw(|held| {
            let is_wanted = |it: &Entry| {
                let Revision { hash, lineage, .. } = &it.revision;
                hash == held.hash() || *lineage == held.lineage() && !self.deployments.holds(hash)
            };
            !entries.iter().any(is_wanted)
        });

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
        self.withdraw(|held| !is_listed(held.hash()));
        let Progress { is_cut_off, missing, caught_up, .. } = &mut self.progress;
        if !*is_cut_off && missing.is_empty() {
            *caught_up = Some(entries.len()).max(*caught_up);
        }
    }

    fn withdraw(&self, is_gone: impl Fn(&SignedDeployment) -> bool) {
        let held = self.lineup.iter().flat_map(|_| self.deployments.all_of(&self.provider));
        for hash in held.filter(|it| is_gone(it)).map(|it| *it.hash()) {
            if let Err(why) = self.deployments.withdraw(&hash) {
                self.blame(Source::Node, format!("{} stays: {why}", hex::encode(hash)));
            }
        }
    }

    fn blame(&self, source: Source, what: String) {
        let context = &self.deployments.context;
        context.metrics.failure_at(source).inc();
        (context.settings.log)(&what);
    }
}
