//! The same Redis twice: as a service behind a tunnel, and as a process of this machine.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::json;

use crate::daemons::{Daemons, free_address, output, wait_for};

/// Debian's one program for the server and its tools. It goes by the name that it is given.
const REDIS: &str = "/usr/bin/redis-check-rdb";
/// It saves only when it is asked to.
const ARGUMENTS: [&str; 2] = ["--save", ""];

pub struct Server {
    pub address: SocketAddr,
    /// For `redis-benchmark`.
    pub options: &'static [&'static str],
    daemons: Daemons,
}

impl Server {
    pub fn service() -> Result<Self> {
        let (mut server, node) = (Self::new()?, free_address()?);
        let service =
            json!({ "path": "redis", "service": { "port": 6379, "arguments": ARGUMENTS } });
        let manifest =
            json!({ "name": "redis", "memory_mib": 2048, "functions": { "redis": service } });
        let Self { address, daemons, .. } = &mut server;
        fs::write(daemons.directory().join("redis.json"), manifest.to_string())?;
        let mut serve =
            daemons.hushfire(&format!("serve --no-jail --state state --listen {node}"))?;
        daemons.spawn(&mut serve).and_then(|_| wait_for(node))?;
        output(&mut daemons.hushfire("key new key")?)?;
        let client =
            |words: &str| daemons.hushfire(&format!("{words} --node http://{node} --key key"));
        let hash = output(&mut client("deploy redis.json --token-file state/token")?)?;
        let mut tunnel = client(&format!("tunnel {} --listen {address}", hash.trim()))?;
        let said =
            daemons.spawn(tunnel.stdout(Stdio::piped()))?.stdout.take().expect("it is piped");
        BufReader::new(said).lines().next().context("the tunnel has ended")??;
        Ok(server)
    }

    pub fn native(with_tls: bool) -> Result<Self> {
        let mut server = Self::new()?;
        let (mut redis, port) = (Command::new("./redis"), server.address.port().to_string());
        redis.current_dir(server.daemons.directory()).args(ARGUMENTS).args(["--bind", "127.0.0.1"]);
        if with_tls {
            let request = "req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=redis";
            output(
                Command::new("openssl")
                    .args(request.split(' '))
                    .current_dir(server.daemons.directory()),
            )?;
            redis.args("--tls-cert-file cert --tls-key-file key --tls-auth-clients no".split(' '));
            redis.args(["--port", "0", "--tls-port", &port]);
            server.options = &["--tls", "--insecure"];
        } else {
            redis.args(["--port", &port]);
        }
        server.daemons.spawn(redis.stdout(Stdio::null()))?;
        wait_for(server.address).map(|()| server)
    }

    fn new() -> Result<Self> {
        let daemons = Daemons::new()?;
        let copied = fs::copy(REDIS, daemons.directory().join("redis"));
        copied.context("Debian's redis-tools is missing")?;
        Ok(Self { address: free_address()?, options: &[], daemons })
    }
}
