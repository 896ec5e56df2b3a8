//! Putting a line of metrics together and writing it, as a signal handler may: with no allocation.

use std::fs::File;
use std::io::{self, Write};
use std::time::SystemTime;

use super::counters::Counts;
use super::devices::{self, Device};

/// More than the keys and numbers of the most devices take.
const ROOM: usize = 64 << 10;

/// Where the lines go.
pub struct Destination {
    file: File,
    /// The operator's fields, as JSON that follows another field.
    labels: String,
    /// What the file has yet to take of the last line. A FIFO may take part of a long one.
    unwritten: Vec<u8>,
}

impl Destination {
    pub fn new(file: File, labels: String) -> Self {
        Self { file, unwritten: Vec::with_capacity(ROOM + labels.len()), labels }
    }

    /// Writes a line. Unless some of it is taken, its counts go into the next.
    pub fn write_line(&mut self, devices: &mut [Device]) -> io::Result<()> {
        self.finish_line()?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (mut counts, line) = (Counts::read(), &mut self.unwritten);
        write!(line, "{{\"utc_timestamp_ms\":{}{}", now.as_millis(), self.labels)?;
        counts.write(line)?;
        devices::write(devices, line)?;
        writeln!(line, "}}")?;

        let len = line.len();
        let written = self.finish_line();
        if self.unwritten.len() == len {
            self.unwritten.clear();
        } else {
            counts.retire();
            devices.iter().for_each(Device::retire);
        }
        written
    }

    fn finish_line(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            match self.file.write(&self.unwritten)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                taken => drop(self.unwritten.drain(..taken)),
            }
        }
        Ok(())
    }
}

/// Writes one key of a line, with its numbers.
pub fn write_group<'a>(
    out: &mut impl Write,
    key: &str,
    numbers: impl Iterator<Item = (&'a str, u64)>,
) -> io::Result<()> {
    write!(out, ",\"{key}\":")?;
    for (index, (name, number)) in numbers.enumerate() {
        write!(out, "{}\"{name}\":{number}", if index == 0 { '{' } else { ',' })?;
    }
    write!(out, "}}")
}
