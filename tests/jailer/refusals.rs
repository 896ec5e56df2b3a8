//! What the jailer will not do, and how it says so.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::common::{fails, succeeds};
use crate::jail::{Base, mount, with_base};

#[test]
fn the_version_starts_as_firecrackers_jailers_does() {
    let version = succeeds(Command::new(env!("CARGO_BIN_EXE_jailer")).arg("--version"));
    assert!(version.starts_with("Jailer v1."));
}

#[test]
fn bad_arguments_are_named_and_create_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let base = Base(directory.path().into());
    fails(&mut base.jailer("../a", ""), 1, &["letters, digits and hyphens"]);
    for (flags, cause) in [
        ("--cgroup cpuset.cpus", "CONTROLLER.PROPERTY=VALUE"),
        ("--cgroup a.b/../tasks=1", "CONTROLLER.PROPERTY=VALUE"),
        ("--cgroup-version 3", "--cgroup-version"),
        ("--parent-cgroup a/../..", "relative path"),
        ("--parent-cgroup /a", "relative path"),
        ("--resource-limit nofile=1", "`no-file=NUMBER`"),
        ("--resource-limit fsize=-1", "`fsize=NUMBER`"),
        ("--node 0", "--node"),
    ] {
        fails(&mut base.jailer("a", flags), 1, &[cause]);
    }
    for (program, cause) in [
        ("/bin/sh", "dynamically linked"),
        (concat!(env!("CARGO_MANIFEST_DIR"), "/examples/curl.sh"), "not an ELF executable"),
        ("/", "not an ELF executable"),
        ("absent", "\"absent\": No such file"),
    ] {
        fails(&mut base.jailer_of(program.as_ref(), "a", ""), 1, &[cause]);
    }
    fails(&mut Base(base.0.join("absent")).jailer("a", ""), 1, &["--chroot-base-dir", "No such"]);
    assert_eq!(fs::read_dir(&base.0).unwrap().count(), 0);
}

#[test]
fn a_jail_that_cannot_work_is_named() {
    with_base(|base| {
        fails(&mut base.jailer("a", "--netns /dev/null"), 1, &["join the network namespace"]);
        // The last step fails two forks away, and the jailer still tells.
        let too_many = format!("--daemonize --resource-limit no-file={}", u64::MAX);
        fails(&mut base.jailer("b", &too_many), 1, &["cannot set the limit no-file="]);

        fs::create_dir_all(base.root("c")).unwrap();
        symlink("/", base.root("c").join("run")).unwrap();
        fails(&mut base.jailer("c", ""), 1, &["cannot create /run in the jail"]);

        for (flags, options, cause) in [
            (libc::MS_NODEV, "", "mounted `nodev`"),
            (libc::MS_NOEXEC, "", "mounted `noexec`"),
            (0, "size=64k", "No space left"),
        ] {
            mount("tmpfs", Path::new("none"), &base.0, flags, options);
            fails(&mut base.jailer("a", ""), 1, &[cause]);
        }
    });
}
