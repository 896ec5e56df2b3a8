//! Linux's own drivers on the virtio devices.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::thread;

use serde_json::{Value, json};

use crate::guest::{self, require_linux};
use crate::harness::{
    Client, Directory, Firecracker, PATIENCE, eventually, shell, skip, sum_of_metric,
};

const MIB: usize = 1 << 20;

pub fn noise() -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(|| rng.u8(..)).take(MIB).collect()
}

pub fn drive(id: &str, engine: &str) -> Value {
    json!({
        "drive_id": id, "path_on_host": id, "is_root_device": false,
        "io_engine": engine, "cache_type": "Writeback",
    })
}

pub fn start(directory: Directory, config: &Value) -> (Firecracker, Client) {
    let flags = ["--config-file", "vm.json", "--metrics-path", "metrics", "--metadata", "data"];
    let directory = directory.with("data", r#"{"word": "dialling"}"#);
    let vmm = directory.with("vm.json", config.to_string()).spawn(&flags);
    let client = vmm.connect();
    (vmm, client)
}

/// Checks counts over the VM's whole life.
#[track_caller]
fn assert_metrics(vmm: &Firecracker, expected: &[(&str, RangeInclusive<usize>)]) {
    vmm.connect().put("/actions", &json!({"action_type": "FlushMetrics"})).assert_done();
    let text = fs::read(vmm.directory.path("metrics")).unwrap();
    for (pointer, range) in expected {
        let count = sum_of_metric(&text, pointer) as usize;
        assert!(range.contains(&count), "{pointer} is {count}");
    }
}

/// A sparse file on a file system that has room for a sixteenth of it.
fn file_on_a_small_disk() -> File {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    shell(&format!("mount --make-rprivate /; mount -t tmpfs -o size=64k tmpfs {path:?}"));
    let file = File::create(path.join("file")).unwrap();
    shell(&format!("umount --lazy {path:?}"));
    file.set_len(MIB as u64).map(|()| file).unwrap()
}

/// Sends noise to something that echoes it.
pub fn assert_echoes(mut input: impl Read, mut output: impl Write + Send) {
    let mut echo = vec![0; MIB];
    thread::scope(|scope| {
        scope.spawn(move || output.write_all(&noise()).unwrap());
        input.read_exact(&mut echo).unwrap();
    });
    assert!(echo == noise());
}

#[test]
fn a_guest_uses_drives_entropy_vsock_and_the_balloon() {
    require_linux!();
    // Binding each driver afresh resets its device.
    let script = "
        for device in /sys/bus/virtio/devices/*; do
            driver=$(realpath $device/driver)
            basename $device >$driver/unbind
            basename $device >$driver/bind
        done
        dd if=/dev/vda of=/dev/vdb bs=256k iflag=direct conv=fsync
        dd if=/dev/vdb of=/dev/vdc bs=64k iflag=direct conv=fsync
        if echo x 2>/dev/null >/dev/vda; then exit 1; fi
        test $(head -c 4096 /dev/hwrng | od -An -v -tx8 | sort -u | wc -l) = 256
        vsock listen 52 cat
        echo listening
        vsock connect 53 cat
        until test $(cat /sys/block/vda/size) = 4096; do sleep 0.1; done
        echo resized
        read never";
    let directory = guest::with_script(script).with("source", noise());
    let directory = directory.with("async", vec![0; MIB]).with("sync", vec![0; MIB]);
    let listener = UnixListener::bind(directory.path("v.sock_53")).unwrap();
    let mut config = guest::config();
    config["drives"] =
        json!([drive("source", "Sync"), drive("async", "Async"), drive("sync", "Sync")]);
    config["drives"][0]["is_read_only"] = json!(true);
    config["entropy"] = json!({});
    config["vsock"] = json!({"guest_cid": 3, "uds_path": "v.sock"});
    config["balloon"] =
        json!({"amount_mib": 0, "deflate_on_oom": false, "stats_polling_interval_s": 1});
    let (mut vmm, mut client) = start(directory, &config);
    vmm.await_output("listening");

    listener.set_nonblocking(true).unwrap();
    let (from_guest, _) = eventually("the guest to connect", || listener.accept().ok());
    from_guest.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_echoes(&from_guest, &from_guest);
    drop(from_guest);
    let mut to_guest = guest::dial(&vmm.directory.path("v.sock"), 52);
    let output = to_guest.get_ref().try_clone().unwrap();
    assert_echoes(&mut to_guest, output);

    client.ask("PATCH /balloon", r#"{"amount_mib": 8}"#).assert_done();
    eventually("the balloon to fill, and the guest to report", || {
        let statistics = client.get("/balloon/statistics");
        (statistics["actual_mib"] == 8 && statistics["free_memory"].as_u64()? > 0).then_some(())
    });
    client.ask("PATCH /balloon/statistics", r#"{"stats_polling_interval_s": 9}"#).assert_done();
    assert_eq!(client.get("/balloon")["stats_polling_interval_s"], 9);

    File::create(vmm.directory.path("larger")).unwrap().set_len(2 * MIB as u64).unwrap();
    let update = json!({"drive_id": "source", "path_on_host": "larger"});
    client.ask("PATCH /drives/source", update.to_string()).assert_done();
    assert_eq!(client.get("/vm/config")["drives"][0]["path_on_host"], "larger");
    vmm.await_output("resized");

    assert_metrics(
        &vmm,
        &[
            ("/block_source/read_bytes", MIB..=2 * MIB),
            ("/block_source/write_bytes", 0..=0),
            ("/block_source/update_count", 1..=1),
            ("/block_async/write_bytes", MIB..=MIB),
            ("/block_sync/write_count", 1..=256),
            ("/block/write_bytes", 2 * MIB..=2 * MIB),
            ("/block/flush_count", 2..=9),
            ("/vsock/rx_bytes_count", 2 * MIB..=2 * MIB),
            ("/vsock/tx_bytes_count", 2 * MIB..=2 * MIB),
            ("/vsock/conns_added", 2..=99),
            ("/entropy/entropy_bytes", 4096..=MIB),
            ("/balloon/inflate_count", 8..=2048),
            ("/balloon/stats_updates_count", 1..=999),
            ("/interrupts/config_updates", 2..=2),
        ],
    );
    vmm.child.kill().unwrap();
    vmm.child.wait().unwrap();
    for copy in ["async", "sync"] {
        assert!(fs::read(vmm.directory.path(copy)).unwrap() == noise(), "{copy}");
    }
}

#[test]
fn a_guest_boots_from_its_root_drive_fills_a_disk_and_speaks_tcp_through_a_tap() {
    require_linux!();
    // SAFETY: The call takes no pointer. It moves only this thread and the processes it starts.
    if unsafe { libc::unshare(libc::CLONE_NEWNET | libc::CLONE_NEWNS) } != 0 {
        return skip(format!("cannot make namespaces: {}", io::Error::last_os_error()));
    }
    shell("ip tuntap add tap0 mode tap; ip address add 10.0.0.1/24 dev tap0; ip link set tap0 up");
    let listener = TcpListener::bind("10.0.0.1:7").unwrap();
    let script = "grep -q 06:00:0a:00:00:02 /sys/class/net/eth0/address && \
        grep -q 1400 /sys/class/net/eth0/mtu && touch /written && \
        ! dd if=/dev/zero of=/dev/vdb bs=256k count=1 oflag=direct && \
        ! dd if=/dev/zero of=/dev/vdc bs=256k count=1 oflag=direct && \
        ip address add 10.0.0.2/24 dev eth0 && ip link set eth0 up && \
        ip route add 169.254.42.1 dev eth0 && wget -qO- http://169.254.42.1/word && echo && \
        nc 10.0.0.1 7 -e cat";
    let mut config = guest::config();
    config["boot-source"]["initrd_path"] = Value::Null;
    config["boot-source"]["boot_args"] =
        json!(format!("{} -- sh -c \"{script}\"", guest::BOOT_ARGS));
    config["drives"] =
        json!([{"drive_id": "root", "path_on_host": "root", "is_root_device": true}]);
    let _files = ["Sync", "Async"].map(|engine| {
        let (file, mut drive) = (file_on_a_small_disk(), drive(engine, engine));
        drive["path_on_host"] =
            json!(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
        config["drives"].as_array_mut().unwrap().push(drive);
        file
    });
    config["network-interfaces"] = json!([{
        "iface_id": "eth0", "host_dev_name": "tap0", "guest_mac": "06:00:0a:00:00:02", "mtu": 1400,
    }]);
    config["mmds-config"] = json!({"network_interfaces": ["eth0"], "ipv4_address": "169.254.42.1"});
    let directory = Directory::new().with("root", fs::read(guest::part("rootfs.ext4")).unwrap());
    let (mut vmm, mut client) = start(directory, &config);
    vmm.await_output("dialling\n");

    listener.set_nonblocking(true).unwrap();
    let (stream, _) = eventually("the guest to connect", || listener.accept().ok());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let ops = json!({"size": 1000, "one_time_burst": null, "refill_time": 100});
    let update = json!({"iface_id": "eth0", "tx_rate_limiter": {"ops": ops}});
    client.ask("PATCH /network-interfaces/eth0", update.to_string()).assert_done();
    assert_eq!(client.get("/vm/config")["network-interfaces"][0]["tx_rate_limiter"]["ops"], ops);
    assert_echoes(&stream, &stream);
    assert_metrics(
        &vmm,
        &[
            ("/net_eth0/rx_bytes_count", MIB..=3 * MIB),
            ("/net/tx_bytes_count", MIB * 9 / 10..=3 * MIB),
            ("/block/execute_fails", 2..=9),
            ("/mmds/connections_created", 1..=1),
            ("/mmds/rx_no_token", 1..=1),
        ],
    );
    drop(stream);
    let console = vmm.wait().console();
    for id in ["Sync", "Async"] {
        let line = format!("The drive {id:?} cannot write: No space left on device");
        assert!(console.contains(&line), "{console}");
    }
}
