//! Linux executables as functions.

#[path = "../common/mod.rs"]
mod common;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use common::{Deployed, FUNCTION, boot, fails, hushfire, succeeds, text};
use hushfire_client::zygote::Choice;
use hushfire_client::{Encoding, Payload, Reply, Status, read_function};
use tempfile::TempDir;

/// A directory to compile in, where `examples` and `tests` are the project's.
struct Project(TempDir);

impl Project {
    fn compile(script: &str) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        for name in ["examples", "tests"] {
            let ours = Path::new(env!("CARGO_MANIFEST_DIR")).join(name).join("executables");
            std::os::unix::fs::symlink(ours, project.0.path().join(name)).unwrap();
        }
        succeeds(Command::new("sh").args(["-ec", script]).current_dir(&project.0));
        project
    }

    fn hushfire(&self, arguments: &str) -> Command {
        let mut command = hushfire(arguments.split(' '));
        command.current_dir(&self.0);
        command
    }
}

fn probe() -> Deployed {
    let project = Project::compile("cc -o f tests/probe.c");
    let function = read_function(FUNCTION, &project.0.path().join("f")).unwrap();
    let zygote = Choice::default().zygote(&function, "".as_ref(), |_| {}).unwrap();
    Deployed::with_function(boot(), function, &zygote)
}

fn outcome(reply: &Reply) -> (Status, String) {
    (reply.status(), text(reply.output()))
}

#[test]
fn each_example_runs_however_it_is_linked() {
    for script in [
        "cc -o f examples/words.c",
        "cc -no-pie -o f examples/words.c",
        "cc -static -o f examples/words.c",
        "cc -static-pie -o f examples/words.c",
        "rustc -o f examples/words.rs",
        "go build -o f examples/words.go",
    ] {
        let project = Project::compile(script);
        let mut run = project.hushfire("run f --simulate --input");
        assert_eq!(succeeds(run.arg("\"one two three\"")), "{\"words\":3}\n", "{script}");
    }
}

#[test]
fn gos_runtime_preempts_and_collects() {
    let project = Project::compile("go build -o f tests/busy.go");
    let ended = project.hushfire("run f --simulate").output().unwrap();
    let said = text(&ended.stderr);
    assert_eq!(text(&ended.stdout), "4 /function/bootstrap", "{said}");
    assert!(!said.contains("system call"), "{said}");
}

#[test]
fn every_byte_comes_back() {
    let bytes: Vec<u8> = (0..3_000_000u32).map(|number| (number % 257) as u8).collect();
    let Deployed { mut node, caller, .. } = probe();
    let input = Payload { encoding: Encoding::Raw, bytes: &bytes };
    let reply = caller.call(&mut node, FUNCTION, input).unwrap();
    assert!(reply.payload().encoding == Encoding::Raw && reply.output() == &bytes[1..]);
}

#[test]
fn calls_share_neither_state_nor_random_numbers() {
    let (mut probe, mut drawn) = (probe(), BTreeSet::new());
    for _ in 0..3 {
        assert_eq!(probe.result("s"), "1 1");
        drawn.extend(probe.result("r").split(' ').map(String::from));
    }
    assert_eq!(drawn.len(), 6);
}

#[test]
fn a_session_keeps_the_files_and_starts_the_program_afresh() {
    let mut probe = probe();
    let mut session = probe.session();
    let mut call = |input: &str| outcome(&session.call(&mut probe.node, input.as_bytes()).unwrap());
    assert_eq!(call("s"), (Status::Succeeded, "1 1".into()));
    assert_eq!(call("e").0, Status::Failed);
    assert_eq!(call("s"), (Status::Succeeded, "1 2".into()));
    assert_ne!(call("r"), call("r"));
}

#[test]
fn a_failure_says_why_and_keeps_what_was_printed() {
    let mut probe = probe();
    let reply = probe.call("e");
    assert_eq!(outcome(&reply), (Status::Failed, "the program exited with status 3".into()));
    assert_eq!(text(reply.log()), "complaint\nhalf a result\n");
    assert!(outcome(&probe.call("a")).1.contains("SIGABRT"));
    assert_eq!(probe.result("d"), "by name");
}

#[test]
fn a_result_past_the_limit_is_refused() {
    let project = Project::compile("cc -o f tests/probe.c; echo f > input");
    let mut run = project.hushfire("run f --simulate --raw --input-file input");
    fails(&mut run, 1, &["larger than the limit of 256 MiB"]);
}

#[test]
fn a_private_library_travels_with_the_function_and_never_in_the_image() {
    let project = Project::compile(
        "mkdir -p f/lib; echo 'char *secret = \"a private constant\";' > secret.c
         echo 'int puts(char *); extern char *secret; int main() { puts(secret); }' > main.c
         cc -w -shared -fPIC -o f/lib/libsecret.so secret.c
         cc -w -o f/bootstrap main.c -Lf/lib -lsecret -Wl,-rpath,$PWD/f/lib",
    );
    succeeds(&mut project.hushfire("zygote build --executable f --output image"));
    assert!(!text(&fs::read(project.0.path().join("image")).unwrap()).contains("private constant"));
    let mut run = project.hushfire("run f --zygote image --simulate");
    assert_eq!(succeeds(&mut run), "a private constant\n");

    let mut alone = project.hushfire("run f/bootstrap --simulate");
    alone.env("LD_LIBRARY_PATH", project.0.path().join("f/lib"));
    fails(&mut alone, 2, &["libsecret.so", "in a folder"]);
}

#[test]
fn what_cannot_run_is_refused_with_the_cause() {
    let project = Project::compile(
        "cc -o f examples/words.c; cc -c -o object examples/words.c; head -c 100 f > short
         cc -o musl examples/words.c -Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1
         cp f arm; printf '\\267' | dd of=arm bs=1 seek=18 conv=notrunc
         cp f stripped; head -c 8 /dev/zero | dd of=stripped bs=1 seek=40 conv=notrunc
         mkdir script; echo '#!/bin/sh' > script/bootstrap; echo 'def main(x): 0' > f.py",
    );
    for (arguments, cause) in [
        ("object", "not a program"),
        ("short", "damaged"),
        ("musl", "link it statically"),
        ("stripped", "section headers"),
        ("arm", "not for x86-64"),
        ("script", "is not a Linux executable"),
        ("f --import json", "is an executable, and the options"),
    ] {
        fails(&mut project.hushfire(&format!("run --simulate {arguments}")), 2, &[cause]);
    }
    succeeds(&mut project.hushfire("zygote build --executable f --output image"));
    fails(&mut project.hushfire("run f.py --zygote image --simulate"), 1, &["is for executables"]);
    let mut on_python = project.hushfire("run f --simulate --zygote");
    fails(on_python.arg(&common::zygote().path), 1, &["is not for those"]);
}
