//! The faults that were delivered, and what became of the request that each one hit.

use std::collections::BTreeMap;
use std::fmt;

/// docs/hostile-host.md says what each is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    EventInRing0,
    EventInMonitor,
    EventInFunction,
    Tick,
    Header,
    Mark,
    Data,
    BetweenReads,
    Ghcb,
    AmdSp,
    Cpuid,
    PageTaken,
    PageSwapped,
    PageReplayed,
    OutOfTurn,
    UsedTicket,
    Dropped,
    Repeated,
    Reordered,
    Forged,
}

/// All that may become of a request. Anything else fails the test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Right,
    Aborted,
    /// By the monitor, or by the caller who got the answer.
    Refused,
    /// The host has kept the answer from its caller, or has asked for something else.
    Unanswered,
    Stopped,
}

const OUTCOMES: [Outcome; 5] =
    [Outcome::Right, Outcome::Aborted, Outcome::Refused, Outcome::Unanswered, Outcome::Stopped];

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    faults: BTreeMap<(Fault, Outcome), u64>,
    /// Requests, with or without a fault.
    pub requests: BTreeMap<Outcome, u64>,
    /// Calls whose output was checked: those in no session, and those in one.
    pub right_calls: [u64; 2],
    pub stops: BTreeMap<String, u64>,
    pub episodes: u64,
}

impl Tally {
    pub fn add(&mut self, faults: &[Fault], outcome: Outcome) {
        faults.iter().for_each(|&fault| *self.faults.entry((fault, outcome)).or_default() += 1);
        *self.requests.entry(outcome).or_default() += 1;
    }

    pub fn count(&self, is_meant: impl Fn(Fault, Outcome) -> bool) -> u64 {
        self.faults.iter().filter(|(it, _)| is_meant(it.0, it.1)).map(|(_, count)| count).sum()
    }

    pub fn total(&self) -> u64 {
        self.count(|_, _| true)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heads = OUTCOMES.map(|it| format!("{it:?}")).join(" | ");
        writeln!(f, "| Fault | {heads} |\n|---|{}", "--:|".repeat(OUTCOMES.len()))?;
        let mut rows: Vec<_> = self.faults.keys().map(|it| Some(it.0)).chain([None]).collect();
        rows.dedup();
        for row in rows {
            let count =
                |column| self.count(|fault, it| it == column && row.is_none_or(|it| it == fault));
            let name = row.map_or("All".into(), |it| format!("`{it:?}`"));
            writeln!(f, "| {name} | {} |", OUTCOMES.map(|it| count(it).to_string()).join(" | "))?;
        }
        for (reason, count) in &self.stops {
            writeln!(f, "{count} times, {reason}")?;
        }
        let ([alone, in_session], requests) =
            (self.right_calls, self.requests.values().sum::<u64>());
        writeln!(
            f,
            "{alone} calls outside a session and {in_session} in one had the right output."
        )?;
        write!(f, "{} faults in {requests} requests to {} VMs.", self.total(), self.episodes)
    }
}
