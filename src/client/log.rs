//! Reads a provider's [secure log](hushfire_protocol::trust::log), and finds what is missing of it.

use std::collections::BTreeMap;
use std::ops::Range;

use hushfire_protocol::Digest;
use hushfire_protocol::trust::ProviderKey;
use hushfire_protocol::trust::log::{Batch, Contents, Entry};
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
    /// The challenge in the last batch, if there has been a batch.
    pub last_challenge: Option<Vec<u8>>,
    /// For each deployment and report: the numbers of the batch and of the call that are due.
    due: BTreeMap<(Digest, Digest), (u64, u64)>,
}

impl<'a> LogReader<'a> {
    /// A reader of all deployments of the provider with this `key`.
    pub fn new(key: &'a ProviderKey, trust: &'a Trust) -> Self {
        let (deployment, allows_late_start, gaps, last_challenge, due) = Default::default();
        Self { key, trust, deployment, allows_late_start, gaps, last_challenge, due }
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
        let due = self.due.get(&(hash, report)).copied();
        if due.is_none() {
            self.trust.root.attest(&batch.monitor, &batch.deployment, &self.trust.demands)?;
        }
        let Contents { standing, challenge, entries } = batch.open(self.key)?;
        let (number, first_call) =
            (standing.earlier_batches, standing.calls.saturating_sub(entries.len() as u64));
        let start = if self.allows_late_start { (number, first_call) } else { (0, 0) };
        let (due_batch, due_call) = due.unwrap_or(start);

        let whose = format!("of {:?} in monitor {}", policy.name, hex::encode(&report[..8]));
        if number < due_batch {
            self.gaps.push(format!("batch {number} {whose} is repeated or out of order"));
            return Ok(Vec::new());
        }
        let missing = [("batches", due_batch..number), ("calls", due_call..first_call)];
        for (what, Range { start, end }) in missing.into_iter().filter(|it| !it.1.is_empty()) {
            self.gaps.push(format!("{what} {start} to {} {whose} are missing", end - 1));
        }
        self.due.insert((hash, report), (number.saturating_add(1), standing.calls));

        let status = json!({
            "batch": number,
            "calls": standing.calls,
            "failures": standing.failures,
            "sessions": standing.sessions,
            "challenge": String::from_utf8_lossy(&challenge),
        });
        self.last_challenge = Some(challenge);
        let lines = entries.into_iter().zip(first_call..).map(describe).chain([status]);
        let label = |mut line: Value| {
            line["deployment"] = hex::encode(hash).into();
            line["monitor"] = hex::encode(report).into();
            line
        };
        Ok(lines.map(label).collect())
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
