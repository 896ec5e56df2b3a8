//! A node on the loopback, and a provider's directory beside its state.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use hushfire_client::remote::{self, Remote, Trust};
use hushfire_client::{Demands, Error, Payload, Root, Status};
use serde_json::Value;
use tempfile::TempDir;

use crate::common::{TIMEOUT, free_address, hushfire, succeeds, text};

pub const ECHO: &str = "def handler(event): return event";

pub struct Node {
    pub address: SocketAddr,
    directory: TempDir,
    pub process: Option<Child>,
}

pub fn can_jail() -> bool {
    let is_root = fs::metadata("/proc/self").unwrap().uid() == 0;
    is_root && fs::read_to_string("/proc/self/uid_map").unwrap().contains(&u32::MAX.to_string())
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

impl Node {
    /// With jails, wherever the test may make them.
    pub fn start(flags: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut node = Self { address: free_address(), directory, process: None };
        succeeds(&mut node.command("key new key --simulate"));
        node.restart(flags);
        node
    }

    /// Kills the node as a power cut would, if it runs, and starts it again.
    pub fn restart(&mut self, flags: &str) {
        self.kill();
        let (address, jail) = (self.address, if can_jail() { "" } else { "--no-jail" });
        let mut serve = self
            .command(&format!("serve --simulate --state state --listen {address} {jail} {flags}"));
        let [output, log] = ["output", "log"].map(|it| File::create(self.path(it)).unwrap());
        let process = serve.stdout(output).stderr(log).spawn().unwrap();
        self.process = Some(process);
        eventually("the node", || {
            assert!(self.process.as_mut().unwrap().try_wait().unwrap().is_none(), "{}", self.log());
            TcpStream::connect(address).is_ok()
        });
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: The call takes only numbers. The process is our child, and has not been reaped.
        assert_eq!(unsafe { libc::kill(self.process.as_ref().unwrap().id() as i32, signal) }, 0);
    }

    pub fn is_ready(&self) -> bool {
        self.http("GET /readyz", "", &[]).contains(" 200 ")
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// The pid of each VMM that it has started.
    pub fn vmms(&self) -> Vec<i32> {
        self.log()
            .lines()
            .filter_map(|it| it.split_once("runs as process ")?.1.parse().ok())
            .collect()
    }

    /// `hushfire` in the provider's directory, with arguments that hold no spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = hushfire(arguments.split_whitespace());
        command.current_dir(&self.directory).env("HUSHFIRE_NODE", self.url());
        command.env("HUSHFIRE_KEY", "key").env("HUSHFIRE_TOKEN_FILE", "state/token");
        command
    }

    /// The one line that a command prints.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        succeeds(&mut self.command(arguments)).trim_end().into()
    }

    /// Deploys `source` as `f`, and gives the hash.
    #[track_caller]
    pub fn deploy(&self, source: &str, flags: &str) -> String {
        self.write("f.py", source).run(&format!("deploy f.py --simulate {flags}"))
    }

    #[track_caller]
    pub fn deploy_manifest(&self, manifest: &Value, flags: &str) -> String {
        self.write("app.json", manifest.to_string())
            .run(&format!("deploy app.json --simulate {flags}"))
    }

    pub fn remote(&self, hash: &str) -> Remote {
        find(&self.url(), hash).unwrap()
    }

    /// The whole answer to a request, given as its first words and further headers.
    pub fn http(&self, line: &str, headers: &str, body: &[u8]) -> String {
        let mut stream = TcpStream::connect(self.address).unwrap();
        let length = format!("Content-Length: {}\r\n", body.len());
        let length = if headers.contains("Length") { "" } else { &length };
        let head =
            format!("{line} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n{length}{headers}\r\n");
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).unwrap();
        text(&answer)
    }

    pub fn metric(&self, name: &str) -> u64 {
        let (page, name) = (self.http("GET /metrics", "", &[]), format!("hushfire_{name} "));
        page.lines().find_map(|line| line.strip_prefix(&name)?.parse().ok()).expect(&page)
    }

    /// Whether its log, or what it was sent to keep, holds `secret`.
    pub fn has_stored(&self, secret: &str) -> bool {
        let mut grep = Command::new("grep");
        grep.args(["-rqF", "--exclude-dir=jails", "--exclude-dir=zygotes", secret, "state", "log"]);
        grep.current_dir(&self.directory).status().unwrap().success()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn find(url: &str, hash: &str) -> Result<Remote, Error> {
    let trust = Trust { root: Root::Simulator, demands: Demands::default() };
    Remote::find(&from_hex(hash), vec![remote::Node::new(url)?], trust.into())
}

pub fn from_hex(digits: &str) -> [u8; 32] {
    hex::FromHex::from_hex(digits).unwrap()
}

/// The status and the output of a call to the only function.
pub fn call(remote: &Remote, input: &str) -> Result<(Status, String), Error> {
    let reply = remote.invoke(None, Payload::from(input), None)?.reply;
    Ok((reply.status(), text(reply.output())))
}

#[track_caller]
pub fn result(remote: &Remote, input: &str) -> String {
    let (status, output) = call(remote, input).unwrap();
    assert_eq!(status, Status::Succeeded, "{output}");
    output
}
