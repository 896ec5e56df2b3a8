//! Nodes that follow a broker, and pull from a registry. tests/cluster has them under Nomad.

mod balancing;
mod broker;
mod following;
mod registry;

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use self::registry::Registry;
use crate::common::{Daemon, free_address, hushfire, succeeds};
use crate::node::{Node, eventually};

/// A provider with a broker, and an operator with a registry.
pub struct Fleet {
    pub registry: Registry,
    pub provider: String,
    pub broker_key: String,
    broker_address: SocketAddr,
    broker: Option<Daemon>,
    directory: TempDir,
}

impl Fleet {
    pub fn new() -> Self {
        let mut fleet = Self {
            registry: Registry::start(),
            provider: String::new(),
            broker_key: String::new(),
            broker_address: free_address(),
            broker: None,
            directory: tempfile::tempdir().unwrap(),
        };
        fleet.provider = fleet.run("key new provider.key --simulate");
        fleet.broker_key = fleet.run("broker key broker.key --simulate");
        let (providers, operators) = ([&fleet.provider], [fleet.run("key new operator.key")]);
        let config = json!({"version": 1, "key_path": "broker.key", "providers": providers, "operators": operators});
        fs::write(fleet.path("broker.json"), config.to_string()).unwrap();
        fs::write(fleet.path("auth.json"), fleet.registry.logins()).unwrap();
        fleet.start_broker();
        fleet
    }

    pub fn start_broker(&mut self) {
        let address = self.broker_address;
        let mut serve =
            self.command(&format!("broker serve broker.json --simulate --listen {address}"));
        let log = File::create(self.path("log")).unwrap();
        self.broker = Some(Daemon(serve.stderr(log).spawn().unwrap()));
        eventually("the broker", || TcpStream::connect(address).is_ok());
    }

    pub fn broker_url(&self) -> String {
        format!("http://{}", self.broker_address)
    }

    pub fn path(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = hushfire(arguments.split_whitespace());
        command.current_dir(&self.directory).env("HUSHFIRE_KEY", "provider.key");
        command.env("REGISTRY_AUTH_FILE", "auth.json");
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        succeeds(&mut self.command(arguments)).trim_end().into()
    }

    /// The command that deploys the file `f.py`.
    pub fn deployment(&self, flags: &str) -> Command {
        let (registry, broker, key) = (self.registry.url(), self.broker_url(), &self.broker_key);
        let to = format!("--registry {registry} --broker {broker} --broker-key {key}");
        self.command(&format!("deploy f.py --simulate {to} {flags}"))
    }

    #[track_caller]
    pub fn deploy(&self, source: &str, flags: &str) -> String {
        fs::write(self.path("f.py"), source).unwrap();
        succeeds(&mut self.deployment(flags)).trim_end().into()
    }

    /// With `flags` before these, so that their registries are tried first.
    pub fn node_flags(&self, flags: &str) -> String {
        let (follow, registry) = (self.broker_url(), self.registry.url());
        let [key, logins] = ["operator.key", "auth.json"].map(|it| self.path(it));
        let secrets = format!("--operator-key {key} --registry-auth {logins}");
        format!("{flags} --follow {}={follow} --registry {registry} {secrets}", self.provider)
    }

    pub fn node(&self, flags: &str) -> Node {
        Node::start(&self.node_flags(flags))
    }
}
