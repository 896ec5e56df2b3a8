//! The host's part in [maintenance procedures](hushfire_protocol::maintenance).
//!
//! The protocols are the monitor's. The host only serves their turns: it carries frames on a
//! `stream`, reaches brokers, holds the workers for a `pause`, and keeps to a CPU budget.

mod pause;
mod procedure;
mod stream;
mod write_behind;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use hushfire_host::post;
use hushfire_host::sync::lock;
use hushfire_protocol::trust::grant::GRANTS_PATH;
use serde::{Deserialize, Serialize};

pub use self::procedure::Procedure;
pub use self::stream::Stream;
use super::Error;

/// In percent of one CPU. No procedure has more than two threads.
const FULL_BUDGET: u32 = 200;

/// The answer to `GET /monitor/maintenance`.
#[derive(Clone, Serialize)]
pub struct Settings {
    /// Unix sockets that lead to brokers. The VMM itself never opens a network socket.
    pub brokers: Vec<PathBuf>,
    /// How much of one CPU a procedure may use.
    cpu_percent: u32,
}

/// The body of `PATCH /monitor/maintenance`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Update {
    brokers: Option<Vec<PathBuf>>,
    cpu_percent: Option<u32>,
}

/// The operator's settings, which may change at any time.
pub struct Maintenance(Mutex<Settings>);

impl Default for Maintenance {
    fn default() -> Self {
        Self(Settings { brokers: Vec::new(), cpu_percent: FULL_BUDGET }.into())
    }
}

impl Maintenance {
    pub fn settings(&self) -> MutexGuard<'_, Settings> {
        lock(&self.0)
    }

    pub fn update(&self, Update { brokers, cpu_percent }: Update) -> Result<(), Error> {
        let mut settings = self.settings();
        settings.cpu_percent = match cpu_percent.unwrap_or(settings.cpu_percent) {
            percent @ 1..=FULL_BUDGET => percent,
            _ => return Err(Error::Budget),
        };
        brokers.into_iter().for_each(|brokers| settings.brokers = brokers);
        Ok(())
    }

    /// Takes the brokers that a snapshot has recorded, unless the operator has named any.
    pub fn default_to(&self, brokers: Vec<PathBuf>) {
        let mut settings = self.settings();
        if settings.brokers.is_empty() {
            settings.brokers = brokers;
        }
    }

    /// Each is asked in turn, since a broker refuses what names another.
    fn ask_broker(&self, application: &[u8]) -> io::Result<Vec<u8>> {
        let (brokers, mut failures) = (self.settings().brokers.clone(), Vec::new());
        for path in brokers {
            let stream = connect(&path).map_err(post::unreachable);
            match stream.and_then(|it| post::post(it, ("broker", GRANTS_PATH), application)) {
                Ok(grant) => return Ok(grant),
                Err(why) => failures.push(format!("at {path:?}, {why}")),
            }
        }
        if failures.is_empty() {
            failures
                .push("it needs a broker, and PATCH /monitor/maintenance has named none".into());
        }
        Err(io::Error::other(failures.join("; ")))
    }
}

fn connect(path: &Path) -> io::Result<UnixStream> {
    let stream = UnixStream::connect(path)?;
    stream::set_patience(&stream, post::TIMEOUT).map(|()| stream)
}
