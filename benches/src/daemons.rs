//! Servers that a benchmark runs, in a directory that goes with them.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use tempfile::TempDir;

pub struct Daemons {
    processes: Vec<Child>,
    /// On the disk that the build is on, since `/tmp` may be in memory.
    directory: TempDir,
}

impl Daemons {
    pub fn new() -> Result<Self> {
        let directory = tempfile::tempdir_in(env::current_exe()?.with_file_name(""))?;
        Ok(Self { processes: Vec::new(), directory })
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// `hushfire` in that directory, with SNP simulated.
    pub fn hushfire(&self, arguments: &str) -> Result<Command> {
        let mut command = Command::new(env::current_exe()?.with_file_name("hushfire"));
        command.args(arguments.split(' ')).arg("--simulate").current_dir(&self.directory);
        Ok(command)
    }

    pub fn spawn(&mut self, command: &mut Command) -> Result<&mut Child> {
        let log = File::options().append(true).create(true).open(self.directory().join("log"))?;
        Ok(self.processes.push_mut(command.stderr(log).spawn()?))
    }
}

impl Drop for Daemons {
    fn drop(&mut self) {
        for process in &mut self.processes {
            // It may have ended by itself.
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}

/// What a command prints, if it succeeds.
pub fn output(command: &mut Command) -> Result<String> {
    let ended = command.output()?;
    ensure!(ended.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ended.stderr));
    Ok(String::from_utf8(ended.stdout)?)
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

pub fn wait_for(address: SocketAddr) -> Result<()> {
    let start = Instant::now();
    while TcpStream::connect(address).is_err() {
        ensure!(start.elapsed() < Duration::from_secs(10), "nothing listens on {address}");
        thread::sleep(Duration::from_micros(500));
    }
    Ok(())
}
