//! Drives `fork_server.py`.

use std::time::Duration;

use anyhow::Result;

use crate::peer::Peer;
use crate::workload::{Event, FUNCTION_FILE};

/// The times of one call, from its fork.
pub struct Times {
    pub to_result: Duration,
    pub to_reaped: Duration,
}

pub struct ForkServer(Peer);

impl ForkServer {
    pub fn start() -> Result<Self> {
        Peer::script("fork_server.py", FUNCTION_FILE).map(Self)
    }

    pub fn call(&mut self) -> Result<Times> {
        let event = Event::fresh();
        let ([to_result, to_reaped], result) = self.0.call(&event.json)?;
        event.check(result.as_bytes())?;
        Ok(Times { to_result, to_reaped })
    }
}
