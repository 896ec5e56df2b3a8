//! A base directory for jails, in a mount namespace that the test makes for itself.

use std::ffi::{CString, c_ulong};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{io, ptr, thread};

use crate::harness::{Client, eventually, skip};

pub const UID: u32 = 12345;
pub const GID: u32 = 23456;

pub fn mount(kind: &str, source: &Path, target: &Path, flags: c_ulong, options: &str) {
    let [kind, source, target, options] =
        [kind.as_ref(), source.as_os_str(), target.as_os_str(), options.as_ref()]
            .map(|text| CString::new(text.as_bytes()).unwrap());
    let data = if options.is_empty() { ptr::null() } else { options.as_ptr().cast() };
    // SAFETY: The call only reads these C strings, which outlive it.
    let result =
        unsafe { libc::mount(source.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, data) };
    assert_eq!(result, 0, "mounting {target:?}: {}", io::Error::last_os_error());
}

/// Gives this thread a new namespace.
pub fn unshare(kind: i32) -> io::Result<()> {
    // SAFETY: The call takes only a number.
    if unsafe { libc::unshare(kind) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Runs `test` on a thread whose mounts are its own, with a new tmpfs as the base directory.
pub fn with_base(test: impl FnOnce(&Base) + Send) {
    let directory = tempfile::tempdir().unwrap();
    let isolated = || {
        if !fs::read_to_string("/proc/self/uid_map")?.contains(&u32::MAX.to_string()) {
            return Err(io::Error::other("this is a user namespace"));
        }
        unshare(libc::CLONE_NEWNS)?;
        let (none, base) = (Path::new("none"), directory.path());
        mount("", none, Path::new("/"), libc::MS_PRIVATE | libc::MS_REC, "");
        mount("tmpfs", none, base, 0, "");
        // As systemd leaves a host's mounts.
        mount("", none, base, libc::MS_SHARED, "");
        test(&Base(base.to_owned()));
        Ok(())
    };
    if let Err(why) = thread::scope(|scope| scope.spawn(isolated).join().unwrap()) {
        skip(format!("the jailer needs the host's root user: {why}"));
    }
}

pub struct Base(pub PathBuf);

impl Base {
    pub fn root(&self, id: &str) -> PathBuf {
        self.0.join("firecracker").join(id).join("root")
    }

    /// The jailer with all that it requires, and then `flags`, which hold no spaces.
    pub fn jailer(&self, id: &str, flags: &str) -> Command {
        self.jailer_of(env!("CARGO_BIN_EXE_firecracker").as_ref(), id, flags)
    }

    pub fn jailer_of(&self, program: &Path, id: &str, flags: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_jailer"));
        command.args(["--id", id, "--uid", &UID.to_string(), "--gid", &GID.to_string()]);
        command.arg("--exec-file").arg(program).arg("--chroot-base-dir").arg(&self.0);
        command.args(flags.split_whitespace()).stdin(Stdio::null());
        command
    }

    /// Runs the jailer, and returns once the API answers.
    pub fn start(&self, id: &str, jailer: &mut Command) -> Jail {
        let mut jail = Jail { jailer: jailer.spawn().unwrap(), root: self.root(id) };
        eventually("the API's socket", || {
            assert!(jail.jailer.try_wait().unwrap().is_none_or(|status| status.success()));
            jail.socket().exists().then_some(())
        });
        assert_eq!(jail.connect().get("/")["id"], id);
        jail
    }
}

/// A jailed VMM, until this is dropped.
pub struct Jail {
    /// The jailer, or the client that runs it.
    pub jailer: Child,
    pub root: PathBuf,
}

impl Jail {
    pub fn socket(&self) -> PathBuf {
        self.root.join("run/firecracker.socket")
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.socket())
    }

    /// The pid of the VMM, while it runs.
    pub fn pid(&self) -> Option<u32> {
        let pid = fs::read_to_string(self.root.join("firecracker.pid")).ok()?.parse().ok()?;
        let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        (identity(format!("/proc/{pid}/root").as_ref())? == identity(&self.root)?).then_some(pid)
    }

    pub fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid().unwrap()).into()
    }

    /// The words of the line that starts with `key`, in one of the VMM's files in `/proc`.
    pub fn words(&self, name: &str, key: &str) -> Vec<String> {
        let text = fs::read_to_string(self.proc(name)).unwrap();
        let rest = text.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        rest.split_whitespace().map(str::to_owned).collect()
    }
}

impl Drop for Jail {
    fn drop(&mut self) {
        if let Some(pid) = self.pid() {
            crate::harness::send_signal(pid, libc::SIGKILL);
        }
        self.jailer.kill().unwrap();
        self.jailer.wait().unwrap();
    }
}
