//! Log lines in Firecracker's format, on standard output.

use std::io::Write;
use std::time::SystemTime;

use log::{LevelFilter, Log, Metadata, Record, SetLoggerError};

/// Sends the process's log to standard output, marked with the instance's `id`.
pub fn install(id: &str) -> Result<(), SetLoggerError> {
    log::set_logger(Box::leak(Box::new(Logger { id: id.to_owned() })))?;
    log::set_max_level(LevelFilter::Info);
    Ok(())
}

struct Logger {
    id: String,
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        let thread = std::thread::current();
        let text = one_line(&record.args().to_string());
        let line = format!("{} [{}:{}] {text}\n", now(), self.id, thread.name().unwrap_or("-"));
        // A log that nobody reads any more is no reason to stop a VM.
        let _ = std::io::stdout().write_all(line.as_bytes());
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
