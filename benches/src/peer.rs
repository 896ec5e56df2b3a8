//! A program that answers events and times itself, so that our pipes do not count against it.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::workload;

pub struct Peer {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Peer {
    /// Starts the file `name` in the benchmarks' directory, on the standard library alone.
    pub fn script(name: &str, argument: &str) -> Result<Self> {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
        Self::start(Command::new(workload::python()?).args(["-I", "-S"]).arg(path).arg(argument))
    }

    pub fn start(command: &mut Command) -> Result<Self> {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(process.stdout.take().expect("it is piped"));
        Ok(Self { process, answers })
    }

    /// Sends a line. The answer is a line too: times in nanoseconds, then the result.
    pub fn call<const TIMES: usize>(&mut self, event: &str) -> Result<([Duration; TIMES], String)> {
        let requests = self.process.stdin.as_mut().expect("it is piped");
        requests.write_all(format!("{event}\n").as_bytes())?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        let (mut times, mut rest) = ([Duration::ZERO; TIMES], answer.as_str());
        for time in &mut times {
            let (nanos, after) = rest.split_once([' ', '\n']).context("the peer stopped")?;
            (*time, rest) = (Duration::from_nanos(nanos.parse()?), after);
        }
        Ok((times, rest.trim_end().into()))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Waiting closes its standard input, which ends it.
        let _ = self.process.wait();
    }
}
