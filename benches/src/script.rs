//! A peer written in Python, which answers each line that it is sent with one line.
//!
//! It times itself, so that our pipes to it do not count against it.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Result, ensure};

use crate::workload;

pub struct Script {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Script {
    /// Starts the file `name` in the benchmarks' directory.
    pub fn start(name: &str, arguments: &[&str]) -> Result<Self> {
        let mut command = Command::new(workload::python()?);
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
        command.args(["-I", "-S"]).arg(path).args(arguments);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(process.stdout.take().expect("it is piped"));
        Ok(Self { process, answers })
    }

    pub fn ask(&mut self, line: &str) -> Result<String> {
        let requests = self.process.stdin.as_mut().expect("it is piped");
        requests.write_all(format!("{line}\n").as_bytes())?;
        let mut answer = String::new();
        ensure!(self.answers.read_line(&mut answer)? > 0, "the peer stopped");
        Ok(answer)
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        // Waiting closes its standard input, which ends it.
        let _ = self.process.wait();
    }
}
