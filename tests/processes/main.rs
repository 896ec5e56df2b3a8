//! Processes inside a trustlet.

#[path = "../common/mod.rs"]
mod common;

use std::process::Command;

use common::{Deployed, boot, platform, succeeds, text, zygote};
use hushfire_client::{Provider, Status};

const CHECKS: &str = include_str!("checks.py");

/// Natively too, which shows that each check is true of Linux.
fn check(names: &[&str]) {
    let mut checks = Deployed::new(CHECKS);
    for name in names {
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/processes/checks.py");
        succeeds(Command::new("python3").args(["-B", file, name]));
        let reply = checks.call(&format!("{name:?}"));
        let (output, log) = (text(reply.output()), text(reply.log()));
        assert_eq!((reply.status(), &*log), (Status::Succeeded, ""), "{name}: {output}");
    }
}

#[test]
fn fork_exec_and_wait_work() {
    check(&["memory_is_copied", "programs_run", "the_shell_and_scripts_run"]);
    check(&["signals_reach_children", "asyncio_runs_programs", "locks_exclude_other_processes"]);
}

#[test]
fn multiprocessing_works() {
    check(&["pools_work", "memory_can_be_shared"]);
}

fn limited_to(memory_mib: u32, source: &str) -> Deployed {
    let functions = vec![(common::function(source), zygote().digest)];
    let provider = Provider::with_policy("test", platform::root().realm(), functions, |policy| {
        policy.limits.memory_mib = Some(memory_mib);
    });
    Deployed::with_provider(boot(), provider.unwrap(), zygote())
}

#[test]
fn children_share_their_parents_memory_limit_and_give_theirs_back() {
    let mut function = limited_to(
        64,
        "
import os, signal
def handler(at_once):
    for _ in range(8):
        ready, tell = os.pipe()
        if (pid := os.fork()) == 0:
            taken = b'x' * (16 << 20)
            os.write(tell, b'x')
            signal.pause()
        os.read(ready, 1)
        if not at_once:
            os.kill(pid, 9)
            os.wait()",
    );
    assert_eq!(function.result("false"), "null");
    let reply = function.call("true");
    assert_eq!(reply.status(), Status::Aborted);
    assert!(text(reply.output()).contains("allows it 64 MiB"));
}

#[test]
fn a_fork_bomb_is_refused_and_ends_with_its_call() {
    let mut function = Deployed::new(
        "
import os, signal
def handler(event):
    try:
        for count in range(1000):
            os.fork() or signal.pause()
    except BlockingIOError:
        return count",
    );
    assert_eq!([function.result("0"), function.result("0")], ["99", "99"]);
}

#[test]
fn a_child_lives_on_only_in_a_session() {
    let mut function = Deployed::new(
        "
import subprocess
children = []
def handler(event):
    if not children:
        count = 'n=0; while read _; do echo $((n += 1)); done'
        children.append(subprocess.Popen(count, shell=True, stdin=-1, stdout=-1, bufsize=0))
    children[0].stdin.write(b'\\n')
    return int(children[0].stdout.readline())",
    );
    assert_eq!([function.result("0"), function.result("0")], ["1", "1"]);
    let mut session = function.session();
    let counts = [(); 3].map(|()| text(session.call(&mut function.node, "0").unwrap().output()));
    assert_eq!(counts, ["1", "2", "3"]);
}

#[test]
fn the_top_level_may_run_a_program_but_leave_none_running() {
    let handler = "\ndef handler(event): return word";
    let finished = format!("import subprocess\nword = subprocess.getoutput('echo a'){handler}");
    assert_eq!(Deployed::new(&finished).result("0"), "\"a\"");
    let running = format!("import multiprocessing\npool = multiprocessing.Pool(){handler}");
    assert!(text(Deployed::new(&running).call("0").output()).contains("start it in the handler"));
}

#[test]
fn only_the_first_process_answers_and_children_draw_their_own_numbers() {
    let mut function = Deployed::new(
        "
import os, random, ssl
def handler(event):
    is_child = os.fork() == 0
    os.write(1, f'{random.random()} {os.urandom(8).hex()} {ssl.RAND_bytes(8).hex()} '.encode())
    return 'child' if is_child else os.wait()[1]",
    );
    let replies = [function.call("0"), function.call("0")];
    assert!(replies.iter().all(|reply| reply.output() == b"0"));
    let logs = replies.map(|reply| text(reply.log())).concat();
    assert_eq!(
        logs.split_whitespace().collect::<std::collections::BTreeSet<_>>().len(),
        12,
        "{logs}"
    );
}
