//! An unmodified Redis as a service, reached through `hushfire tunnel`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;

use hushfire_client::Payload;

use crate::common::{fails, succeeds, text};
use crate::node::{Node, eventually};
use crate::tunnel::Tunnel;

/// Debian's one program for the server and its tools. It goes by the name that it is given.
const REDIS: &str = "/usr/bin/redis-check-rdb";
const SECRET: &str = "a secret that the host must not see";

fn deploy(node: &Node, arguments: &str) -> String {
    fs::copy(REDIS, node.path("redis")).unwrap();
    node.run(&format!("deploy redis --simulate --service 6379 -- --rdbcompression no {arguments}"))
}

impl Tunnel {
    fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.args(["-p", &self.address.port().to_string()]);
        command
    }

    /// What `redis-cli` answers. It answers an error, too, as a line.
    fn ask(&self, words: &[&str]) -> String {
        text(&self.tool("redis-cli").args(words).output().unwrap().stdout).trim().into()
    }

    fn wait_for(&self, fact: &str) {
        eventually(fact, || self.ask(&["info"]).contains(fact));
    }

    fn save(&self) {
        self.wait_for("rdb_bgsave_in_progress:0");
        assert_eq!(self.ask(&["bgsave"]), "Background saving started");
        self.wait_for("rdb_bgsave_in_progress:0");
    }
}

fn blocks(node: &Node) -> Vec<PathBuf> {
    let found = succeeds(Command::new("find").arg(node.path("state/store")).args(["-type", "f"]));
    found.lines().map(PathBuf::from).collect()
}

#[test]
fn redis_serves_saves_sealed_and_loads_after_a_restart() {
    let mut node = Node::start("");
    let hash = deploy(&node, "");
    let tunnel = Tunnel::open(&node, &hash, "");
    assert_eq!(tunnel.ask(&["set", "key", SECRET]), "OK");
    let load = "-n 2000 -c 20 -d 5000 -r 500 -t set,get,lpush -q".split(' ');
    assert_eq!(
        succeeds(tunnel.tool("redis-benchmark").args(load)).matches("per second").count(),
        3
    );
    tunnel.save();
    assert!(!tunnel.log().contains("not supported"), "{}", tunnel.log());
    assert!(blocks(&node).len() > 20 && !node.has_stored(SECRET));

    assert_eq!(tunnel.ask(&["set", "unsaved", "1"]), "OK");
    node.restart("");
    eventually("the same tunnel", || tunnel.ask(&["get", "key"]) == SECRET);
    assert_eq!(
        [tunnel.ask(&["llen", "mylist"]), tunnel.ask(&["exists", "unsaved"])],
        ["2000", "0"]
    );

    // It saves as it exits. Other code and other keys then find the same volume.
    tunnel.ask(&["del", "mylist"]);
    tunnel.ask(&["shutdown"]);
    eventually("its next start", || tunnel.ask(&["exists", "key", "mylist"]) == "1");
    drop(tunnel);
    node.run("key rotate key");
    let tunnel = Tunnel::open(&node, &deploy(&node, "--maxclients 100"), "");
    eventually("the new deployment", || tunnel.ask(&["get", "key"]) == SECRET);
    eventually("the list's blocks to be freed", || blocks(&node).len() < 10);
}

#[test]
fn a_snapshot_under_writes_is_of_one_moment_and_a_kill_leaves_the_last_one_whole() {
    const COUNTERS: usize = 200;
    let mut node = Node::start("");
    let hash = deploy(&node, "--enable-debug-command yes");
    let tunnel = Tunnel::open(&node, &hash, "");
    tunnel.ask(&["debug", "populate", "30000", "filler", "1000"]);
    let names: Vec<_> = (0..COUNTERS).map(|it| format!("counter{it}")).collect();
    let counts = || {
        let words: Vec<_> = ["mget"].into_iter().chain(names.iter().map(String::as_str)).collect();
        tunnel.ask(&words).lines().map(|it| it.parse().unwrap_or(0)).collect::<Vec<u64>>()
    };
    // The counters lie all over the dump, and each transaction raises them all.
    let raise = format!(
        "multi\r\n{}exec\r\n",
        names.iter().map(|it| format!("incr {it}\r\n")).collect::<String>()
    );
    let (before, after) = thread::scope(|scope| {
        let mut writer = TcpStream::connect(tunnel.address).unwrap();
        scope.spawn(move || {
            let mut answers =
                BufReader::new(writer.try_clone().unwrap()).lines().map_while(Result::ok);
            while writer.write_all(raise.as_bytes()).is_ok()
                && answers.nth(2 * COUNTERS + 1).is_some()
            {}
        });
        eventually("the first writes", || counts().first() > Some(&0));
        let before = counts()[0];
        tunnel.save();
        let (after, stored) = (counts()[0], blocks(&node).len());

        // Slowly, so that the kill finds it half written.
        tunnel.ask(&["config", "set", "rdb-key-save-delay", "200"]);
        tunnel.ask(&["bgsave"]);
        eventually("a part of the next dump", || blocks(&node).len() > stored + 4);
        assert!(tunnel.ask(&["info"]).contains("rdb_bgsave_in_progress:1"));
        node.restart("");
        (before, after)
    });
    tunnel.wait_for("\nloading:0");
    let loaded = counts();
    assert!((before..after).contains(&loaded[0]), "{before} {} {after}", loaded[0]);
    assert_eq!(loaded, [loaded[0]; COUNTERS]);
    assert_eq!(tunnel.ask(&["dbsize"]), (30_000 + COUNTERS).to_string());
}

#[test]
fn tunnels_share_one_service_which_only_its_pass_opens() {
    let node = Node::start("");
    let hash = deploy(&node, "");
    node.run("key pass key redis --output pass");
    let (ours, theirs) =
        (Tunnel::open(&node, &hash, ""), Tunnel::open(&node, &hash, "--pass-file pass"));
    let mut waiter = TcpStream::connect(theirs.address).unwrap();
    waiter.write_all(b"blpop jobs 0\r\nquit\r\n").unwrap();
    ours.wait_for("blocked_clients:1");
    let job = "j".repeat(3 << 20);
    let mut push = ours.tool("redis-cli");
    node.write("job", &job);
    succeeds(push.args(["-x", "lpush", "jobs"]).stdin(File::open(node.path("job")).unwrap()));
    let mut answer = String::new();
    waiter.read_to_string(&mut answer).unwrap();
    assert!(answer.ends_with(&format!("{job}\r\n+OK\r\n")));

    // A caller who knows all that the host does cannot reach it, nor end it by a deadline.
    ours.ask(&["set", "unsaved", "1"]);
    let mut session = node.remote(&hash).open_session(None, Some(Default::default())).unwrap();
    let refusal = session.call(Payload::raw(&[0; 64])).err().unwrap().to_string();
    assert!(refusal.contains("does not have its pass"), "{refusal}");
    drop(ours);
    assert_eq!(theirs.ask(&["get", "unsaved"]), "1");

    node.run("key pass key other --output wrong");
    fails(
        &mut node.command(&format!("tunnel {hash} --simulate --pass-file wrong")),
        2,
        &["not this service's"],
    );
    fails(&mut node.command(&format!("invoke {hash} --simulate")), 2, &["is a service"]);
    node.write("f.py", "def handler(event): 0");
    fails(&mut node.command("deploy f.py --simulate --service 80"), 2, &["a Linux executable"]);
    let hash = deploy(&node, "--no-such-option");
    let mut tunnel = node.command(&format!("tunnel {hash} --simulate --listen 127.0.0.1:0"));
    fails(&mut tunnel, 1, &["no-such-option", "status 1"]);
}

#[test]
fn a_full_store_fails_a_save_and_a_changed_block_stops_the_service() {
    let mut node = Node::start("--store-quota 4");
    let hash = deploy(&node, "--enable-debug-command yes --stop-writes-on-bgsave-error no");
    let tunnel = Tunnel::open(&node, &hash, "");
    tunnel.ask(&["debug", "populate", "20000", "filler", "1000"]);
    tunnel.save();
    tunnel.wait_for("rdb_last_bgsave_status:err");
    assert_eq!(tunnel.ask(&["dbsize"]), "20000");
    tunnel.ask(&["flushall"]);
    tunnel.ask(&["debug", "populate", "1000", "filler", "1000"]);
    eventually("a save that fits", || {
        tunnel.save();
        tunnel.ask(&["info"]).contains("rdb_last_bgsave_status:ok")
    });
    drop(tunnel);

    node.kill();
    let mut large = blocks(&node);
    large.retain(|it| it.metadata().unwrap().len() > 100_000);
    let first = fs::read(&large[0]).unwrap();
    fs::copy(&large[1], &large[0]).and(fs::write(&large[1], first)).unwrap();
    node.restart("");
    let log = File::create(node.path("tunnel")).unwrap();
    let mut tunnel = node.command(&format!("tunnel {hash} --simulate --listen 127.0.0.1:0"));
    let process = tunnel.stdout(Stdio::null()).stderr(log).spawn().unwrap();
    let tunnel = Tunnel { process, address: node.address, log: node.path("tunnel") };
    eventually("its end", || {
        tunnel.log().contains("a block of its volume is missing or was changed")
    });
}
