//! Cgroups belong to the whole machine, so these tests run only in the lab.

use std::fs;
use std::path::{Path, PathBuf};

use crate::common::fails;
use crate::harness::skip;
use crate::jail::{Base, mount, with_base};

pub fn in_lab(test: impl FnOnce(&Base) + Send) {
    if hushfire_host::testing::is_lab() {
        with_base(test);
    } else {
        skip("cgroups are changed only in the lab");
    }
}

pub fn hierarchy(base: &Base, kind: &str, controllers: &str) -> PathBuf {
    // The table of mounts escapes the space.
    let path = base.0.join(format!("{kind} {controllers}"));
    fs::create_dir(&path).unwrap();
    mount(kind, Path::new("none"), &path, 0, controllers);
    path
}

fn read(cgroup: &Path, file: &str) -> String {
    fs::read_to_string(cgroup.join(file)).unwrap().trim().to_owned()
}

#[test]
fn version_1_has_a_cgroup_in_each_hierarchy() {
    in_lab(|base| {
        let freezer = hierarchy(base, "cgroup", "freezer").join("firecracker/a");
        let cpu = hierarchy(base, "cgroup", "cpu,cpuacct").join("firecracker/a");
        let flags = "--cgroup freezer.state=THAWED --cgroup cpu.shares=77 --cgroup cpuacct.usage=0";
        let jail = base.start("a", &mut base.jailer("a", flags));
        assert_eq!(read(&cpu, "cpu.shares"), "77");
        for cgroup in [freezer, cpu] {
            assert_eq!(read(&cgroup, "cgroup.procs"), jail.pid().unwrap().to_string());
        }

        fails(&mut base.jailer("b", "--cgroup pids.max=9"), 1, &["no cgroup v1", "\"pids\""]);
        fails(&mut base.jailer("b", "--cgroup cpu.share=9"), 1, &["cpu.share\": No such file"]);
        fails(&mut base.jailer("b", "--cgroup-version 2"), 1, &["no cgroup v2 hierarchy"]);
    });
}

#[test]
fn version_2_hands_controllers_down_and_honours_the_parent() {
    in_lab(|base| {
        let top = hierarchy(base, "cgroup2", "");
        let jailer = |id, flags| base.jailer(id, &format!("--cgroup-version 2 {flags}"));
        let flags = "--parent-cgroup fleet/tenant --daemonize \
                     --cgroup pids.max=50 --cgroup memory.max=1G --cgroup cgroup.max.depth=0";
        let jail = base.start("a", &mut jailer("a", flags));
        let own = top.join("fleet/tenant/a");
        assert_eq!(jail.words("cgroup", "0::"), ["/fleet/tenant/a"]);
        assert_eq!(read(&own, "pids.max"), "50");
        assert_eq!(read(&own, "memory.max"), (1 << 30).to_string());

        // With no settings, the parent itself is joined.
        fs::create_dir(top.join("prepared")).unwrap();
        let jail = base.start("b", &mut jailer("b", "--parent-cgroup prepared"));
        assert_eq!(jail.words("cgroup", "0::"), ["/prepared"]);

        let mut absent = jailer("c", "--parent-cgroup absent -- --version");
        let said = String::from_utf8(absent.output().unwrap().stderr).unwrap();
        assert!(said.starts_with("Warning: --parent-cgroup \"absent\" has no effect"), "{said}");
        fails(&mut jailer("d", "--cgroup none.max=1"), 1, &["has no controller \"none\""]);
        fails(&mut jailer("d", "--cgroup pids.max=many"), 1, &["\"many\"", "Invalid argument"]);
    });
}
