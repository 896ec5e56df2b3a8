//! The main job, in a jailed VM with seccomp on.

use std::fs;
use std::os::unix::fs::chown;

use hushfire_client::zygote::Zygote;
use hushfire_client::{Caller, Connection, Realm, Transport};
use serde_json::json;

use crate::common::{self, Deployed, MEMORY_MIB, TIMEOUT};
use crate::harness::require_kvm;
use crate::jail::{Base, Jail, UID, mount, with_base};

const SOURCE: &str = "def handler(event): return event + 1";

fn boot(base: &Base) -> Jail {
    let config = json!({
        "boot-source": {"kernel_image_path": "monitor.bzImage"},
        "machine-config": {"vcpu_count": 1, "mem_size_mib": MEMORY_MIB},
        "sev-config": {"snp": true, "simulate": true},
    });
    let root = base.root("a");
    fs::create_dir_all(&root).unwrap();
    fs::write(root.join("monitor.bzImage"), hushfire_images::MONITOR).unwrap();
    fs::write(root.join("vm.json"), config.to_string()).unwrap();
    base.start("a", &mut base.jailer("a", "--daemonize --new-pid-ns -- --config-file vm.json"))
}

#[test]
fn a_jailed_monitor_runs_a_function_on_an_uploaded_zygote() {
    require_kvm!();
    let zygote = common::zygote();
    with_base(|base| {
        let jail = boot(base);
        let mut client = jail.connect();
        let by_path = |path| jail.connect().put("/monitor/zygotes", &json!({"path": path}));
        by_path(zygote.path.as_path()).assert_fault("No such file");
        by_path("/vm.json".as_ref()).assert_fault("not a zygote image");

        // Half an upload holds up neither the monitor nor any other route.
        let image = fs::read(&zygote.path).unwrap();
        let (first, second) = image.split_at(image.len() / 2);
        let request = format!("POST /monitor/zygotes?timeout_ms={} HTTP/1.1", TIMEOUT.as_millis());
        client.write(format!("{request}\r\nContent-Length: {}\r\n\r\n", image.len())).write(first);
        assert_eq!(jail.connect().get("/")["state"], "Running");
        let mut node = Connection::open(&jail.socket()).unwrap();
        let evidence = node.evidence().unwrap();
        client.write(second).read().assert_done();
        assert_eq!(fs::read_dir(&jail.root).unwrap().count(), 6, "the upload has a name");

        let provider = common::provider(SOURCE, Realm::Simulated, zygote);
        let monitor = common::verifier().attest(&evidence, provider.deployment()).unwrap();
        provider.deploy(&mut node, &monitor).unwrap();
        let caller = Caller::new(provider.deployment().clone(), monitor).with_timeout(TIMEOUT);
        assert_eq!(Deployed { node, provider, caller }.result("41"), "42");
    });
}

#[test]
fn a_jailed_monitor_runs_a_function_on_a_zygote_in_its_jail() {
    require_kvm!();
    let zygote = common::zygote();
    with_base(|base| {
        let jail = boot(base);
        // As an operator shares one image among jails: mounted from outside, after the start.
        let (outside, inside) = (base.0.join("zygote"), jail.root.join("zygote"));
        fs::copy(&zygote.path, &outside).unwrap();
        chown(&outside, Some(UID), None).unwrap();
        fs::write(&inside, "").unwrap();
        mount("", &outside, &inside, libc::MS_BIND, "");
        let zygote = Zygote { path: "/zygote".into(), ..zygote.clone() };
        let node = Connection::open(&jail.socket()).unwrap();
        assert_eq!(Deployed::with_zygote(node, SOURCE, &zygote).result("41"), "42");
    });
}
