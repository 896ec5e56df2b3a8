//! Drives `fork_server.py`, which times itself so that our pipes to it do not count against it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, bail};

use crate::workload::{self, Event, FUNCTION_FILE};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fork_server.py");

/// The times of one call, from its fork.
pub struct Times {
    pub to_result: Duration,
    pub to_reaped: Duration,
}

pub struct ForkServer {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl ForkServer {
    pub fn start() -> Result<Self> {
        let mut command = Command::new(workload::python()?);
        command.args(["-I", "-S", SCRIPT, FUNCTION_FILE]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(process.stdout.take().expect("it is piped"));
        Ok(Self { process, answers })
    }

    pub fn call(&mut self) -> Result<Times> {
        let event = Event::fresh();
        let requests = self.process.stdin.as_mut().expect("it is piped");
        requests.write_all(format!("{}\n", event.json).as_bytes())?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        let [to_result, to_reaped, result] = answer.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            bail!("the fork server stopped");
        };
        event.check(result.as_bytes())?;
        let time = |nanos: &str| nanos.parse().map(Duration::from_nanos);
        Ok(Times { to_result: time(to_result)?, to_reaped: time(to_reaped)? })
    }
}

impl Drop for ForkServer {
    fn drop(&mut self) {
        // Waiting closes its standard input, which ends it.
        let _ = self.process.wait();
    }
}
