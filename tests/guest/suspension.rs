//! A host that suspends calls, and resumes them where, when and as often as it pleases.

use std::time::Duration;

use hushfire_client::{Caller, Pending, Status};
use hushfire_protocol::layout::INCOMING;
use hushfire_protocol::mailbox::{Incoming, Operation};
use hushfire_vmm::monitor::{Job, Progress};

use crate::common::{FUNCTION, TIMEOUT, text};
use crate::host::{Host, Moment};
use crate::vcpus::deploy;

const SOURCE: &str = "
import ctypes, mmap, time
def handler(event):
    if event == 'trap':
        code = mmap.mmap(-1, 4096, prot=7)
        code.write(b'\\x0f\\x04\\xc3')
        ctypes.CFUNCTYPE(None)(ctypes.addressof(ctypes.c_char.from_buffer(code)))()
    time.sleep(0.05)
    return sum(range(event))";

/// Runs `job` to its end, with a turn on each vCPU in order. Also says how many turns it took.
fn finish(
    hosts: &mut [Host],
    job: &mut Job,
    pending: Pending,
    caller: &Caller,
) -> (Status, String, usize) {
    for turns in 1.. {
        match hosts[turns % hosts.len()].monitor.take_turn(job, &|| true).unwrap() {
            Progress::Done(reply) => {
                let reply = pending.open(reply, caller.monitor()).unwrap();
                return (reply.status(), text(reply.output()), turns);
            }
            Progress::Asleep(time) => std::thread::sleep(time),
            Progress::Errand(_) => panic!("it may reach nothing"),
        }
    }
    unreachable!()
}

#[test]
fn a_call_is_resumed_once_on_any_vcpu_and_one_that_never_is_holds_up_no_other() {
    let (mut hosts, caller) = deploy(SOURCE);
    caller.call(&mut hosts[0], FUNCTION, "1").unwrap();
    let [(abandoned, _), (sealed, pending)] =
        [(); 2].map(|()| caller.seal(FUNCTION, "3000000").unwrap());
    let mut jobs = [&abandoned, &sealed].map(|it| Job::new(Operation::Call, it, TIMEOUT));
    for job in &mut jobs {
        let progress = hosts[0].monitor.take_turn(job, &|| false).unwrap();
        assert!(matches!(progress, Progress::Asleep(_)));
    }
    let (status, output, turns) = finish(&mut hosts, &mut jobs[1], pending, &caller);
    assert_eq!((status, output), (Status::Succeeded, (0..3_000_000_u64).sum::<u64>().to_string()));
    assert!(turns > 2, "it was never interrupted");

    for host in &mut hosts {
        let again = host.monitor.take_turn(&mut jobs[1], &|| false).unwrap_err();
        assert!(again.to_string().contains("no suspended request"), "{again}");
        let nothing = host.monitor.request(Operation::Suspend, &[], TIMEOUT).unwrap_err();
        assert!(nothing.to_string().contains("no suspended request"), "{nothing}");
    }
    assert_eq!(caller.call(&mut hosts[0], FUNCTION, "3").unwrap().output(), b"3");
}

#[test]
fn an_exception_does_not_pass_for_the_end_of_a_turn() {
    let (mut hosts, caller) = deploy(SOURCE);
    caller.call(&mut hosts[0], FUNCTION, "1").unwrap();
    hosts[0].hook(|vcpu, moment| {
        let is_wanted = INCOMING + std::mem::offset_of!(Incoming, is_wanted) as u64;
        if let Moment::Answered = moment {
            vcpu.window().write(is_wanted, &[1]).unwrap();
        }
    });
    let (sealed, pending) = caller.seal(FUNCTION, "\"trap\"").unwrap();
    let mut job = Job::new(Operation::Call, &sealed, Duration::from_secs(1));
    let (status, output, turns) = finish(&mut hosts[..1], &mut job, pending, &caller);
    assert!(status == Status::Aborted && output.contains("deadline") && turns > 1, "{output}");
}
