//! The options that give a call its input.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use hushfire_client::{Encoding, Payload};
use hushfire_protocol::trustlet::MAX_DATA_SIZE;
use hushfire_vmm::input::{self, Input};
use serde::de::IgnoredAny;

use crate::failure::Failure;

/// The longest timeout, in seconds: a day.
const MAX_TIMEOUT: f64 = 86_400.0;

#[derive(Args)]
pub struct EventArgs {
    /// The function's event
    #[arg(long, value_name = "JSON", default_value = "{}", allow_negative_numbers = true)]
    input: String,
    /// Read the event from a file, or from /dev/stdin
    #[arg(long, value_name = "FILE", conflicts_with = "input")]
    input_file: Option<PathBuf>,
    /// Pass that file as bytes, and not as JSON
    #[arg(long, requires = "input_file")]
    raw: bool,
}

pub struct Event {
    encoding: Encoding,
    bytes: Vec<u8>,
}

impl EventArgs {
    pub fn read(&self) -> Result<Event, Failure> {
        let bytes = match &self.input_file {
            Some(path) => Input::new("input", path).read_stream(MAX_DATA_SIZE as u64)?,
            None => self.input.clone().into(),
        };
        if self.raw {
            return Ok(Event { encoding: Encoding::Raw, bytes });
        }
        let refuse = |why: &str| Failure::Usage(format!("the input is not JSON: {why}"));
        let text = input::text(&bytes).ok_or_else(|| refuse("it is not UTF-8 text"))?;
        check_json(&text).map_err(|error| refuse(&error.to_string()))?;
        let bytes = match text {
            Cow::Borrowed(text) if text.len() == bytes.len() => bytes,
            text => text.into_owned().into(),
        };
        Ok(Event { encoding: Encoding::Json, bytes })
    }
}

impl Event {
    pub fn payload(&self) -> Payload<'_> {
        Payload { encoding: self.encoding, bytes: &self.bytes }
    }
}

pub fn check_json(text: &str) -> serde_json::Result<()> {
    serde_json::from_str(text).map(|IgnoredAny| ())
}

pub fn timeout(seconds: &str) -> Result<Duration, String> {
    let seconds = seconds.parse().ok().filter(|it| (0.001..=MAX_TIMEOUT).contains(it));
    seconds.map(Duration::from_secs_f64).ok_or(format!("give seconds, from 0.001 to {MAX_TIMEOUT}"))
}
