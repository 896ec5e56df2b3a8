//! Reads a provider's [secure log](hushfire_protocol::trust::log), and finds what is missing of it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;

use hushfire_protocol::Digest;
use hushfire_protocol::trust::log::{Batch, Contents, Entry};
use hushfire_protocol::trust::{Claim, ProviderKey};
use serde_json::{Value, json};

use crate::Error;
use crate::remote::{Trust, status_name};

/// Takes batches in the order in which they were collected.
pub struct LogReader<'a> {
    key: &'a ProviderKey,
    trust: &'a Trust,
    /// The only deployment to read.
    pub deployment: Option<Digest>,
    /// Whether what precedes each monitor's first batch may be missing.
    pub allows_late_start: bool,
    /// What is missing or out of order so far.
    pub gaps: Vec<String>,
    /// By deployment and by the hash of the monitor's report.
    streams: BTreeMap<(Digest, Digest), Stream>,
}

/// One deployment's log in one boot of a monitor, as far as it has been read.
struct Stream {
    /// It has been attested.
    monitor: Claim,
    name: String,
    /// The numbers of the batch and of the call that are due.
    due: (u64, u64),
    challenge: Vec<u8>,
}

impl<'a> LogReader<'a> {
    /// A reader of all deployments of the provider with this `key`.
    pub fn new(key: &'a ProviderKey, trust: &'a Trust) -> Self {
        let (deployment, allows_late_start, gaps, streams) = Default::default();
        Self { key, trust, deployment, allows_late_start, gaps, streams }
    }

    /// Checks the batch that `log` starts with, and gives its calls and then its status as JSON.
    /// Another provider's batch gives nothing.
    pub fn read_batch(&mut self, log: &mut &[u8]) -> Result<Vec<Value>, Error> {
        let batch = Batch::take(log)?;
        let (hash, policy) = (*batch.deployment.hash(), batch.deployment.policy());
        if policy.provider_key != self.key.public() || self.deployment.is_some_and(|it| it != hash)
        {
            return Ok(Vec::new());
        }
        let report = batch.monitor.evidence.report_hash();
        let known = self.streams.get(&(hash, report));
        // The same report can come with other keys.
        if known.is_none_or(|stream| stream.monitor != batch.monitor) {
            self.trust.root.attest(&batch.monitor, &batch.deployment, &self.trust.demands)?;
        }
        let Contents { standing, challenge, entries } = batch.open(self.key)?;
        let (number, first_call) =
            (standing.earlier_batches, standing.calls.saturating_sub(entries.len() as u64));
        let start = if self.allows_late_start { (number, first_call) } else { (0, 0) };
        let (due_batch, due_call) = known.map_or(start, |stream| stream.due);

        let name = format!(
            "{:?} {} in monitor {}",
            policy.name,
            policy.version,
            hex::encode(&report[..8])
        );
        if number < due_batch {
            self.gaps.push(format!("batch {number} of {name} is repeated or out of order"));
            return Ok(Vec::new());
        }
        let missing = [("batches", due_batch..number), ("calls", due_call..first_call)];
        for (what, Range { start, end }) in missing.into_iter().filter(|it| !it.1.is_empty()) {
            self.gaps.push(format!("{what} {start} to {} of {name} are missing", end - 1));
        }
        let status = json!({
            "batch": number,
            "calls": standing.calls,
            "failures": standing.failures,
            "unfinished": standing.begun.saturating_sub(standing.calls),
            "sessions": standing.sessions,
            "challenge": String::from_utf8_lossy(&challenge),
        });
        let due = (number.saturating_add(1), standing.calls);
        self.streams
            .insert((hash, report), Stream { monitor: batch.monitor, name, due, challenge });

        let lines = entries.into_iter().zip(first_call..).map(describe).chain([status]);
        let label = |mut line: Value| {
            line["deployment"] = hex::encode(hash).into();
            line["monitor"] = hex::encode(report).into();
            line
        };
        Ok(lines.map(label).collect())
    }

    /// Ends one host's log, whose last batches should repeat `challenge`.
    ///
    /// Gives the logs of monitors that have not answered it. Those may have ended, or been cut off.
    pub fn finish(&mut self, challenge: Option<&[u8]>) -> Vec<String> {
        let streams = mem::take(&mut self.streams);
        let is_recent = |stream: &Stream| challenge.is_none_or(|it| it == stream.challenge);
        let alive: BTreeSet<_> =
            streams.iter().filter(|it| is_recent(it.1)).map(|it| it.0.1).collect();
        if streams.is_empty() {
            self.gaps.push(
                "there is no batch of this provider's: does a deployment allow `log`?".into(),
            );
        }
        let mut unproven = Vec::new();
        for ((_, report), Stream { name, .. }) in streams.iter().filter(|it| !is_recent(it.1)) {
            if alive.is_empty() || alive.contains(report) {
                self.gaps.push(format!("the last batch of {name} does not repeat the challenge"));
            } else {
                unproven.push(name.clone());
            }
        }
        unproven
    }
}

fn describe((entry, number): (Entry, u64)) -> Value {
    json!({
        "call": number,
        "function": entry.function,
        "nonce": hex::encode(entry.nonce),
        "caller_time_unix": entry.unix_nanos as f64 / 1e9,
        "status": status_name(entry.status),
        "error": String::from_utf8_lossy(&entry.error),
        "log": String::from_utf8_lossy(&entry.log),
        "bytes_cut": entry.bytes_cut,
    })
}
