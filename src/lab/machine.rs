//! The emulator and its file server.
//!
//! Everything that joins them to us is an open descriptor with no name, and the kernel ends them
//! when we end. So nothing is left behind, however we stop.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use hushfire_host::child::{self, anonymous_file};

use crate::Emulator;
use crate::relay::Ports;

/// Only the pages that the lab touches take memory on the host.
const MEMORY: &str = "4G";
/// QEMU 7.2 miscomputes the upper half of 256-bit AES, which garbles every other block of AES-GCM.
const PROCESSOR: &str = "max,vaes=off";
/// With more, QEMU 7.2 can run stale code while the kernel patches itself, as it does for each VM.
const CPUS: &str = "1";
/// Speculation mitigations only slow an emulator down, and a busy host fails the timer check.
/// The kernel ignores the last, which tells a test that this machine is its own to change.
const KERNEL_ARGUMENTS: &str =
    "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check hushfire.lab";

/// A running lab. Dropping it pulls the plug.
pub struct Machine {
    processes: Vec<Child>,
    console: File,
}

impl Machine {
    pub fn start(
        emulator: &Emulator,
        kernel: &Path,
        initramfs: &[u8],
    ) -> io::Result<(Self, Ports)> {
        let mut machine = Self { processes: Vec::new(), console: anonymous_file(&[])? };
        let (listener, file_system) = private_connection()?;
        machine.spawn(file_server(emulator, &listener), vec![listener.as_raw_fd()])?;

        let initramfs = anonymous_file(initramfs)?;
        let mut qemu = qemu(emulator, kernel, &initramfs, &file_system);
        let mut far_ends = Vec::new();
        let mut port = |number: u8| {
            let (ours, theirs) = UnixStream::pair()?;
            qemu.arg("-chardev").arg(format!("socket,id=port{number},fd={}", theirs.as_raw_fd()));
            qemu.arg("-device").arg(format!("virtserialport,chardev=port{number},nr={number}"));
            far_ends.push(theirs);
            io::Result::Ok(ours)
        };
        let ports =
            Ports { stdin: port(1)?, stdout: port(2)?, stderr: port(3)?, reports: port(4)? };
        let mut inherited = vec![initramfs.as_raw_fd(), file_system.as_raw_fd()];
        inherited.extend(far_ends.iter().map(AsRawFd::as_raw_fd));
        machine.spawn(qemu, inherited)?;
        Ok((machine, ports))
    }

    /// What the kernel, the emulator and the file server have printed.
    pub fn console(mut self) -> String {
        let mut text = Vec::new();
        match self.console.rewind().and_then(|()| self.console.read_to_end(&mut text)) {
            Ok(_) => String::from_utf8_lossy(&text).into_owned(),
            Err(error) => error.to_string(),
        }
    }

    fn spawn(&mut self, mut command: Command, inherited: Vec<RawFd>) -> io::Result<()> {
        command.stdin(Stdio::null());
        command.stdout(self.console.try_clone()?).stderr(self.console.try_clone()?);
        // Ctrl-C is for us: the child ends because we do.
        command.process_group(0);
        child::tie(&mut command, inherited);
        self.processes.push(command.spawn()?);
        Ok(())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        for process in self.processes.iter_mut().rev() {
            // Either fails only if the process is already gone.
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

fn qemu(emulator: &Emulator, kernel: &Path, initramfs: &File, file_system: &UnixStream) -> Command {
    let mut qemu = Command::new(&emulator.qemu);
    qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
        .args(["-accel", "tcg", "-cpu", PROCESSOR, "-smp", CPUS, "-m", MEMORY, "-serial", "stdio"])
        .args(["-object", &format!("memory-backend-memfd,id=ram,size={MEMORY},share=on")])
        .args(["-machine", "pc,memory-backend=ram", "-append", KERNEL_ARGUMENTS])
        .args(["-chardev", &format!("socket,id=host,fd={}", file_system.as_raw_fd())])
        .args(["-device", "vhost-user-fs-pci,chardev=host,tag=host", "-device", "virtio-serial"])
        .arg("-initrd")
        .arg(child::path_of(initramfs))
        .arg("-kernel")
        .arg(kernel);
    qemu
}

fn file_server(emulator: &Emulator, listener: &UnixListener) -> Command {
    let mut server = Command::new(&emulator.virtiofsd);
    // SAFETY: `geteuid` has no arguments and cannot fail.
    if unsafe { libc::geteuid() } != 0 {
        // virtiofsd insists on being root. In a user namespace it is, with only the user's rights.
        server = Command::new("/usr/bin/unshare");
        server.arg("--map-root-user").arg(&emulator.virtiofsd);
    }
    server.arg(format!("--fd={}", listener.as_raw_fd()));
    server.args(["-o", "source=/,sandbox=chroot,announce_submounts"]);
    server
}

/// A listening socket that nobody else can reach, and the one connection to it.
fn private_connection() -> io::Result<(UnixListener, UnixStream)> {
    // Not in TMPDIR, whose path may be too long for a socket's.
    let directory = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir_in("/tmp")?;
    let path = directory.path().join("socket");
    Ok((UnixListener::bind(&path)?, UnixStream::connect(&path)?))
}
