//! Drives `fork_server.py`.

use std::time::Duration;

use anyhow::{Result, bail};

use crate::script::Script;
use crate::workload::{Event, FUNCTION_FILE};

/// The times of one call, from its fork.
pub struct Times {
    pub to_result: Duration,
    pub to_reaped: Duration,
}

pub struct ForkServer(Script);

impl ForkServer {
    pub fn start() -> Result<Self> {
        Script::start("fork_server.py", &[FUNCTION_FILE]).map(Self)
    }

    pub fn call(&mut self) -> Result<Times> {
        let event = Event::fresh();
        let answer = self.0.ask(&event.json)?;
        let [to_result, to_reaped, result] = answer.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            bail!("the fork server said `{answer}`");
        };
        event.check(result.as_bytes())?;
        let time = |nanos: &str| nanos.parse().map(Duration::from_nanos);
        Ok(Times { to_result: time(to_result)?, to_reaped: time(to_reaped)? })
    }
}
