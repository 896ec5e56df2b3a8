//! Where a command's time went: as a table on standard error, and as a file that Perfetto opens.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use hushfire_client::{Phase, Profile};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::terminal;

const PHASES: [(Phase, &str); 7] = [
    (Phase::Sealing, "caller: sealing the request"),
    (Phase::Carrying, "the way there and back, and sealing the reply"),
    (Phase::Opening, "monitor: opening the request"),
    (Phase::Memory, "monitor: forks, page faults and copies"),
    (Phase::Function, "the function, with its system calls"),
    (Phase::Host, "host: blocks, errands and sleep"),
    (Phase::Checking, "caller: checking the reply"),
];

#[derive(Args)]
pub struct TraceArgs {
    /// Tell each step and its time on standard error
    #[arg(long, short)]
    verbose: bool,
    /// The same, with where the call's time went. Also write that to a file for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

/// Tells each step as it ends. It is silent unless asked.
pub struct Trace<'a> {
    options: &'a TraceArgs,
    start: Instant,
    /// When the last step ended.
    end: Duration,
    events: Vec<Value>,
}

impl TraceArgs {
    pub fn start(&self) -> Trace<'_> {
        Trace { options: self, start: Instant::now(), end: Duration::ZERO, events: Vec::new() }
    }
}

impl Trace<'_> {
    pub fn step(&mut self, what: impl Display) {
        let now = self.start.elapsed();
        self.span("", &what.to_string(), self.end, now - self.end);
        self.end = now;
    }

    /// Breaks up the call that the last step ended with, and writes the file.
    pub fn finish(mut self, profile: &Profile) -> Result<(), Failure> {
        let Some(path) = &self.options.trace else { return Ok(()) };
        // Phases take turns many times over, so each is drawn once, as its sum.
        let mut at = self.end.saturating_sub(profile.total());
        for (phase, name) in PHASES {
            self.span("  ", name, at, profile.time(phase));
            at += profile.time(phase);
        }
        let Profile { traps, exits, .. } = *profile;
        terminal::log(format!("{:16}{traps} traps, and {exits} turns to the host", "").as_bytes());
        let file =
            json!({ "traceEvents": self.events, "otherData": { "traps": traps, "exits": exits } });
        fs::write(path, file.to_string()).map_err(Failure::writing(path))
    }

    fn span(&mut self, indent: &str, name: &str, start: Duration, len: Duration) {
        if self.options.verbose || self.options.trace.is_some() {
            let [start, len] = [start, len].map(|time| time.as_secs_f64() * 1e6);
            terminal::log(format!("{:9.2} ms  {indent}{name}", len / 1e3).as_bytes());
            // A complete event of the Trace Event Format, in microseconds.
            self.events.push(
                json!({ "name": name, "ph": "X", "ts": start, "dur": len, "pid": 1, "tid": 1 }),
            );
        }
    }
}
