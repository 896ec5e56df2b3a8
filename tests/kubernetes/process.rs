//! Servers that end with their test, and the network that they run in.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crate::common::{TIMEOUT, succeeds};

/// Moves this thread, and what it then starts, to a new network namespace.
pub fn enter_new_network() -> Result<(), String> {
    // SAFETY: The call takes only a number, and changes only this thread's view of the network.
    if unsafe { libc::unshare(libc::CLONE_NEWNET) } != 0 {
        return Err(format!("cannot make a network namespace: {}", io::Error::last_os_error()));
    }
    succeeds(Command::new("ip").args(["link", "set", "lo", "up"]));
    Ok(())
}

pub fn curl(url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--show-error", "--noproxy", "*", "--max-time", "60", url]);
    curl
}

pub struct Daemon {
    child: Child,
    log: File,
}

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        let log = tempfile::tempfile().unwrap();
        hushfire_host::child::tie(command, Vec::new());
        command.stdout(Stdio::null()).stderr(log.try_clone().unwrap());
        Self { child: command.spawn().unwrap(), log }
    }

    /// Fails with the daemon's log if it ends first.
    pub fn wait_until(&mut self, mut is_done: impl FnMut() -> bool) {
        let start = Instant::now();
        while !is_done() {
            let ended = self.child.try_wait().unwrap();
            assert!(ended.is_none() && start.elapsed() < TIMEOUT, "{ended:?}\n{}", self.log());
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// Ends it as a kubelet does.
    pub fn terminate(&mut self) -> ExitStatus {
        // SAFETY: The call takes only numbers, and the child has not been reaped, so its ID is its own.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, libc::SIGTERM) }, 0);
        self.child.wait().unwrap()
    }

    pub fn log(&mut self) -> String {
        let mut text = String::new();
        self.log.rewind().and_then(|()| self.log.read_to_string(&mut text)).unwrap();
        text
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
