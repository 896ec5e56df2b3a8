//! Other projects' clients, unmodified, each run a Linux guest in a jail.
//!
//! A program in `tests/clients` starts in the base directory, with its settings in the environment.
//! It boots `vmlinux` and `initrd` in a jail of its own name, with the drive `disk`, `tap0`,
//! `v.sock` and version 2 of the MMDS. It pauses the VM and prints its state and the version,
//! writes the metadata and prints what it reads back. When its input ends, it types Ctrl+Alt+Del.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::chown;
use std::path::Path;
use std::process::{Command, Stdio};

use hushfire_vmm::FIRECRACKER_VERSION;

use crate::cgroups::{hierarchy, in_lab};
use crate::guest;
use crate::harness::{enter_network_with_tap, eventually, shell};
use crate::jail::{Base, GID, Jail, UID};

const MMDS_ADDRESS: &str = "169.254.42.1";
const SCRIPT: &str = r#"
    ip address add 10.0.0.2/24 dev eth0
    ip link set eth0 up
    ip route add $mmds dev eth0
    wget -O- http://$mmds/ 2>&1 | grep -q 401
    token=$(printf 'PUT /latest/api/token HTTP/1.0\r\nX-metadata-token-ttl-seconds: 600\r\n\r\n' |
        nc $mmds 80 | tail -n 1)
    get() { wget -qO- --header "X-metadata-token: $token" http://$mmds/$1; }
    until greeting=$(get greeting); do sleep 0.1; done
    echo $greeting $(get client) | dd of=/dev/vda conv=fsync
    vsock listen 52 cat
    nc 10.0.0.1 7 -e echo $greeting
    sleep 600"#;

fn start(base: &Base, name: &str, program: &str) -> Jail {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("clients").join(program);
    assert!(program.exists(), "{program:?} is missing: run `cargo xtask clients`");
    fs::copy(guest::part("vmlinux"), base.0.join("vmlinux")).unwrap();
    fs::write(base.0.join("initrd"), guest::initrd(&format!("mmds={MMDS_ADDRESS}{SCRIPT}"), []))
        .unwrap();
    fs::write(base.0.join("disk"), [0; 4096]).unwrap();
    chown(base.0.join("disk"), Some(UID), Some(GID)).unwrap();

    let mut client = Command::new(program);
    client.current_dir(&base.0).stdin(Stdio::piped()).stdout(Stdio::piped()).envs([
        ("FIRECRACKER", env!("CARGO_BIN_EXE_firecracker")),
        ("JAILER", env!("CARGO_BIN_EXE_jailer")),
        ("JAIL_UID", &UID.to_string()),
        ("JAIL_GID", &GID.to_string()),
        ("BOOT_ARGS", guest::BOOT_ARGS),
        ("MMDS_ADDRESS", MMDS_ADDRESS),
        // The Go SDK's deadlines are too tight for the lab.
        ("FIRECRACKER_GO_SDK_INIT_TIMEOUT_SECONDS", "120"),
        ("FIRECRACKER_GO_SDK_REQUEST_TIMEOUT_MILLISECONDS", "120000"),
    ]);
    client.stderr(fs::File::create(base.0.join("log")).unwrap());
    Jail { jailer: client.spawn().unwrap(), root: base.root(name) }
}

fn runs_a_guest(base: &Base, name: &str, program: &str) {
    enter_network_with_tap().unwrap();
    shell(&format!(
        "ip tuntap del tap0 mode tap; ip tuntap add tap0 mode tap user {UID}
         ip address add 10.0.0.1/24 dev tap0; ip link set tap0 up"
    ));
    let listener = TcpListener::bind("10.0.0.1:7").unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut jail = start(base, name, program);
    let log = || fs::read_to_string(base.0.join("log")).unwrap();

    let (stream, _) = eventually("the guest to connect", || {
        assert!(jail.jailer.try_wait().unwrap().is_none() && !log().contains("init:"), "{}", log());
        listener.accept().ok()
    });
    assert_eq!(BufReader::new(stream).lines().next().unwrap().unwrap(), "hello");
    let greeting = format!("hello {name}\n");
    assert!(fs::read(base.0.join("disk")).unwrap().starts_with(greeting.as_bytes()));
    let (mut vsock, mut echo) = (guest::dial(&jail.root.join("v.sock"), 52), [0; 4]);
    vsock.get_mut().write_all(b"echo").and_then(|()| vsock.read_exact(&mut echo)).unwrap();
    assert_eq!(&echo, b"echo");
    assert_eq!(jail.words("status", "Uid:")[0], UID.to_string());
    assert_eq!(jail.words("status", "Seccomp:"), ["2"]);

    drop(jail.jailer.stdin.take());
    let status = eventually("the client to stop the VM", || jail.jailer.try_wait().unwrap());
    assert!(status.success() && jail.pid().is_none(), "{}", log());
    let said = io::read_to_string(jail.jailer.stdout.take().unwrap()).unwrap();
    assert_eq!(said, format!("Paused {FIRECRACKER_VERSION}\n{greeting}"));
}

#[test]
fn the_go_sdk_runs_a_guest() {
    in_lab(|base| {
        // It always asks for a cpuset.
        hierarchy(base, "cgroup2", "");
        runs_a_guest(base, "go-sdk", "go-sdk");
    });
}

#[test]
fn fctools_runs_a_guest() {
    guest::require_linux!();
    crate::jail::with_base(|base| runs_a_guest(base, "fctools", "debug/fctools-client"));
}
