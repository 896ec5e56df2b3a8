//! Callers behind the plainest balancer: it deals out connections, and knows of no health or cookie.

use std::collections::BTreeSet;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::{io, thread};

use hushfire_client::{Error, TransportError};

use super::Fleet;
use crate::common::{free_address, text};
use crate::node::{Node, eventually, find, result};

const COUNT: &str = "
import time
calls = 0
def handler(seconds):
    global calls
    calls += 1
    time.sleep(seconds)
    return calls";

fn balance(nodes: Vec<SocketAddr>) -> String {
    let listener = TcpListener::bind(free_address()).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (client, node) in listener.incoming().flatten().zip(nodes.iter().cycle()) {
            let Ok(node) = TcpStream::connect(node) else { continue };
            let back = (node.try_clone().unwrap(), client.try_clone().unwrap());
            for (mut from, mut to) in [(client, node), back] {
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            }
        }
    });
    url
}

#[test]
fn any_node_serves_a_call_and_each_session_finds_its_own() {
    let fleet = Fleet::new();
    let hash = fleet.deploy(COUNT, "");
    let mut nodes = [(); 3].map(|()| fleet.node(""));
    let url = balance(nodes.iter().map(|it| it.address).collect());
    let remote = find(&url, &hash).unwrap();
    let signer = || remote.invoke(None, "0.3".into(), None).unwrap().proof.legs.remove(0);
    let mut reports = BTreeSet::new();
    eventually("a receipt from each node", || {
        let legs = thread::scope(|scope| [(); 3].map(|()| scope.spawn(signer)).map(|it| it.join()));
        reports.extend(legs.map(|leg| leg.unwrap().claim.evidence.report_hash()));
        reports.len() == 3
    });

    let mut sessions = [(); 3].map(|()| remote.open_session(None, None).unwrap());
    for number in ["1", "2", "3"] {
        thread::scope(|scope| {
            for session in &mut sessions {
                let mut count = || text(session.call("0.05".into()).unwrap().reply.output());
                scope.spawn(move || assert_eq!(count(), number));
            }
        });
    }

    let mut session = find(&url, &hash).unwrap().open_session(None, None).unwrap();
    let report =
        hex::encode(session.call("0".into()).unwrap().proof.legs[0].claim.evidence.to_bytes());
    let holds =
        |it: &&mut Node| it.http(&format!("GET /deployments/{hash}"), "", &[]).contains(&report);
    nodes.iter_mut().find(holds).unwrap().kill();
    assert!(matches!(session.call("0".into()), Err(Error::Transport(_))));
    (0..20).for_each(|_| assert_eq!(result(&remote, "0"), "1"));
}

#[test]
fn a_draining_node_finishes_calls_and_busy_sessions_and_takes_nothing_new() {
    let fleet = Fleet::new();
    let hash = fleet.deploy(COUNT, "");
    let mut node = fleet.node("--vcpus 2 --drain 300");
    let remote = node.remote(&hash);
    let mut session = remote.open_session(None, None).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(result(&remote, "4"), "1"));
        eventually("the call", || node.metric("running_calls") == 1);
        node.signal(libc::SIGTERM);
        eventually("the drain", || !node.is_ready());
        assert_eq!(session.call("0".into()).unwrap().reply.output(), b"1");
        let refusal = remote.invoke(None, "0".into(), None).err().unwrap();
        assert!(matches!(refusal, Error::Transport(TransportError::Unavailable(_))), "{refusal}");
        assert!(refusal.to_string().contains("shutting down"));
    });
    assert!(node.process.take().unwrap().wait().unwrap().success());
}
