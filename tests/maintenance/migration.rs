//! Live migration that runs to its end, or is refused.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::{io, thread};

use hushfire_client::{Caller, Connection, Error, Reply, Session, Transport, TransportError};
use serde_json::{Value, json};

use crate::common::{Daemon, FUNCTION, skip, zygote};
use crate::fleet::{ALL, Fleet, Vmm, assert_refused, later_monitor, later_release, result, socat};
use crate::harness::eventually;

/// Counts its calls in a number and in a buffer of that many mebibytes, which it remaps as it goes.
pub const COUNTER: &str = "import mmap, random\ncalls, marks, scratch = 0, None, []\n\
    def handler(mib):\n global calls, marks\n calls += 1\n \
    if not mib: return calls\n \
    marks = marks or bytearray(b'\\1') * (mib << 20)\n marks[calls * 2654435761 % len(marks)] += 1\n \
    scratch[:] = scratch[-2:] + [mmap.mmap(-1, 4096 * random.randrange(1, 9))]\n scratch[-1][0] = 7\n \
    assert all(it[0] == 7 and not it[1] for it in scratch)\n \
    return calls if calls % 16 else calls * (len(marks) - marks.count(1) in range(calls - 2, calls + 1))";

/// Has `destination` listen, and gives both answers once `source` has sent to `path`.
pub fn migrate_through(
    source: &Vmm,
    path: &Path,
    destination: &Vmm,
) -> [Result<Value, TransportError>; 2] {
    thread::scope(|scope| {
        let received = scope.spawn(|| {
            destination.ask("PUT /monitor/migration/receive", json!({"path": "in.sock"}))
        });
        eventually("the sockets", || {
            (destination.path("in.sock").exists() && path.exists()).then_some(())
        });
        [
            source.ask("PUT /monitor/migration/send", json!({ "path": path })),
            received.join().unwrap(),
        ]
    })
}

pub fn migrate(source: &Vmm, destination: &Vmm) -> [Result<Value, TransportError>; 2] {
    migrate_through(source, &destination.path("in.sock"), destination)
}

/// A caller that goes to the destination when the source tells it to.
pub struct Follower<'a> {
    api: Connection,
    caller: Caller,
    pub session: Option<Session>,
    next: Option<(&'a Vmm, &'a Caller)>,
}

impl<'a> Follower<'a> {
    pub fn new(source: (&Vmm, &Caller), next: (&'a Vmm, &'a Caller), has_session: bool) -> Self {
        let (mut api, caller) = (source.0.connect(), source.1.clone());
        let session = has_session.then(|| caller.open_session(&mut api, FUNCTION).unwrap());
        Self { api, caller, session, next: Some(next) }
    }

    pub fn has_followed(&self) -> bool {
        self.next.is_none()
    }

    pub fn call(&mut self, input: &str) -> Result<Reply, Error> {
        let answer = match &mut self.session {
            Some(session) => session.call(&mut self.api, input),
            None => self.caller.call(&mut self.api, FUNCTION, input),
        };
        let Err(Error::Transport(TransportError::Moved)) = answer else { return answer };
        let (vmm, caller) = self.next.take().expect("the destination does not move on");
        (self.api, self.caller) = (
            Connection::open(&vmm.path("api.sock")).map_err(TransportError::from)?,
            caller.clone(),
        );
        match &mut self.session {
            Some(session) => session.follow(&mut self.api, caller).map(Option::unwrap),
            None => self.call(input),
        }
    }
}

fn enter_new_network() -> io::Result<()> {
    // SAFETY: The call takes only a number, and changes only this thread's view of the network.
    (unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0)
        .then_some(())
        .ok_or_else(io::Error::last_os_error)
}

/// Two VMMs in networks of their own, and relays from the source's `out.sock` to the other's `in.sock`.
fn far_apart(fleet: &Fleet) -> io::Result<([Vmm; 2], [Daemon; 2])> {
    let ip = |line: &str| {
        let output = Command::new("ip").args(line.split(' ')).output()?;
        output
            .status
            .success()
            .then_some(())
            .ok_or(io::Error::other(crate::common::text(&output.stderr)))
    };
    enter_new_network()?;
    let source = fleet.boot(2);
    let far = || {
        enter_new_network()?;
        ip(&format!("link add far type veth peer name near netns {}", source.process.child.id()))?;
        ip("address add 192.0.2.2/24 dev far").and_then(|()| ip("link set far up"))?;
        let destination = fleet.boot(2);
        let relay = socat(
            "TCP-LISTEN:4152,nodelay",
            &format!("UNIX:{}", destination.path("in.sock").display()),
        );
        io::Result::Ok((destination, relay))
    };
    let (destination, far) = thread::scope(|scope| scope.spawn(far).join().unwrap())?;
    ip("address add 192.0.2.1/24 dev near").and_then(|()| ip("link set near up"))?;
    let near = socat(
        &format!("UNIX-LISTEN:{}", source.path("out.sock").display()),
        "TCP:192.0.2.2:4152,nodelay,retry=50,interval=0.1",
    );
    Ok(([source, destination], [near, far]))
}

#[test]
fn under_load_between_two_networks_no_call_is_lost() {
    let fleet = Fleet::new();
    let provider = fleet.provide(COUNTER, ALL);
    zygote();
    let ([source, destination], _relays) = match far_apart(&fleet) {
        Ok(all) => all,
        Err(why) => return skip(format!("cannot join two network namespaces: {why}")),
    };
    let (before, after) = (source.deploy(&provider), destination.caller(&provider));
    let follower =
        |has_session| Follower::new((&source, &before), (&destination, &after), has_session);
    let mut idle: Vec<_> = (0..40).map(|_| follower(true)).collect();
    idle[1..].iter_mut().for_each(|it| assert_eq!(result(&it.call("0").unwrap()), 1));

    let (warm, has_failed) = (AtomicU64::new(0), AtomicBool::new(false));
    let work = |has_session: bool, mib: &str| {
        let (mut follower, mut left) = (follower(has_session), 20);
        for count in 1.. {
            let reply = follower.call(mib).unwrap();
            assert_eq!(result(&reply), if has_session { count } else { 1 });
            let origin = reply.receipt().origin.and_then(|it| it.migrated_from);
            assert_eq!(origin.is_some(), follower.has_followed());
            warm.fetch_add((count == 5).into(), SeqCst);
            left -= u32::from(follower.has_followed());
            if left == 0 || has_failed.load(SeqCst) {
                break;
            }
        }
    };
    thread::scope(|scope| {
        for (has_session, mib) in [(false, "0"), (true, "0"), (true, "1"), (true, "64")] {
            scope.spawn(move || work(has_session, mib));
        }
        eventually("the callers", || (warm.load(SeqCst) == 4).then_some(()));
        let answers = migrate_through(&source, &source.path("out.sock"), &destination);
        has_failed.store(answers.iter().any(Result::is_err), SeqCst);
        assert!(answers.map(Result::unwrap)[0]["bytes"].as_u64() > Some(64 << 20));
    });
    for (index, follower) in idle.iter_mut().enumerate() {
        assert_eq!(result(&follower.call("0").unwrap()), if index == 0 { 1 } else { 2 });
    }

    assert!(matches!(source.connect().evidence(), Err(Error::Transport(TransportError::Moved))));
    assert!(matches!(
        source.ask("PATCH /vm", json!({"state": "Resumed"})),
        Err(TransportError::Moved)
    ));
    assert_refused(migrate(&destination, &source).into_iter().nth(1).unwrap(), "serves no more");
}

#[test]
fn both_monitors_have_to_be_of_a_release_that_the_deployment_lists() {
    let fleet = Fleet::new();
    let (source, later) = (fleet.boot(1), fleet.vmm(&later_monitor()).boot(3));
    let list_later = |name| {
        fleet.provide_with(name, COUNTER, ALL, |it| it.releases.push(later_release().digest))
    };
    let (strict, lenient) = (fleet.provide_with("a", COUNTER, ALL, |_| {}), list_later("b"));
    let (before, after) = (source.deploy(&lenient), later.caller(&lenient));
    let mut follower = Follower::new((&source, &before), (&later, &after), true);
    assert_eq!(result(&follower.call("4").unwrap()), 1);

    source.deploy(&strict);
    let refusal = || migrate(&source, &later).map(|answer| answer.unwrap_err().to_string());
    assert!(refusal()[0].contains("the current deployment does not accept this monitor"));
    list_later("a");
    assert!(refusal()[0].contains("the migrating deployment does not accept this monitor"));
    let withdraw = hushfire_client::Message::Withdraw(*strict.deployment().hash());
    source.connect().exchange(withdraw).unwrap();
    let unwilling = fleet.provide_with("c", COUNTER, &["snapshot"], |_| {});
    source.deploy(&unwilling);
    assert!(refusal()[0].contains("\"c\" does not allow the maintenance procedure `migration`"));
    assert_refused(after.call(&mut later.connect(), FUNCTION, "0"), "holds no deployment");
    assert_eq!(result(&follower.call("4").unwrap()), 2);

    source
        .connect()
        .exchange(hushfire_client::Message::Withdraw(*unwilling.deployment().hash()))
        .unwrap();
    migrate(&source, &later).into_iter().for_each(|answer| drop(answer.unwrap()));
    assert_eq!(result(&follower.call("4").unwrap()), 3);
    assert!(follower.has_followed());
}

#[test]
fn it_waits_for_a_call_in_a_session_but_not_for_one_that_spins() {
    let fleet = Fleet::new();
    let source_code = "import time\ncalls = 0\ndef handler(seconds):\n global calls\n \
        while seconds < 0: pass\n time.sleep(seconds)\n calls += 1\n return calls";
    let (provider, source, destination) =
        (fleet.provide(source_code, ALL), fleet.boot(2), fleet.boot(1));
    let (before, after) = (source.deploy(&provider), destination.caller(&provider));
    source.ask("PATCH /monitor/workers", json!({"ceiling": 1})).unwrap();
    let mut follower = Follower::new((&source, &before), (&destination, &after), true);
    let _spinning = source.occupy(&before, "-1");
    source.ask("PATCH /monitor/workers", json!({"ceiling": 2})).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(result(&follower.call("1.5").unwrap()), 1));
        eventually("the call", || (source.get("/monitor/workers")["busy"] == 2).then_some(()));
        migrate(&source, &destination).into_iter().for_each(|answer| drop(answer.unwrap()));
    });
    assert_eq!(result(&follower.call("0").unwrap()), 2);
}

#[test]
fn a_sessions_child_processes_move_with_it() {
    let fleet = Fleet::new();
    let source_code = "import itertools, multiprocessing\npools, numbers = [], itertools.count(1)\n\
        def count(): return next(numbers)\ndef handler(event):\n \
        if not pools: pools.append(multiprocessing.get_context('fork').Pool(1))\n \
        return pools[0].apply(count)";
    let (provider, source, destination) =
        (fleet.provide(source_code, ALL), fleet.boot(1), fleet.boot(1));
    let (before, after) = (source.deploy(&provider), destination.caller(&provider));
    let mut follower = Follower::new((&source, &before), (&destination, &after), true);
    assert_eq!([(); 2].map(|()| result(&follower.call("0").unwrap())), [1, 2]);
    migrate(&source, &destination).into_iter().for_each(|answer| drop(answer.unwrap()));
    assert_eq!([(); 2].map(|()| result(&follower.call("0").unwrap())), [3, 4]);
    assert!(follower.has_followed());
}

#[test]
fn a_peer_that_is_no_monitor_gets_a_greeting_and_nothing_else() {
    use std::io::{Read, Write};

    let fleet = Fleet::new();
    let (source, provider) = (fleet.boot(1), fleet.provide(COUNTER, ALL));
    let caller = source.deploy(&provider);
    let listener = std::os::unix::net::UnixListener::bind(source.path("out.sock")).unwrap();
    let mirror = |mut stream: UnixStream| {
        let mut head = [0; 8];
        stream.read_exact(&mut head).unwrap();
        let mut greeting = vec![0; u64::from_le_bytes(head) as usize];
        stream.read_exact(&mut greeting).unwrap();
        stream.write_all(&[&head[..], &greeting].concat()).unwrap();
        assert_eq!(stream.read_to_end(&mut greeting).unwrap(), 0);
    };
    thread::scope(|scope| {
        scope.spawn(|| mirror(listener.accept().unwrap().0));
        assert_refused(
            source.ask("PUT /monitor/migration/send", json!({"path": "out.sock"})),
            "another end",
        );
    });
    assert_refused(
        source.ask("PUT /monitor/migration/send", json!({"path": "no.sock"})),
        "\"no.sock\"",
    );
    source.call(&caller, "0");
}
