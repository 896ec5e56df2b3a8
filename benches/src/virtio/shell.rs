//! A guest's shell at the other end of a stream, which also carries its commands' data.

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::sample::timed;

pub struct Shell<S>(pub S);

impl<S: Read + Write> Shell<S> {
    /// The time until `command` has succeeded, while `partner` plays the host's part.
    pub fn time(
        &mut self,
        command: &str,
        partner: impl FnOnce(&mut S) -> Result<()>,
    ) -> Result<Duration> {
        // The shell reads ahead, so the data waits until it has said that it has the line.
        self.0.write_all(format!("printf '<'; {command} 2>/dev/null; printf $?\n").as_bytes())?;
        expect(&mut self.0, b'<')?;
        let work = || partner(&mut self.0).and_then(|()| expect(&mut self.0, b'0'));
        Ok(timed(work).map_err(|error| error.context(command.to_owned()))?.1)
    }
}

pub fn expect(stream: &mut impl Read, expected: u8) -> Result<()> {
    let mut byte = [0];
    stream.read_exact(&mut byte)?;
    ensure!(byte == [expected], "the guest sent {byte:?} in place of {expected}");
    Ok(())
}
