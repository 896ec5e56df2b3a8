//! Metrics in Firecracker's format: a line of JSON every minute, on request, and at the end.

mod counters;

use std::fs::File;
use std::io::{self, Cursor, Write};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub(crate) use self::counters::Counter;
use self::counters::Counts;
use crate::output::{self, OutputError};
use crate::seccomp::{self, Role};

const PERIOD: Duration = Duration::from_secs(60);

static SINK: Mutex<Sink> = Mutex::new(Sink { file: None, line: [0; libc::PIPE_BUF] });

struct Sink {
    file: Option<File>,
    /// A FIFO takes a write of this size whole or not at all.
    line: [u8; libc::PIPE_BUF],
}

/// The body of `PUT /metrics`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct MetricsConfig {
    /// The file or FIFO to write to.
    pub metrics_path: PathBuf,
}

/// Why metrics cannot be written.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the metrics have a destination already, and it cannot be changed")]
    Configured,
    #[error(transparent)]
    Open(#[from] OutputError),
    #[error("cannot start the metrics' thread: {0}")]
    Thread(io::Error),
    #[error("cannot write the metrics: {0}")]
    Write(io::Error),
}

/// Gives the metrics their destination, once.
pub fn configure(config: &MetricsConfig) -> Result<(), Error> {
    let mut sink = sink();
    if sink.file.is_some() {
        return Err(Error::Configured);
    }
    let file = output::open("metrics file", &config.metrics_path)?;
    let thread = thread::Builder::new().name("fc_metrics".to_owned());
    thread.spawn(flush_periodically).map_err(Error::Thread)?;
    sink.file = Some(file);
    Ok(())
}

/// Writes a line, if there is a destination.
pub fn flush() -> Result<(), Error> {
    sink().flush().map_err(Error::Write)
}

/// The same, for a signal handler: it gives up if a line is being written.
pub(crate) fn flush_without_waiting() {
    let _ = SINK.try_lock().map(|mut sink| sink.flush());
}

/// Records how long the process has taken to start.
pub fn record_startup(wall_us: u64, cpu_us: u64) {
    Counter::StartupTime.add(wall_us);
    Counter::StartupCpuTime.add(cpu_us);
}

fn flush_periodically() {
    if let Err(error) = seccomp::confine(Role::Worker) {
        return log::error!("No metrics are written periodically: {error}");
    }
    loop {
        thread::sleep(PERIOD);
        // What a missed line held goes into the next.
        let _ = flush();
    }
}

fn sink() -> MutexGuard<'static, Sink> {
    SINK.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Sink {
    fn flush(&mut self) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (mut counts, mut line) = (Counts::read(), Cursor::new(&mut self.line[..]));
        counts.write(&mut line, now.as_millis())?;
        let written = file.write_all(&line.get_ref()[..line.position() as usize]);
        match written {
            Ok(()) => counts.retire(),
            Err(_) => Counter::MissedMetrics.add(1),
        }
        written
    }
}
