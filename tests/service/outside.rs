//! Stored files and connections, which a function has only by its deployment's leave.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener};
use std::{fs, thread};

use hushfire_client::{Payload, Status};

use crate::common::{fails, free_address, text};
use crate::node::{Node, call, result};

const SHOUT: &str = "
import hushfire_store as store
def handler(name): return store.write(name, store.read(name).upper() * 3)
";
const TALK: &str = include_str!("talk.py");

/// Sends back what it gets, on every connection. Gives its `host:port`.
fn echo_server() -> String {
    let listener = TcpListener::bind(free_address()).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().map(Result::unwrap) {
            thread::spawn(move || {
                io::copy(&mut (&stream).take(u64::MAX), &mut &stream)
                    .and(stream.shutdown(Shutdown::Write))
            });
        }
    });
    address.to_string()
}

#[test]
fn a_function_reads_and_writes_sealed_files_as_far_as_it_may() {
    let node = Node::start("--store-quota 6");
    let contents = "private notes ".repeat(100_000);
    let name = node.write("notes.txt", &contents).run("store put notes.txt");
    let input = format!("{name:?}");
    for (flags, words) in
        [("", "not let this function read"), ("--store read", "only if its deployment")]
    {
        let (status, why) = call(&node.remote(&node.deploy(SHOUT, flags)), &input).unwrap();
        assert!(status == Status::Failed && why.contains(words), "{why}");
    }
    let remote = node.remote(&node.deploy(SHOUT, "--store write"));
    let written: String = serde_json::from_str(&result(&remote, &input)).unwrap();
    assert!(written.len() == name.len() && written.ends_with(".txt"));
    assert_eq!(
        node.run(&format!("store get {written}")),
        contents.to_uppercase().repeat(3).trim_end()
    );
    assert!(!node.has_stored("notes") && !node.has_stored("NOTES"));

    let (status, why) = call(&remote, &input).unwrap();
    assert!(status == Status::Aborted && why.contains("may be full"), "{why}");
    node.run(&format!("store remove {written}"));
    result(&remote, &input);
    assert!(call(&remote, r#""notes.txt""#).unwrap().1.contains("FileNotFoundError"));
}

#[test]
fn a_missing_or_changed_file_aborts_and_cannot_be_caught() {
    let node = Node::start("");
    let name = node.write("a", "contents").run("store put a");
    let source = "import hushfire_store\ndef handler(name):\n try: return len(hushfire_store.read(name))\n except BaseException: return 0";
    let (remote, input) = (node.remote(&node.deploy(source, "--store read")), format!("{name:?}"));
    assert_eq!(result(&remote, &input), "8");

    let path =
        fs::read_dir(node.path("state/store/uploads")).unwrap().next().unwrap().unwrap().path();
    let mut sealed = fs::read(&path).unwrap();
    sealed[40] ^= 1;
    fs::write(&path, sealed).unwrap();
    assert_eq!(call(&remote, &input).unwrap().0, Status::Aborted);
    fails(&mut node.command(&format!("store get {name}")), 3, &["was changed"]);
    fs::remove_file(path).unwrap();
    assert_eq!(call(&remote, &input).unwrap().0, Status::Aborted);
}

#[test]
fn run_offers_a_directory_through_the_storage_module() {
    let node = Node::start("");
    let source = "
import os
from . import storage
client = storage.storage.get_instance()
def handler(name):
    client.download_directory('bucket', 'input/' + name, '/tmp')
    return client.upload('bucket', 'output/copy', f'/tmp/input/{name}/deep/file')
";
    let name = node
        .write("folder/deep/file", "inside")
        .write("f.py", source)
        .run("store put folder --store files");
    let written = node.run(&format!("run f.py --simulate --store files --input {name:?}"));
    assert_eq!(
        node.run(&format!("store get {} --store files", written.trim_matches('"'))),
        "inside"
    );
}

#[test]
fn a_function_reaches_its_endpoints_and_no_others() {
    let (node, listed, unlisted) =
        (Node::start("--allow-private-networks"), echo_server(), echo_server());
    let closed = free_address().to_string();
    let flags = format!("--endpoint {listed} --endpoint {closed}");
    let talk = |remote, how: &str, to: &str| result(remote, &format!("[{how:?}, {to:?}]"));
    let remote = node.remote(&node.deploy(TALK, &flags));
    for how in ["small", "large", "asynchronous"] {
        assert_eq!(talk(&remote, how, &listed), "true", "{how}");
    }
    assert_eq!(talk(&remote, "small", &unlisted), r#""EACCES""#);
    assert_eq!(talk(&remote, "small", &closed), r#""ECONNREFUSED""#);
    let waited = remote.invoke(
        None,
        Payload::from(&format!(r#"["wait", "{listed}"]"#)),
        Some(std::time::Duration::from_millis(500)),
    );
    assert!(text(waited.unwrap().reply.output()).contains("deadline"));
    let run = node
        .command(&format!("run f.py --simulate {flags} --input [\"small\",\"{listed}\"]"))
        .output();
    assert_eq!(text(&run.unwrap().stdout), "true\n");

    let (host, port) = listed.split_once(':').unwrap();
    let early =
        format!("{TALK}\nfound = attempt(small, ({host:?}, {port}))\nhandler = lambda _: found");
    let early = node.remote(&node.deploy(&early, &flags));
    assert_eq!(talk(&early, "", ""), r#""ENETUNREACH""#, "the host must not shape a template");

    let unconnected = node.remote(&node.deploy(TALK, ""));
    assert_eq!(talk(&unconnected, "small", &listed), r#""ENETUNREACH""#);
    // By default a node keeps its own networks from functions, whatever they list.
    let wary = Node::start("");
    let remote = wary.remote(&wary.deploy(TALK, &flags));
    assert_eq!(talk(&remote, "small", &listed), r#""EACCES""#);
}
