//! The small Linux with a drive, a tap and vsock, under either VMM.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use super::shell::Shell;
use super::{DRIVE_MIB, MIB};

const KERNELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/out");
const BOOT_ARGS: &str = "console=ttyS0 quiet reboot=k panic=-1 i8042.noaux i8042.dumbkbd";
const PORT: u16 = 7;
const PATIENCE: Option<Duration> = Some(Duration::from_secs(120));

pub struct Guest {
    pub tcp: Shell<TcpStream>,
    pub vsock: Shell<UnixStream>,
    _vmm: Vmm,
    _files: TempDir,
}

struct Vmm(Child);

impl Drop for Vmm {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Guest {
    /// Boots under `program`, with a tap and a subnet numbered `network`.
    pub fn boot(program: &Path, network: u8) -> Result<Self> {
        let (tap, subnet) = (format!("tap{network}"), format!("10.0.{network}"));
        ip(&format!("tuntap add {tap} mode tap"))?;
        ip(&format!("address add {subnet}.1/24 dev {tap}"))?;
        ip(&format!("link set {tap} up"))?;
        let files = tempfile::tempdir()?;
        let path = |name: &str| files.path().join(name);
        let tcp = TcpListener::bind(format!("{subnet}.1:{PORT}"))?;
        let vsock = UnixListener::bind(path(&format!("vsock_{PORT}")))?;
        fs::write(path("disk"), vec![1; (DRIVE_MIB * MIB) as usize])?;
        let script = format!(
            "ip address add {subnet}.2/24 dev eth0; ip link set eth0 up; echo dialling; \
             nc {subnet}.1 {PORT} -e sh & vsock connect {PORT} sh"
        );
        let config = json!({
            "boot-source": {
                "kernel_image_path": format!("{KERNELS}/vmlinux"),
                "initrd_path": format!("{KERNELS}/initramfs.cpio"),
                "boot_args": format!("{BOOT_ARGS} -- sh -ec \"{script}\""),
            },
            "machine-config": {"vcpu_count": 1, "mem_size_mib": 128},
            "drives": [{"drive_id": "a", "path_on_host": path("disk"), "is_root_device": false}],
            "network-interfaces": [{"iface_id": "a", "host_dev_name": tap}],
            "vsock": {"guest_cid": 3, "uds_path": path("vsock")},
        });
        serde_json::to_writer(File::create(path("config.json"))?, &config)?;

        let mut command = Command::new(program);
        command.args(["--no-api", "--config-file"]).arg(path("config.json"));
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut vmm = Vmm(child.with_context(|| format!("cannot start {program:?}"))?);
        let console = BufReader::new(vmm.0.stdout.as_mut().expect("it is piped"));
        let is_up = console.lines().map_while(Result::ok).any(|line| line == "dialling");
        ensure!(is_up, "Linux did not boot under {program:?}");

        let (tcp, vsock) = (tcp.accept()?.0, vsock.accept()?.0);
        tcp.set_nodelay(true)?;
        tcp.set_read_timeout(PATIENCE)?;
        vsock.set_read_timeout(PATIENCE)?;
        Ok(Self { tcp: Shell(tcp), vsock: Shell(vsock), _vmm: vmm, _files: files })
    }
}

fn ip(arguments: &str) -> Result<()> {
    let status = Command::new("ip").args(arguments.split(' ')).status();
    ensure!(status.context("cannot start `ip`")?.success(), "`ip {arguments}` failed");
    Ok(())
}
