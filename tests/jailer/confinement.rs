//! What a jailed VMM has, and what it has lost.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;

use serde_json::json;

use crate::common::fails;
use crate::harness::{eventually, send_signal};
use crate::jail::{GID, UID, mount, unshare, with_base};

fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(entries.map(|name| name.into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn the_vmm_keeps_the_jailers_pid_and_nothing_else() {
    with_base(|base| {
        // The jail takes the name that a link resolves to, and may hold files already.
        let (link, outside, root) = (base.0.join("link"), base.0.join("outside"), base.root("a"));
        symlink(env!("CARGO_BIN_EXE_firecracker"), &link).unwrap();
        fs::create_dir_all(&root).unwrap();
        fs::write(root.join("kernel"), "").unwrap();
        fs::write(&outside, "untouched").unwrap();
        symlink(&outside, root.join("firecracker")).unwrap();

        let mut jailer = base.jailer_of(&link, "a", "--resource-limit fsize=1000 -- --level Off");
        let inherited = File::open(&outside).unwrap();
        hushfire_host::child::tie(&mut jailer, vec![inherited.as_raw_fd()]);
        let jail = base.start("a", jailer.env("SECRET", "x"));

        assert_eq!(jail.pid(), Some(jail.jailer.id()));
        assert_eq!(fs::read_to_string(&outside).unwrap(), "untouched");
        assert_eq!(jail.words("status", "Uid:"), vec![UID.to_string(); 4]);
        assert_eq!(jail.words("status", "Gid:"), vec![GID.to_string(); 4]);
        assert!(jail.words("status", "Groups:").is_empty());
        assert_eq!(jail.words("status", "CapPrm:"), ["0000000000000000"]);
        assert_eq!(jail.words("status", "Seccomp:"), ["2"]);
        assert_eq!(jail.words("limits", "Max open files")[..2], ["2048"; 2]);
        assert_eq!(jail.words("limits", "Max file size")[..2], ["1000"; 2]);
        assert_eq!(fs::read(jail.proc("environ")).unwrap(), b"");
        assert!(fs::read(jail.proc("cmdline")).unwrap().ends_with(b"\0--level\0Off\0"));
        for descriptor in fs::read_dir(jail.proc("fd")).unwrap() {
            let target = fs::read_link(descriptor.unwrap().path()).unwrap_or_default();
            assert!(!target.ends_with("outside"));
        }

        assert_eq!(fs::read_to_string(jail.proc("mountinfo")).unwrap().lines().count(), 1);
        let seen = names_in(&jail.proc("root"));
        assert_eq!(seen, ["dev", "firecracker", "firecracker.pid", "kernel", "run"]);
        let facts = |path| {
            let it = fs::symlink_metadata(root.join(path)).unwrap();
            assert_eq!((it.uid(), it.gid()), (UID, GID), "{path}");
            (it.mode(), it.rdev())
        };
        for path in ["", "dev", "dev/net", "run"] {
            assert_eq!(facts(path).0, libc::S_IFDIR | 0o700);
        }
        for path in ["dev/kvm", "dev/net/tun", "dev/urandom", "dev/userfaultfd"] {
            if let Ok(hosts) = fs::metadata(Path::new("/").join(path)) {
                assert_eq!(facts(path), (libc::S_IFCHR | 0o600, hosts.rdev()));
            }
        }

        // What the host mounts later appears, and its other files do not.
        let mut client = jail.connect();
        let mut boot =
            |path: &Path| client.put("/boot-source", &json!({"kernel_image_path": path}));
        boot(&outside).assert_fault("No such file");
        boot("/../../../outside".as_ref()).assert_fault("No such file");
        mount("", &outside, &root.join("kernel"), libc::MS_BIND, "");
        assert_eq!(fs::read_to_string(jail.proc("root/kernel")).unwrap(), "untouched");

        // An upload that the limit would cut short is refused, and the VMM lives on.
        let refusal = client.ask("POST /monitor/zygotes", [0; 1001]).json(400);
        assert!(refusal["error"].as_str().unwrap().contains("limit of 1000 bytes"));
        fails(&mut base.jailer("a", ""), 1, &["has been used before"]);
        jail.connect().get("/");
    });
}

#[test]
fn a_daemon_detaches_even_from_the_leader_of_a_terminals_job() {
    with_base(|base| {
        let mut jailer = base.jailer("a", "--daemonize --resource-limit no-file=99");
        let mut jail = base.start("a", jailer.process_group(0));
        assert!(jail.jailer.wait().unwrap().success());

        // SAFETY: The call takes only a number.
        let our_session = unsafe { libc::getsid(0) } as u32;
        let session = jail.words("status", "NSsid:")[0].parse().unwrap();
        assert!(![our_session, jail.pid().unwrap()].contains(&session));
        let null = fs::metadata("/dev/null").unwrap().rdev();
        for stream in ["fd/0", "fd/1", "fd/2"] {
            assert_eq!(fs::metadata(jail.proc(stream)).unwrap().rdev(), null);
        }
        assert_eq!(jail.words("limits", "Max open files")[..2], ["99"; 2]);
    });
}

#[test]
fn the_first_process_of_a_pid_namespace_joins_a_network_and_obeys_sigterm() {
    with_base(|base| {
        let (ours, network) = (Path::new("/proc/thread-self/ns/net"), base.0.join("network"));
        fs::write(&network, "").unwrap();
        unshare(libc::CLONE_NEWNET).unwrap();
        mount("", ours, &network, libc::MS_BIND, "");
        // The jailer starts in yet another.
        unshare(libc::CLONE_NEWNET).unwrap();

        for (id, flags) in [("a", "--new-pid-ns"), ("b", "--new-pid-ns --daemonize")] {
            let mut jail = base.start(id, base.jailer(id, flags).arg("--netns").arg(&network));
            assert!(jail.jailer.wait().unwrap().success());
            assert_eq!(jail.words("status", "NSpid:").last().unwrap(), "1");
            let joined = fs::metadata(jail.proc("ns/net")).unwrap().ino();
            assert_eq!(joined, fs::metadata(&network).unwrap().ino());

            send_signal(jail.pid().unwrap(), libc::SIGTERM);
            eventually("the VMM to end", || jail.pid().is_none().then_some(()));
        }
    });
}
