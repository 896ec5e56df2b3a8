//! Log lines in Firecracker's format, on standard output or in a file.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::SystemTime;

use hushfire_host::sync::lock;
use log::{LevelFilter, Log, Metadata, Record, SetLoggerError};
use serde::{Deserialize, Serialize};

use crate::metrics::Counter;
use crate::output::{self, OutputError};

static SETTINGS: Mutex<Settings> = Mutex::new(Settings {
    file: None,
    show_level: false,
    show_origin: false,
    module: String::new(),
});

struct Settings {
    file: Option<File>,
    show_level: bool,
    show_origin: bool,
    module: String,
}

/// The body of `PUT /logger`. What it leaves out stays as it is.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct LoggerConfig {
    /// The file or FIFO to write to.
    pub log_path: Option<PathBuf>,
    /// The least important kind of line to write.
    pub level: Option<String>,
    /// Whether a line shows its level.
    pub show_level: Option<bool>,
    /// Whether a line shows its source file and line.
    pub show_log_origin: Option<bool>,
    /// Keeps only the lines of modules whose paths start with this.
    pub module: Option<String>,
}

/// Why the log cannot be configured.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the log level {0:?} is none of Off, Error, Warning, Info, Debug and Trace")]
    Level(String),
    #[error(transparent)]
    Open(#[from] OutputError),
}

/// Sends the process's log to standard output, marked with the instance's `id`.
pub fn install(id: &str) -> Result<(), SetLoggerError> {
    // This loads the time zone, which a thread that may open no file could not do later.
    now();
    log::set_logger(Box::leak(Box::new(Logger { id: id.to_owned() })))?;
    log::set_max_level(LevelFilter::Info);
    Ok(())
}

/// Changes all that `config` names or, after an error, nothing.
pub fn configure(config: LoggerConfig) -> Result<(), Error> {
    let level = config.level.map(parse_level).transpose()?;
    let file = config.log_path.map(|path| output::open("log file", &path)).transpose()?;
    let mut settings = settings();
    log::set_max_level(level.unwrap_or(log::max_level()));
    settings.file = file.or(settings.file.take());
    settings.show_level = config.show_level.unwrap_or(settings.show_level);
    settings.show_origin = config.show_log_origin.unwrap_or(settings.show_origin);
    if let Some(module) = config.module {
        settings.module = module;
    }
    Ok(())
}

/// Whether the log goes somewhere other than standard output.
pub fn has_file() -> bool {
    settings().file.is_some()
}

/// Adds `line` to the log's file as it is, unless that would wait. It is for signal handlers.
pub(crate) fn write_last_words(line: &[u8]) {
    if let Ok(Settings { file: Some(file), .. }) = SETTINGS.try_lock().as_deref_mut() {
        let _ = file.write_all(line);
    }
}

fn parse_level(name: String) -> Result<LevelFilter, Error> {
    if name.eq_ignore_ascii_case("Warning") {
        return Ok(LevelFilter::Warn);
    }
    name.parse().map_err(|_| Error::Level(name))
}

fn settings() -> MutexGuard<'static, Settings> {
    lock(&SETTINGS)
}

struct Logger {
    id: String,
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        let text = one_line(&record.args().to_string());
        let mut settings = settings();
        if !record.target().starts_with(&settings.module) {
            return;
        }
        let mut source = format!("{}:{}", self.id, std::thread::current().name().unwrap_or("-"));
        if settings.show_level {
            source += &format!(":{}", record.level());
        }
        if settings.show_origin {
            source += &format!(":{}:{}", record.file().unwrap_or("?"), record.line().unwrap_or(0));
        }
        let line = format!("{} [{source}] {text}\n", now());
        let written = match &mut settings.file {
            Some(file) => file.write_all(line.as_bytes()),
            None => io::stdout().write_all(line.as_bytes()),
        };
        // A log that nobody reads any more is no reason to stop a VM.
        if written.is_err() {
            Counter::MissedLogLines.add(1);
        }
    }

    fn flush(&self) {}
}

/// Escapes control characters, so that text from a user or a guest cannot forge a line.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// The local time, as `YYYY-MM-DDTHH:MM:SS.nnnnnnnnn`.
fn now() -> String {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let seconds = since_epoch.as_secs() as libc::time_t;
    // SAFETY: `tm` is integers and a raw pointer, for which zeros are valid. `localtime_r` reads
    // and writes only the two locals, and this process never changes the environment that it reads.
    let time = unsafe {
        let mut time: libc::tm = std::mem::zeroed();
        libc::localtime_r(&seconds, &mut time);
        time
    };
    format!(
        "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:09}",
        time.tm_year + 1900,
        time.tm_mon + 1,
        time.tm_mday,
        time.tm_hour,
        time.tm_min,
        time.tm_sec,
        since_epoch.subsec_nanos(),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_cannot_start_a_line_or_steer_a_terminal() {
        assert_eq!(super::one_line("é\r\n\x1b[2J"), "é\\r\\n\\u{1b}[2J");
    }
}
