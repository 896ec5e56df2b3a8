//! A `firecracker` that is driven through its API.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use hushfire_client::Connection;
use serde_json::Value;

/// It has answered a request, and lives until this is dropped.
pub struct Process {
    pub child: Child,
    pub api: Connection,
    socket: PathBuf,
}

impl Process {
    /// Starts `program` in `directory`, with its socket there as `name`.
    pub fn spawn(program: &Path, (directory, name): (&Path, &str), console: Stdio) -> Result<Self> {
        let socket = directory.join(name);
        // An earlier process may have left it.
        let _ = fs::remove_file(&socket);
        let mut command = Command::new(program);
        command.arg("--api-sock").arg(&socket).current_dir(directory);
        let child = command.stdin(Stdio::null()).stdout(console).spawn();
        let mut child = child.with_context(|| format!("cannot start {program:?}"))?;
        let api = Connection::to_child(&socket, &mut child)?;
        let mut process =
            Self { child, api: api.with_context(|| format!("{program:?} has no API"))?, socket };
        process.ask("GET", "/", &Value::Null)?;
        Ok(process)
    }

    pub fn ask(&mut self, method: &str, route: &str, body: &Value) -> Result<Value> {
        self.api.request_json(method, route, body).with_context(|| format!("{method} {route}"))
    }

    /// Another connection.
    pub fn connect(&self) -> Result<Connection> {
        Ok(Connection::open(&self.socket)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
