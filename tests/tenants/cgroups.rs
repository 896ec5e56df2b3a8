//! The host's CPU accounting and limits, for tenants of a jailed VM with four vCPUs.

use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use hushfire_client::Status;
use hushfire_client::remote::Remote;
use hushfire_host::scratch_cgroup::ScratchCgroup;

use crate::common::skip;
use crate::node::{Node, call, can_jail, eventually};
use crate::serving::{compute, deploy};
use crate::vm::SOURCE;

/// The node ends before its cgroup is removed.
struct Host {
    node: Node,
    cgroup: ScratchCgroup,
}

struct Tenant<'a> {
    remote: Remote,
    key: String,
    cgroup: &'a ScratchCgroup,
}

/// It is thawed when this is dropped, so a test that fails does not wait for its call.
struct Frozen<'a>(&'a Tenant<'a>);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        self.0.set_frozen(false);
    }
}

/// Runs `test` with each version of cgroups that this host has, while no other of these tests runs.
fn with_each_version(test: impl Fn(&Host)) {
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    let v1 = || ScratchCgroup::v1(&["cpu", "cpuacct", "freezer"]);
    for (version, create) in [(1, v1 as fn() -> io::Result<_>), (2, ScratchCgroup::v2)] {
        match if can_jail() { create() } else { Err(io::Error::other("jails need root")) } {
            Ok(cgroup) => {
                let flags =
                    cgroup.paths.iter().map(|it| format!(" --tenant-cgroup {}", it.display()));
                let flags = flags.collect::<String>();
                test(&Host {
                    node: Node::start(&format!("--share --vcpus 4 --tenant-memory 32{flags}")),
                    cgroup,
                });
            }
            Err(why) => skip(format!("with cgroup v{version}: {why}")),
        }
    }
}

impl Host {
    /// Each has loaded its function.
    fn tenants(&self, count: usize) -> Vec<Tenant<'_>> {
        let tenant = |number| {
            let remote = deploy(&self.node, &format!("key{number}"), SOURCE, "--shared");
            compute(&remote, 1);
            let key = hex::encode(remote.deployment().policy().provider_key);
            Tenant { remote, key, cgroup: &self.cgroup }
        };
        (0..count).map(tenant).collect()
    }
}

impl Tenant<'_> {
    /// In seconds.
    fn cpu_time(&self) -> f64 {
        let read =
            |name| self.cgroup.file(&self.key, name).map(|it| fs::read_to_string(it).unwrap());
        let number = |text: &str| text.lines().next().unwrap().parse::<f64>().unwrap();
        match read("cpuacct.usage") {
            Some(nanoseconds) => number(&nanoseconds) / 1e9,
            None => number(read("cpu.stat").unwrap().strip_prefix("usage_usec ").unwrap()) / 1e6,
        }
    }

    /// Says whether the cgroup has that file.
    fn set(&self, name: &str, value: impl ToString) -> bool {
        let file = self.cgroup.file(&self.key, name);
        file.inspect(|file| fs::write(file, value.to_string()).unwrap()).is_some()
    }

    /// In microseconds. Says whether it could.
    fn cap(&self, quota: u32, period: u32) -> bool {
        let is_capped = self.set("cpu.max", format!("{quota} {period}"))
            || self.set("cpu.cfs_period_us", period) && self.set("cpu.cfs_quota_us", quota);
        if !is_capped {
            skip("a cap with cgroup v2, which has not been handed the CPU controller here");
        }
        is_capped
    }

    fn freeze(&self) -> Frozen<'_> {
        self.set_frozen(true);
        Frozen(self)
    }

    fn set_frozen(&self, is_frozen: bool) {
        let state = if is_frozen { "FROZEN" } else { "THAWED" };
        assert!(self.set("cgroup.freeze", u8::from(is_frozen)) || self.set("freezer.state", state));
    }

    /// Computes until it is aborted.
    fn spin(&self, time: Duration) {
        let outcome = self.remote.invoke(None, r#"["spin",0]"#.into(), Some(time));
        assert_eq!(outcome.unwrap().reply.status(), Status::Aborted);
    }
}

#[test]
fn each_of_64_tenants_is_charged_its_own_work_and_one_is_held_to_its_cap() {
    with_each_version(|host| {
        let tenants = host.tenants(64);
        assert_eq!([host.node.metric("vms"), host.node.metric("tenants")], [1, 64]);
        let units = |number: usize| [0, 1, 2, 4][number % 4];
        let before: Vec<_> = tenants.iter().map(Tenant::cpu_time).collect();
        thread::scope(|scope| {
            for (number, tenant) in tenants.iter().enumerate().filter(|it| units(it.0) > 0) {
                scope.spawn(move || compute(&tenant.remote, 800 * units(number)));
            }
        });
        let used: Vec<_> =
            tenants.iter().zip(before).map(|(it, before)| it.cpu_time() - before).collect();
        let unit = used.iter().sum::<f64>() / (0..64).map(units).sum::<u64>() as f64;
        let mut extremes = [f64::MAX, 0.0];
        for (number, used) in used.iter().enumerate() {
            match units(number) {
                0 => assert!(*used < unit / 4.0, "an idle tenant took {used} s"),
                units => {
                    let share = used / (units as f64 * unit);
                    extremes = [extremes[0].min(share), extremes[1].max(share)];
                }
            }
        }
        println!("a unit of work took {unit:.4} s, and for each tenant {extremes:.2?} times that");
        assert!(0.5 < extremes[0] && extremes[1] < 2.0, "{used:?}");

        let [capped, others @ ..] = &tenants[..] else { unreachable!() };
        if capped.cap(20_000, 100_000) {
            let (before, since) = (capped.cpu_time(), Instant::now());
            thread::scope(|scope| {
                let spinning = scope.spawn(|| capped.spin(Duration::from_secs(3)));
                let others = others.iter().cycle().take_while(|_| !spinning.is_finished());
                others.for_each(|tenant| compute(&tenant.remote, 100));
            });
            let share = (capped.cpu_time() - before) / since.elapsed().as_secs_f64();
            println!("a tenant that is capped at 0.2 got {share:.3}");
            assert!((0.15..0.24).contains(&share), "{share}");
        }
    });
}

#[test]
fn throttled_tenants_hold_up_no_other() {
    with_each_version(|host| {
        let tenants = host.tenants(5);
        let [fifth, throttled @ ..] = &tenants[..] else { unreachable!() };
        // Each is stopped for most of every second, and nearly always with a vCPU.
        if !throttled.iter().all(|tenant| tenant.cap(20_000, 1_000_000)) {
            return;
        }
        thread::scope(|scope| {
            let spin = |tenant| scope.spawn(move || Tenant::spin(tenant, Duration::from_secs(2)));
            let (spinning, mut longest) =
                (throttled.iter().map(spin).collect::<Vec<_>>(), Duration::ZERO);
            while !spinning.iter().all(|call| call.is_finished()) {
                thread::sleep(Duration::from_millis(30));
                let since = Instant::now();
                compute(&fifth.remote, 1);
                longest = longest.max(since.elapsed());
            }
            println!("the fifth tenant's slowest call took {longest:?}");
            assert!(longest < Duration::from_millis(600), "{longest:?}");
        });
    });
}

#[test]
fn frozen_tenants_hold_up_no_other_and_can_be_thawed_or_withdrawn() {
    with_each_version(|host| {
        let tenants = host.tenants(5);
        let [fifth, doomed, thawed @ ..] = &tenants[..] else { unreachable!() };
        thread::scope(|scope| {
            let before: Vec<_> = tenants.iter().map(Tenant::cpu_time).collect();
            let endless = scope.spawn(|| call(&doomed.remote, r#"["spin",0]"#));
            let finite: Vec<_> =
                thawed.iter().map(|it| scope.spawn(|| compute(&it.remote, 15_000))).collect();
            let mut frozen = Vec::new();
            for (tenant, before) in tenants.iter().zip(before).skip(1) {
                eventually("its call", || tenant.cpu_time() > before + 0.02);
                frozen.push(tenant.freeze());
            }
            (0..10).for_each(|_| compute(&fifth.remote, 1));
            assert!(finite.iter().all(|call| !call.is_finished()) && !endless.is_finished());

            host.node.run(&format!("withdraw {}", hex::encode(doomed.remote.deployment().hash())));
            assert_eq!(endless.join().unwrap().unwrap().0, Status::Aborted);
            compute(&fifth.remote, 1);
        });
        assert_eq!(host.node.metric("vm_failures_total"), 0);
    });
}
