//! Linux, from one snapshot to the next.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::fault_handler;
use crate::guest::{self, require_linux};
use crate::harness::{Client, Directory, Firecracker, eventually, skip};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(120));

/// It reads its drive all the time, and for each line of input copies that line to the drive.
const SCRIPT: &str = "
    ip address add 10.0.0.2/24 dev eth0
    ip link set eth0 up
    ip route add 169.254.42.1 dev eth0
    vsock listen 52 cat
    nc 10.0.0.1 7 -e cat &
    while dd if=/dev/vda bs=64k skip=1 iflag=direct 2>/dev/null | cmp - /tmp/expected; do
        sleep 0.1
    done &
    while read line; do
        taskset 2 sleep 0.01
        echo $line | dd of=/dev/vda bs=512 oflag=direct conv=sync,fsync 2>/dev/null
        kill -0 $!
        echo $(wget -qO- http://169.254.42.1/round): $(dmesg | grep -c 'crng reseeded due to virtual machine fork') reseeds
    done";

struct Guest {
    vmm: Firecracker,
    client: Client,
}

impl Guest {
    fn restore(name: &Path, changes: Value) -> Self {
        let vmm = Directory::new().spawn(&[]);
        let mut client = vmm.connect();
        client.restore(name, changes).assert_done();
        Self { vmm, client }
    }

    /// Uses the console, the drive, the MMDS, an old TCP stream and a new vsock stream.
    fn check(&mut self, restores: usize, disk: &Path, tcp: &TcpStream) -> UnixStream {
        let line = format!("round{restores}");
        assert_eq!(self.client.get("/mmds"), json!({}));
        self.client.put("/mmds", &json!({"round": line})).assert_done();
        self.vmm.type_in(&format!("{line}\n"));
        self.vmm.await_output(&format!("{line}: {restores} reseeds"));
        assert!(fs::read(disk).unwrap().starts_with(line.as_bytes()));
        assert_echoes(tcp);
        // On a busy machine, the guest can miss the two seconds that it has to answer.
        let vsock = eventually("the guest to accept", || {
            let mut stream = UnixStream::connect(self.vmm.directory.path("v.sock")).unwrap();
            stream.set_read_timeout(PATIENCE).unwrap();
            stream.write_all(b"CONNECT 52\n").unwrap();
            let mut answer = String::new();
            BufReader::new(&stream).read_line(&mut answer).unwrap();
            answer.starts_with("OK").then_some(stream)
        });
        assert_echoes(&vsock);
        vsock
    }

    /// Snapshots the guest, and ends it.
    fn save(mut self, kind: &str, name: &Path) {
        self.client.set_state("Paused");
        self.client.snapshot(kind, name).assert_done();
    }
}

fn assert_echoes(mut stream: impl Read + Write) {
    let (sent, mut echo) = ([*b"snapshot"; 1024], [[0; 8]; 1024]);
    stream.write_all(sent.as_flattened()).unwrap();
    stream.read_exact(echo.as_flattened_mut()).unwrap();
    assert!(echo == sent);
}

fn run(line: &str) {
    assert!(Command::new("sh").args(["-ec", line]).status().unwrap().success(), "{line}");
}

#[test]
fn a_guest_goes_on_from_a_file_from_a_diff_and_from_a_handler() {
    require_linux!();
    // SAFETY: The call takes no pointer. It moves only this thread and the processes it starts.
    if unsafe { libc::unshare(libc::CLONE_NEWNET) } != 0 {
        return skip(format!("cannot make a namespace: {}", io::Error::last_os_error()));
    }
    run("ip tuntap add tap0 mode tap; ip address add 10.0.0.1/24 dev tap0; ip link set tap0 up");
    let listener = TcpListener::bind("10.0.0.1:7").unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let files = Directory::new().with("disk", Vec::from_iter((0..256 << 10).map(|_| rng.u8(..))));
    let (disk, name) = (files.path("disk"), files.path("snapshot"));

    let mut config = guest::config();
    config["machine-config"] = json!({"vcpu_count": 2, "mem_size_mib": 96});
    config["drives"] = json!([
        {"drive_id": "a", "path_on_host": disk, "is_root_device": false, "io_engine": "Async"},
    ]);
    config["network-interfaces"] = json!([{"iface_id": "eth0", "host_dev_name": "tap0"}]);
    config["mmds-config"] = json!({"network_interfaces": ["eth0"], "ipv4_address": "169.254.42.1"});
    config["vsock"] = json!({"guest_cid": 3, "uds_path": "v.sock"});
    config["balloon"] = json!({"amount_mib": 0, "deflate_on_oom": false});
    let script = format!("dd if=/dev/vda of=/tmp/expected bs=64k skip=1; {SCRIPT}");
    let directory = guest::with_script(&script).with("vm.json", config.to_string());
    let vmm = directory.spawn(&["--config-file", "vm.json"]);
    let mut guest = Guest { client: vmm.connect(), vmm };
    listener.set_nonblocking(true).unwrap();
    let (tcp, _) = eventually("the guest to connect", || listener.accept().ok());
    tcp.set_read_timeout(PATIENCE).unwrap();

    let _open_at_the_snapshot = guest.check(0, &disk, &tcp);
    guest.save("Full", &name);

    run("ip link set tap0 down; ip link set tap0 name tap1; ip link set tap1 up");
    let overrides = json!([{"iface_id": "eth0", "host_dev_name": "tap1"}]);
    let changes = json!({"network_overrides": overrides, "track_dirty_pages": true});
    let mut guest = Guest::restore(&name, changes);
    let _open_at_the_snapshot = guest.check(1, &disk, &tcp);
    guest.client.ask("PATCH /balloon", r#"{"amount_mib": 4}"#).assert_done();
    guest.save("Diff", &name);

    let mut guest = Guest::restore(&name, json!({}));
    assert_eq!(guest.client.get("/balloon")["amount_mib"], 4);
    guest.check(2, &disk, &tcp);
    guest.save("Full", &name);

    if let Some(why) = fault_handler::obstacle() {
        return skip(&why);
    }
    fault_handler::spawn(&files.path("sock"), &name.with_extension("mem"));
    let backend = json!({"backend_type": "Uffd", "backend_path": files.path("sock")});
    Guest::restore(&name, json!({"mem_backend": backend})).check(3, &disk, &tcp);
}
