//! `hushfire tunnel`, and a service that is not Redis.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use crate::common::succeeds;
use crate::node::Node;

pub struct Tunnel {
    pub process: Child,
    pub address: SocketAddr,
    pub log: PathBuf,
}

impl Tunnel {
    pub fn open(node: &Node, hash: &str, flags: &str) -> Self {
        let log = node.path(&format!("tunnel-{}", fastrand::u64(..)));
        let mut command =
            node.command(&format!("tunnel {hash} --simulate --listen 127.0.0.1:0 {flags}"));
        command.stdout(Stdio::piped()).stderr(File::create(&log).unwrap());
        let (mut process, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let address =
            line.trim().parse().unwrap_or_else(|_| panic!("{:?}", fs::read_to_string(&log)));
        Self { process, address, log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
fn a_go_server_keeps_what_it_has_synced_and_rests_when_it_is_idle() {
    let mut node = Node::start("");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/service/notes.go");
    succeeds(Command::new("go").args(["build", "-o"]).arg(node.path("notes")).arg(source));
    let hash = node.run("deploy notes --simulate --service 8080");
    let mut random = fastrand::Rng::with_seed(1);
    let note: String = (0..12_000_000).map(|_| random.alphanumeric()).collect();
    let curl = |tunnel: &Tunnel, options: &[&str]| {
        let url = format!("http://{}/note", tunnel.address);
        succeeds(Command::new("curl").args(["-sf", "--noproxy", "*", &url]).args(options))
    };
    // The second part is added to a chunk that is only on the host.
    for part in [&note[..11_000_001], &note[11_000_001..]] {
        let tunnel = Tunnel::open(&node, &hash, "");
        curl(&tunnel, &["-T", node.write("part", part).path("part").to_str().unwrap()]);
        node.restart("");
    }
    let mut tunnel = Tunnel::open(&node, &hash, "");
    assert!(curl(&tunnel, &[]) == note);

    thread::sleep(Duration::from_millis(500));
    let calls = node.metric("call_seconds_count");
    thread::sleep(Duration::from_millis(500));
    assert!(node.metric("call_seconds_count") - calls < 50);
    succeeds(Command::new("sh").args(["-c", &format!("kill {}", tunnel.process.id())]));
    assert!(tunnel.process.wait().unwrap().success(), "{}", tunnel.log());
}
