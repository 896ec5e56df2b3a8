//! A provider with a broker, and VMMs that can reach it.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use hushfire_client::remote::MaintenanceSpec;
use hushfire_client::{
    Caller, Claim, Connection, Demands, Deployment, Provider, ProviderKey, Realm, Release, Reply,
    Root, Status, Transport, TransportError, rng,
};
use hushfire_images::MONITOR;
use serde_json::{Value, json};

use crate::common::{
    Daemon, FUNCTION, MEMORY_MIB, TIMEOUT, free_address, function, hushfire, succeeds, text, zygote,
};
use crate::harness::{Directory, Firecracker, eventually, sum_of_metric};

pub const ALL: &[&str] = &["reclaim", "log", "snapshot", "migration"];

pub fn socat(from: &str, to: &str) -> Daemon {
    Daemon(Command::new("socat").args([from, to]).spawn().unwrap())
}

/// The monitor of a release that differs in its version, and so in every digest.
pub fn later_monitor() -> Vec<u8> {
    let mut image = MONITOR.to_vec();
    let version = memchr::memmem::find(&image, b"hushfire-monitor 0").unwrap();
    image[version + "hushfire-monitor ".len()] = b'9';
    image
}

pub fn later_release() -> Release {
    Release::new(later_monitor(), None).unwrap()
}

pub struct Fleet {
    pub key: ProviderKey,
    pub spec: MaintenanceSpec,
    _daemons: [Daemon; 2],
    pub directory: Directory,
}

impl Fleet {
    /// Its broker knows the images of [`later_monitor`] too.
    pub fn new() -> Self {
        let (key, address) = (ProviderKey::generate(Realm::Simulated, &mut rng()), free_address());
        let config = json!({"version": 1, "key_path": "broker.key", "providers": [hex::encode(key.public())]});
        let directory = (Directory::new().with("broker.json", config.to_string()))
            .with("later", later_monitor())
            .with("provider.key", key.to_bytes());
        let command = |line: &str| {
            let mut command = hushfire(line.split(' '));
            command.current_dir(directory.path(""));
            command
        };
        let broker_key = Some(succeeds(&mut command("broker key broker.key --simulate")));
        let mut serve = command(&format!(
            "broker serve broker.json --simulate --release later --listen {address}"
        ));
        let broker =
            Daemon(serve.stderr(File::create(directory.path("log")).unwrap()).spawn().unwrap());
        let socket = directory.path("broker.sock");
        let relay =
            socat(&format!("UNIX-LISTEN:{},fork", socket.display()), &format!("TCP:{address}"));
        eventually("the broker", || TcpStream::connect(address).ok().filter(|_| socket.exists()));
        let spec =
            MaintenanceSpec { allow: None, broker: Some(format!("http://{address}")), broker_key };
        Self { key, spec, _daemons: [broker, relay], directory }
    }

    /// Signs a deployment of `source`, which becomes the broker's current one.
    pub fn provide(&self, source: &str, allow: &[&str]) -> Provider {
        self.provide_with("test", source, allow, |_| {})
    }

    pub fn provide_with(
        &self,
        name: &str,
        source: &str,
        allow: &[&str],
        amend: impl FnOnce(&mut Deployment),
    ) -> Provider {
        let provider = self.sign(name, source, allow, amend);
        self.spec.register(&provider).map(|()| provider).unwrap()
    }

    /// The same, but the broker does not hear of it.
    pub fn sign(
        &self,
        name: &str,
        source: &str,
        allow: &[&str],
        amend: impl FnOnce(&mut Deployment),
    ) -> Provider {
        let allow = Some(allow.iter().map(ToString::to_string).collect());
        let (spec, demands) = (MaintenanceSpec { allow, ..self.spec.clone() }, Demands::default());
        let functions = vec![(function(source), zygote().digest)];
        let provider = Provider::with_key(&self.key, name, functions, |policy| {
            spec.amendment(&demands).unwrap()(policy);
            amend(policy);
        });
        provider.unwrap()
    }

    /// A VMM that has not started, with `image` as the monitor in its directory.
    pub fn vmm(&self, image: &[u8]) -> Vmm {
        let directory = Directory::new().with("monitor", image);
        let vmm = Vmm { process: directory.spawn(&["--metrics-path", "metrics"]) };
        vmm.process.connect();
        let brokers = [self.directory.path("none.sock"), self.directory.path("broker.sock")];
        vmm.ask("PATCH /monitor/maintenance", json!({ "brokers": brokers })).unwrap();
        vmm
    }

    /// One in which this release has booted.
    pub fn boot(&self, vcpu_count: u8) -> Vmm {
        self.vmm(MONITOR).boot(vcpu_count)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = hushfire(line.split(' '));
        command.current_dir(self.directory.path(""));
        command
    }
}

pub struct Vmm {
    pub process: Firecracker,
}

impl Vmm {
    pub fn path(&self, name: &str) -> PathBuf {
        self.process.directory.path(name)
    }

    pub fn connect(&self) -> Connection {
        Connection::open(&self.path("api.sock")).unwrap()
    }

    pub fn boot(self, vcpu_count: u8) -> Self {
        self.connect().boot_monitor("monitor".as_ref(), (MEMORY_MIB, vcpu_count), true).unwrap();
        self
    }

    /// Makes a request such as `"GET /"`.
    pub fn ask(&self, request: &str, body: Value) -> Result<Value, TransportError> {
        let (method, target) = request.split_once(' ').unwrap();
        Connection::open(&self.path("api.sock"))?.request_json(method, target, &body)
    }

    pub fn get(&self, path: &str) -> Value {
        self.ask(&format!("GET {path}"), Value::Null).unwrap()
    }

    /// Attests it.
    pub fn caller(&self, provider: &Provider) -> Caller {
        let vcpu_count = self.get("/machine-config")["vcpu_count"].as_u64().unwrap() as u8;
        let claim = Claim {
            memory_mib: MEMORY_MIB,
            vcpu_count,
            evidence: self.connect().evidence().unwrap(),
        };
        let demands = Demands { other_releases: vec![later_release()], ..Demands::default() };
        let monitor = Root::Simulator.attest(&claim, provider.deployment(), &demands).unwrap();
        Caller::new(provider.deployment().clone(), monitor).with_timeout(TIMEOUT)
    }

    pub fn deploy(&self, provider: &Provider) -> Caller {
        let (caller, mut api) = (self.caller(provider), self.connect());
        api.load_zygote(&zygote().path).unwrap();
        provider.deploy(&mut api, caller.monitor()).unwrap();
        caller
    }

    /// A sessionless call that has to succeed.
    #[track_caller]
    pub fn call(&self, caller: &Caller, input: &str) -> Reply {
        let reply = caller.call(&mut self.connect(), FUNCTION, input).unwrap();
        result(&reply);
        reply
    }

    /// The sum of a count so far.
    pub fn metric(&self, pointer: &str) -> u64 {
        self.ask("PUT /actions", json!({"action_type": "FlushMetrics"})).unwrap();
        sum_of_metric(&fs::read(self.path("metrics")).unwrap(), pointer)
    }

    /// Starts a call that never ends on each worker.
    pub fn occupy(&self, caller: &Caller, input: &str) -> Vec<crate::harness::Client> {
        let count = self.get("/monitor/workers")["ceiling"].as_u64().unwrap();
        let spin = |_| {
            let mut client = self.process.connect();
            client.send("POST /monitor/calls", caller.seal(FUNCTION, input).unwrap().0);
            client
        };
        let clients = (0..count).map(spin).collect();
        eventually("the calls", || (self.get("/monitor/workers")["busy"] == count).then_some(()));
        clients
    }
}

#[track_caller]
pub fn result(reply: &Reply) -> Value {
    assert_eq!(reply.status(), Status::Succeeded, "{}", text(reply.output()));
    serde_json::from_slice(reply.output()).unwrap()
}

#[track_caller]
pub fn assert_refused<T>(answer: Result<T, impl ToString>, cause: &str) {
    let said = answer.err().expect("it succeeded").to_string();
    assert!(said.contains(cause), "no {cause:?} in {said:?}");
}
