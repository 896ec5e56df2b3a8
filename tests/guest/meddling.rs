//! A host that watches and rewrites shared memory.

use std::mem::offset_of;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use hushfire_client::{Status, Transport};
use hushfire_protocol::ghcb::VALID_BITMAP;
use hushfire_protocol::layout::{GHCB, INCOMING, MAILBOX_DATA};
use hushfire_protocol::mailbox::{CHUNK_SIZE, Incoming, Reason};

use crate::boot::flip_bit;
use crate::common::{Deployed, text};
use crate::host::{Host, Moment};

#[test]
fn no_shared_page_ever_holds_code_input_result_or_log() {
    const MARK: &[u8] = b"plaintext";
    let (mut host, looks) = (Host::boot(), Arc::new(Mutex::new(0)));
    let counted = looks.clone();
    host.hook(move |vcpu, moment| {
        // The zygote's blocks are public, and the host wrote them itself.
        if let Moment::Rang(outgoing) = moment
            && outgoing.reason == Reason::NeedBlocks
        {
            return;
        }
        let range = vcpu.window().range();
        let shared = vcpu.window().slice(range.start, (range.end - range.start) as usize).unwrap();
        let mut bytes = vec![0; shared.len()];
        shared.copy_to(&mut bytes);
        assert!(memchr::memmem::find(&bytes, &[MARK, b"-in"].concat()).is_none());
        *counted.lock().unwrap() += 1;
    });
    let mut deployed = Deployed::on(
        host,
        "# plaintext-in-code\n\
         def handler(event):\n print('plaintext-in-log')\n return event[:12] + '-result' + event",
    );
    // The second input takes more than one chunk each way.
    for copies in [1, CHUNK_SIZE / 10] {
        let input = "plaintext-input".repeat(copies);
        deployed.node.stop_in_function();
        assert_eq!(
            deployed.result(&format!("{input:?}")),
            format!("\"plaintext-in-result{input}\"")
        );
    }
    assert!(*looks.lock().unwrap() > 10);
    // Nothing but the window was ever shared.
    assert_eq!(deployed.node.vm.counters().page_state_changes, 0);
}

#[test]
fn the_ghcb_is_inert_while_a_function_runs() {
    let (mut deployed, bitmap) =
        (Host::deploy("def handler(event): pass"), Arc::new(Mutex::new(None)));
    let seen = bitmap.clone();
    deployed.node.hook(move |vcpu, moment| {
        if let Moment::InFunction = moment {
            let mut valid = [1; 16];
            vcpu.window().read(GHCB + VALID_BITMAP as u64, &mut valid).unwrap();
            *seen.lock().unwrap() = Some(valid);
        }
    });
    deployed.node.stop_in_function();
    deployed.result("0");
    assert_eq!(*bitmap.lock().unwrap(), Some([0; 16]));
}

#[test]
fn a_function_cannot_catch_a_wrong_block() {
    let mut deployed = Host::deploy(
        r#"
def handler(event):
    try:
        import pydoc_data.topics
        return "read"
    except BaseException:
        return "caught"
"#,
    );
    let mut asked = false;
    deployed.node.hook(move |vcpu, moment| match moment {
        Moment::Rang(outgoing) => asked = outgoing.reason == Reason::NeedBlocks,
        _ if std::mem::take(&mut asked) => flip_bit(vcpu, MAILBOX_DATA + 100),
        _ => {}
    });
    let reply = deployed.call("0");
    assert_eq!(reply.status(), Status::Aborted);
    assert!(text(reply.output()).contains("does not match its hash"));

    deployed.node.hook(|_, _| {});
    assert_eq!(deployed.result("0"), r#""read""#);
}

#[test]
fn the_clock_starts_from_the_request_and_a_sleep_gives_up_the_vcpu() {
    let mut deployed = Host::deploy(
        "import time\ndef handler(event):\n now = time.time()\n time.sleep(0.2)\n return now",
    );
    deployed.result("0");
    let waited = Arc::new(Mutex::new(Duration::ZERO));
    let total = waited.clone();
    deployed.node.hook(move |_, moment| {
        if let Moment::Rang(outgoing) = moment
            && outgoing.reason == Reason::Wait
        {
            *total.lock().unwrap() += Duration::from_nanos(outgoing.len);
        }
    });
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let (before, seen, after) = (now(), deployed.result("0").parse().unwrap(), now());
    assert!((before..after).contains(&seen), "{before} {seen} {after}");
    assert!(*waited.lock().unwrap() > Duration::from_millis(100));
}

#[test]
fn nonsense_in_the_mailbox_is_refused() {
    let mut host = Host::boot();
    for (offset, value, words) in [
        (offset_of!(Incoming, operation), u32::MAX, "no operation"),
        (offset_of!(Incoming, len) + 4, 1, "longer than the limit"),
    ] {
        host.hook(move |vcpu, moment| {
            if let Moment::Answered = moment {
                vcpu.window().write(INCOMING + offset as u64, &value.to_le_bytes()).unwrap();
            }
        });
        let error = host.evidence().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    host.hook(|_, _| {});
    host.evidence().unwrap();
}
