//! Each tenant has its quota of memory: no more, and whatever the others do, no less.

use std::iter;

use hushfire_client::{Message, Session, Status, Transport};
use serde_json::Value;

use crate::common::FUNCTION;
use crate::vm::{SharedVm, Tenant, assert_aborted, assert_refused, deploy, provider, result};

/// Opens sessions that keep 4 MiB each, until there is no room for one more.
fn fill(Tenant { caller, api, .. }: &mut Tenant) -> Vec<Session> {
    let one_more = || {
        let mut session = caller.open_session(api, FUNCTION).ok()?;
        let reply = session.call(api, r#"["keep",4]"#).ok()?;
        (reply.status() == Status::Succeeded).then_some(session)
    };
    iter::from_fn(one_more).collect()
}

#[test]
fn a_call_past_the_quota_is_aborted_and_leaves_nothing() {
    let vm = SharedVm::boot();
    let mut tenant = vm.attach(64);
    for _ in 0..3 {
        assert_aborted(&tenant.call(r#"["keep",70]"#), "quota");
        result(&tenant.call(r#"["keep",50]"#));
    }
    let sent = tenant.caller.call(&mut tenant.api, FUNCTION, &" ".repeat(70 << 20));
    assert_refused(sent, "quota");
    vm.connect().attach(&hex::encode(tenant.key.public()), 128).unwrap();
    result(&tenant.call(r#"["keep",70]"#));
}

#[test]
fn sessions_and_templates_count_and_are_refunded() {
    let vm = SharedVm::boot();
    let mut tenant = vm.attach(64);
    let sessions = fill(&mut tenant);
    let count = sessions.len();
    assert!((8..16).contains(&count), "{count}");
    sessions.into_iter().for_each(|session| session.close(&mut tenant.api).unwrap());

    let large = provider(&tenant.key, "held = b'x' * (32 << 20)\ndef handler(_): pass", |_| {});
    result(&deploy(&large, &mut tenant.api).call(&mut tenant.api, FUNCTION, "0").unwrap());
    assert_aborted(&tenant.call(r#"["keep",40]"#), "quota");
    tenant.api.exchange(Message::Withdraw(*large.deployment().hash())).unwrap();
    result(&tenant.call(r#"["keep",40]"#));
}

#[test]
fn a_quota_is_there_when_all_the_rest_is_taken_and_is_free_after_detaching() {
    let vm = SharedVm::boot();
    let (mut modest, mut greedy) = (vm.attach(64), vm.attach(256));
    let (route, sessions) = (greedy.route(), fill(&mut greedy));
    assert!(sessions.len() > 32);
    assert_refused(vm.connect().attach(&"01".repeat(32), 256), "more than the VM has left");
    // The operator's own requests get what is promised to nobody.
    let as_operator = greedy.caller.call(&mut vm.connect(), FUNCTION, r#"["keep",150]"#);
    assert_aborted(&as_operator.unwrap(), "out of memory");
    result(&modest.call(r#"["keep",50]"#));

    vm.ask("POST /monitor/maintenance/reclaim", Value::Null).unwrap();
    vm.ask(&format!("DELETE {route}"), Value::Null).unwrap();
    assert_refused(greedy.api.evidence(), "no such tenant");
    result(&vm.attach(256).call(r#"["keep",230]"#));
}
