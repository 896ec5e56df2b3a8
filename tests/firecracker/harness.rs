//! A `firecracker` process in a directory of its own, and a client for its socket.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub use hushfire_host::testing::skip;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Long enough for an emulated machine that is busy.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Skips the rest of a test, and says so, on a host without KVM.
macro_rules! require_kvm {
    () => {
        if let Err(why) = std::fs::File::options().read(true).write(true).open("/dev/kvm") {
            return $crate::harness::skip(format!("/dev/kvm is not usable: {why}"));
        }
    };
}
pub(crate) use require_kvm;

/// Runs shell commands that must succeed.
#[allow(dead_code, reason = "it serves the tests of Linux guests")]
pub fn shell(line: &str) {
    assert!(Command::new("sh").args(["-ec", line]).status().unwrap().success(), "{line}");
}

pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Moves this thread, and what it then starts, to a new network namespace that has `tap0`.
pub fn enter_network_with_tap() -> std::io::Result<()> {
    // SAFETY: The call takes only a number, and changes only this thread's view of the network.
    if unsafe { libc::unshare(libc::CLONE_NEWNET) } != 0 {
        return Err(std::io::Error::last_os_error());
    }
    let ip = Command::new("ip").args(["tuntap", "add", "tap0", "mode", "tap"]).output()?;
    let complaint = || std::io::Error::other(String::from_utf8_lossy(&ip.stderr));
    ip.status.success().then_some(()).ok_or_else(complaint)
}

/// A metric over all lines, since a periodic one may fall anywhere.
pub fn sum_of_metric(text: &[u8], pointer: &str) -> u64 {
    let lines = str::from_utf8(text).unwrap().lines();
    let lines = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.map(|line| line.pointer(pointer).unwrap().as_u64().unwrap()).sum()
}

/// The working directory of a process.
pub struct Directory(TempDir);

impl Directory {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn spawn(self, arguments: &[&str]) -> Firecracker {
        self.spawn_program(env!("CARGO_BIN_EXE_firecracker").as_ref(), arguments)
    }

    pub fn spawn_program(self, program: &Path, arguments: &[&str]) -> Firecracker {
        let child = Command::new(program)
            .args(["--api-sock", "api.sock"])
            .args(arguments)
            .current_dir(&self.0)
            .stdin(Stdio::piped())
            .stdout(File::create(self.path("stdout")).unwrap())
            .stderr(File::create(self.path("stderr")).unwrap())
            .spawn()
            .unwrap();
        Firecracker { child, directory: self }
    }

    /// Runs the VM that `config` describes to its end.
    pub fn boot(self, config: &Value) -> Ended {
        self.with("vm.json", config.to_string())
            .spawn(&["--no-api", "--config-file", "vm.json"])
            .wait()
    }
}

pub struct Firecracker {
    pub child: Child,
    pub directory: Directory,
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Firecracker {
    pub fn connect(&self) -> Client {
        Client::connect(&self.directory.path("api.sock"))
    }

    pub fn wait(mut self) -> Ended {
        let status = eventually("the process to exit", || self.child.try_wait().unwrap());
        Ended {
            code: status.code(),
            stdout: fs::read(self.directory.path("stdout")).unwrap(),
            stderr: fs::read_to_string(self.directory.path("stderr")).unwrap(),
        }
    }
}

impl Drop for Firecracker {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

pub fn send_signal(pid: u32, signal: i32) {
    // SAFETY: The call takes only numbers.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

impl Ended {
    #[track_caller]
    pub fn assert_failed(&self, code: i32, cause: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(cause), "no {cause:?} in {self:?}");
    }

    /// What the guest wrote to its console before it reset, and the log.
    #[track_caller]
    pub fn output(&self) -> &[u8] {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        &self.stdout
    }
}

pub struct Client(BufReader<UnixStream>);

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Client {
    pub fn connect(path: &Path) -> Self {
        let stream = eventually("the API's socket", || UnixStream::connect(path).ok());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    pub fn read(&mut self) -> Answer {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).unwrap(), 0, "the connection closed");
        }
        let len = head.lines().find_map(|line| line.strip_prefix("Content-Length: "));
        let mut body = vec![0; len.map_or(0, |len| len.parse().unwrap())];
        self.0.read_exact(&mut body).unwrap();
        Answer { status: head[9..12].parse().unwrap(), head, body }
    }

    pub fn is_closed(&mut self) -> bool {
        self.0.fill_buf().unwrap().is_empty()
    }

    /// Sends a request such as `"PUT /actions"`, and does not wait for the answer.
    pub fn send(&mut self, request: &str, body: impl AsRef<[u8]>) -> &mut Self {
        let len = body.as_ref().len();
        let head = format!("{request} HTTP/1.1\r\nContent-Length: {len}\r\n\r\n");
        self.write([head.as_bytes(), body.as_ref()].concat())
    }

    pub fn ask(&mut self, request: &str, body: impl AsRef<[u8]>) -> Answer {
        self.send(request, body).read()
    }

    #[track_caller]
    pub fn get(&mut self, path: &str) -> Value {
        self.ask(&format!("GET {path}"), "").json(200)
    }

    pub fn put(&mut self, path: &str, body: &Value) -> Answer {
        self.ask(&format!("PUT {path}"), body.to_string())
    }

    /// Puts each section of a config file on its route, and starts the VM.
    #[track_caller]
    pub fn start(&mut self, config: &Value) -> Answer {
        for (section, body) in config.as_object().unwrap() {
            self.put(&format!("/{section}"), body).assert_done();
        }
        self.put("/actions", &json!({"action_type": "InstanceStart"}))
    }
}

impl Answer {
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", String::from_utf8_lossy(&self.body));
        assert!(self.head.contains("Content-Type: application/json\r\n"));
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn assert_done(&self) {
        assert_eq!(self.status, 204, "{}", String::from_utf8_lossy(&self.body));
    }

    #[track_caller]
    pub fn assert_fault(&self, cause: &str) {
        let body = self.json(400);
        assert!(body["fault_message"].as_str().unwrap().contains(cause), "no {cause:?} in {body}");
    }
}
