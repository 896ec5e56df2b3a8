//! Metrics in Firecracker's format: a line of JSON every minute, on request, and at the end.

mod counters;
mod devices;
mod line;
mod snp;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;
use std::{io, panic, thread};

use hushfire_host::sync::lock;
use hushfire_sev::ConfidentialVm;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub(crate) use self::counters::Counter;
pub(crate) use self::devices::{Device, Kind};
use self::line::Destination;
use crate::output::{self, OutputError};
use crate::seccomp::{self, Role};

const PERIOD: Duration = Duration::from_secs(60);

static SINK: Mutex<Sink> = Mutex::new(Sink { destination: None, devices: Vec::new(), vm: None });

struct Sink {
    destination: Option<Destination>,
    devices: Vec<Device>,
    vm: Option<snp::Watched>,
}

/// The body of `PUT /metrics`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct MetricsConfig {
    /// The file or FIFO to write to.
    pub metrics_path: PathBuf,
    /// Whether each line has the VM's id.
    #[serde(default)]
    pub emit_id: bool,
    /// What else each line is to say.
    pub properties: Option<BTreeMap<String, String>>,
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

/// Gives the metrics their destination, once. `id` is the VM's.
pub fn configure(config: &MetricsConfig, id: &str) -> Result<(), Error> {
    let mut sink = sink();
    if sink.destination.is_some() {
        return Err(Error::Configured);
    }
    let file = output::open("metrics file", &config.metrics_path)?;
    let thread = thread::Builder::new().name("fc_metrics".to_owned());
    thread.spawn(flush_periodically).map_err(Error::Thread)?;
    let id = config.emit_id.then(|| format!(",\"id\":{}", json!(id)));
    let properties = config.properties.as_ref().map(|it| format!(",\"properties\":{}", json!(it)));
    sink.destination = Some(Destination::new(file, id.into_iter().chain(properties).collect()));
    count_panics();
    Ok(())
}

/// Puts a started VM's devices in each line from now on.
pub(crate) fn add_devices(devices: Vec<Device>) {
    sink().devices.extend(devices);
}

/// Puts a launched VM's counts in each line from now on.
pub(crate) fn add_confidential_vm(vm: ConfidentialVm) {
    sink().vm = Some(snp::Watched::new(vm));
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

/// A panic aborts the process, so it is reported at once.
fn count_panics() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        Counter::Panics.add(1);
        flush_without_waiting();
        print(panic);
    }));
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
    lock(&SINK)
}

impl Sink {
    fn flush(&mut self) -> io::Result<()> {
        let Some(destination) = &mut self.destination else { return Ok(()) };
        self.vm.iter_mut().for_each(snp::Watched::catch_up);
        destination.write_line(&mut self.devices).inspect_err(|_| Counter::MissedMetrics.add(1))
    }
}
