//! `examples/luks`: a guest gets its drive's key from a broker.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use crate::common::{free_address, hushfire, our_path, platform, succeeds, text};
use crate::guest::require_linux;
use crate::harness::{Directory, Firecracker, eventually};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/luks");
const MESSAGE: &str = "Only an attested guest can read this.";

fn script(name: &str, directory: &Directory) -> Command {
    let mut command = Command::new(format!("{EXAMPLE}/{name}.sh"));
    command.env("PATH", our_path()).current_dir(directory.path(""));
    command
}

#[test]
fn a_confidential_guest_unlocks_its_drive_and_a_changed_initrd_gets_nothing() {
    require_linux!();
    let directory = Directory::new();
    let simulate = platform::is_simulated().then_some("--simulate");
    succeeds(script("prepare", &directory).arg("job").args(simulate));
    let key = fs::read(directory.path("job/owner/disk.key")).unwrap();
    for file in fs::read_dir(directory.path("job/host")).unwrap() {
        let bytes = fs::read(file.unwrap().path()).unwrap();
        let holds = |secret| memchr::memmem::find(&bytes, secret).is_some();
        assert!(!holds(&key) && !holds(MESSAGE.as_bytes()));
    }

    let address = free_address();
    let mut command = hushfire(["broker", "serve", "--listen", &address.to_string()]);
    command.arg(directory.path("job/owner/broker.json")).args(platform::trust_options());
    let child = command.stderr(File::create(directory.path("log")).unwrap()).spawn().unwrap();
    let Firecracker { directory, .. } = &Firecracker { child, directory };
    eventually("the broker", || TcpStream::connect(address).ok());
    let boot = || succeeds(script("boot", directory).arg("job/host").arg(address.to_string()));

    let console = boot();
    assert!(console.contains(MESSAGE), "{console}");

    // Linux skips this padding, so only the digest tells the two guests apart.
    let initrd = File::options().append(true).open(directory.path("job/host/initrd"));
    initrd.unwrap().write_all(&[0; 4]).unwrap();
    let console = boot();
    assert!(console.contains("may not have the secret \"disk\""), "{console}");
    assert!(!console.contains(MESSAGE), "{console}");

    let log = text(&fs::read(directory.path("log")).unwrap());
    assert_eq!(["released", "refused"].map(|word| log.matches(word).count()), [1, 1], "{log}");
}
