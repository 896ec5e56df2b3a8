//! The same Redis twice: as a service behind a tunnel, and as a process of this machine.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::TempDir;

/// Debian's one program for the server and its tools. It goes by the name that it is given.
const REDIS: &str = "/usr/bin/redis-check-rdb";
/// It saves only when it is asked to.
const ARGUMENTS: [&str; 2] = ["--save", ""];

pub struct Server {
    pub address: SocketAddr,
    /// For `redis-benchmark`.
    pub options: &'static [&'static str],
    processes: Vec<Child>,
    /// On the disk that the build is on, since `/tmp` may be in memory.
    directory: TempDir,
}

impl Server {
    pub fn service() -> Result<Self> {
        let (mut server, node) = (Self::new()?, free_address()?);
        let service =
            json!({ "path": "redis", "service": { "port": 6379, "arguments": ARGUMENTS } });
        let manifest =
            json!({ "name": "redis", "memory_mib": 2048, "functions": { "redis": service } });
        fs::write(server.directory.path().join("redis.json"), manifest.to_string())?;
        let program = env::current_exe()?.with_file_name("hushfire");
        let directory = server.directory.path().to_owned();
        let hushfire = |arguments: &str| {
            let mut command = Command::new(&program);
            command.args(arguments.split(' ')).arg("--simulate").current_dir(&directory);
            command.env("HUSHFIRE_NODE", format!("http://{node}")).env("HUSHFIRE_KEY", "key");
            command
        };
        server.spawn(&mut hushfire(&format!("serve --no-jail --state state --listen {node}")))?;
        wait_for(node)?;
        output(&mut hushfire("key new key"))?;
        let hash = output(&mut hushfire("deploy redis.json --token-file state/token"))?;
        let mut tunnel = hushfire(&format!("tunnel {} --listen {}", hash.trim(), server.address));
        let said = server.spawn(tunnel.stdout(Stdio::piped()))?.stdout.take().expect("it is piped");
        BufReader::new(said).lines().next().context("the tunnel has ended")??;
        Ok(server)
    }

    pub fn native(with_tls: bool) -> Result<Self> {
        let mut server = Self::new()?;
        let (mut redis, port) = (Command::new("./redis"), server.address.port().to_string());
        redis.current_dir(&server.directory).args(ARGUMENTS).args(["--bind", "127.0.0.1"]);
        if with_tls {
            let request = "req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=redis";
            output(
                Command::new("openssl").args(request.split(' ')).current_dir(&server.directory),
            )?;
            redis.args("--tls-cert-file cert --tls-key-file key --tls-auth-clients no".split(' '));
            redis.args(["--port", "0", "--tls-port", &port]);
            server.options = &["--tls", "--insecure"];
        } else {
            redis.args(["--port", &port]);
        }
        server.spawn(redis.stdout(Stdio::null()))?;
        wait_for(server.address).map(|()| server)
    }

    fn new() -> Result<Self> {
        let directory = tempfile::tempdir_in(env::current_exe()?.with_file_name(""))?;
        fs::copy(REDIS, directory.path().join("redis"))
            .context("Debian's redis-tools is missing")?;
        Ok(Self { address: free_address()?, options: &[], processes: Vec::new(), directory })
    }

    fn spawn(&mut self, command: &mut Command) -> Result<&mut Child> {
        let log =
            File::options().append(true).create(true).open(self.directory.path().join("log"))?;
        self.processes.push(command.stderr(log).spawn()?);
        Ok(self.processes.last_mut().expect("it has just been added"))
    }
}

impl Drop for Server {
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

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

fn wait_for(address: SocketAddr) -> Result<()> {
    let start = Instant::now();
    while TcpStream::connect(address).is_err() {
        ensure!(start.elapsed() < Duration::from_secs(10), "nothing listens on {address}");
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
