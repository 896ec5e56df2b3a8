//! A migration under load that breaks off at each of its frames in turn.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use hushfire_client::{Connection, Error, Message, Provider, Transport, TransportError};

use crate::common::FUNCTION;
use crate::fleet::{ALL, Fleet, Vmm, result};
use crate::harness::send_signal;
use crate::migration::{COUNTER, Follower, migrate_through};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Blow {
    KillSource,
    KillDestination,
    /// Both stay alive, which is the case that could leave two copies.
    CutLink,
}

/// Who has a session afterwards.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Holder {
    Source,
    Nobody,
    Destination,
}

/// Sends each message to every VMM, and notes which of them take it.
struct Everywhere<'a>([&'a Vmm; 2], Vec<usize>);

impl Transport for Everywhere<'_> {
    fn exchange(&mut self, message: Message) -> Result<Vec<u8>, TransportError> {
        let answers = self.0.map(|vmm| Connection::open(&vmm.path("api.sock"))?.exchange(message));
        self.1 = (0..2).filter(|&index| answers[index].is_ok()).collect();
        Err(TransportError::Moved)
    }
}

/// Carries frames one way, and calls `strike` in place of the one at which `left` runs out.
fn relay(
    mut from: &UnixStream,
    mut to: &UnixStream,
    left: &AtomicUsize,
    strike: &dyn Fn(),
) -> io::Result<()> {
    loop {
        let mut head = [0; 8];
        from.read_exact(&mut head)?;
        if left.fetch_sub(1, SeqCst) == 0 {
            strike();
            return Ok(());
        }
        to.write_all(&head)?;
        io::copy(&mut from.take(u64::from_le_bytes(head) << 1 >> 1), &mut to)?;
    }
}

/// Gives who has the sessions, unless the migration had fewer frames than `step`.
fn strike_at(fleet: &Fleet, provider: &Provider, step: usize, blow: Blow) -> Option<Holder> {
    let (source, destination) = (fleet.boot(2), fleet.boot(1));
    let (before, after) = (source.deploy(provider), destination.caller(provider));
    let mut probe = before.open_session(&mut source.connect(), FUNCTION).unwrap();
    // It is too large for one pause, so there is a round before the last.
    assert_eq!(result(&probe.call(&mut source.connect(), "3").unwrap()), 1);
    let mut follower = Follower::new((&source, &before), (&destination, &after), true);

    let (left, is_over, has_struck) =
        (AtomicUsize::new(step), AtomicBool::new(false), AtomicBool::new(false));
    let strike = || {
        has_struck.store(true, SeqCst);
        for (victim, vmm) in [(Blow::KillSource, &source), (Blow::KillDestination, &destination)] {
            if blow == victim {
                send_signal(vmm.process.child.id(), libc::SIGKILL);
            }
        }
    };
    // Each result counts the calls so far, so none has been lost or run twice.
    let load = || -> Result<(), Error> {
        for count in (1..).take_while(|_| !is_over.load(SeqCst)) {
            assert_eq!(result(&follower.call("0")?), count);
            thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    };
    let listener = UnixListener::bind(source.path("out.sock")).unwrap();
    let ([sent, _], loaded) = thread::scope(|scope| {
        let load = scope.spawn(load);
        scope.spawn(|| {
            let ends = [
                listener.accept().unwrap().0,
                UnixStream::connect(destination.path("in.sock")).unwrap(),
            ];
            let one_way = |from: usize| {
                // Either end may have gone already.
                let _ = relay(&ends[from], &ends[1 - from], &left, &strike);
                ends.iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
            };
            thread::scope(|scope| (scope.spawn(|| one_way(0)), one_way(1)).1);
        });
        let answers = migrate_through(&source, &source.path("out.sock"), &destination);
        is_over.store(true, SeqCst);
        (answers, load.join().unwrap())
    });

    let mut everywhere = Everywhere([&source, &destination], Vec::new());
    probe.call(&mut everywhere, "3").unwrap_err();
    let holder = match everywhere.1[..] {
        [] => Holder::Nobody,
        [0] => Holder::Source,
        [1] => Holder::Destination,
        _ => panic!("both ran the call, after {blow:?} at frame {step}"),
    };
    let said = sent.err().map(|error| error.to_string());
    if blow != Blow::KillSource {
        let has_handed_over = said.as_ref().is_none_or(|it| it.contains("has handed over"));
        assert_eq!(holder != Holder::Source, has_handed_over, "{blow:?} at frame {step}: {said:?}");
    }
    match loaded {
        Ok(()) => {}
        Err(Error::Transport(_)) if holder == Holder::Nobody || blow == Blow::KillSource => {}
        Err(error) => panic!("{blow:?} at frame {step}: {error}"),
    }
    has_struck.into_inner().then_some(holder)
}

/// Who has the sessions, from the first step to the last, with repeats left out.
fn holders(blow: Blow) -> Vec<Holder> {
    let fleet = Fleet::new();
    let provider = fleet.provide(COUNTER, ALL);
    let mut holders: Vec<_> =
        (0..).map_while(|step| strike_at(&fleet, &provider, step, blow)).collect();
    assert!(holders.len() > 10, "{holders:?}");
    holders.dedup();
    holders
}

#[test]
fn a_link_that_is_cut_leaves_one_holder_unless_the_last_key_is_lost() {
    assert_eq!(holders(Blow::CutLink), [Holder::Source, Holder::Nobody, Holder::Destination]);
}

#[test]
fn a_destination_that_dies_before_the_hand_over_leaves_the_source_serving() {
    assert_eq!(holders(Blow::KillDestination), [Holder::Source, Holder::Nobody]);
}

#[test]
fn a_source_that_dies_after_the_hand_over_leaves_the_destination_serving() {
    assert_eq!(holders(Blow::KillSource), [Holder::Nobody, Holder::Destination]);
}
