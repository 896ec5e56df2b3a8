//! No tenant can call, list, read or remove what is another's.

use hushfire_client::{Message, Transport, TransportError};
use hushfire_protocol::trust::log::Batch;
use serde_json::{Value, json};

use crate::common::{FUNCTION, TIMEOUT};
use crate::vm::{SOURCE, SharedVm, assert_refused, computing, deploy, provider, result};

/// Keeps the messages that it is given.
struct Recorder(Vec<Vec<u8>>);

impl Transport for Recorder {
    fn exchange(&mut self, message: Message) -> Result<Vec<u8>, TransportError> {
        match message {
            Message::Call { sealed, .. } => self.0.push(sealed.into()),
            Message::CloseSession(id) => self.0.push(id.into()),
            _ => unreachable!(),
        }
        Err(TransportError::Moved)
    }
}

#[test]
fn what_is_anothers_is_as_if_it_were_not_there() {
    let vm = SharedVm::boot();
    let (mut owner, mut other) = (vm.attach(64), vm.attach(64));
    let (caller, input) = (owner.caller.clone(), computing(1));
    let [mut session, spare] =
        [(); 2].map(|()| caller.open_session(&mut owner.api, FUNCTION).unwrap());
    let mut recorded = Recorder(Vec::new());
    assert!(session.call(&mut recorded, &input).is_err() && spare.close(&mut recorded).is_err());
    let [in_session, id] = &recorded.0[..] else { panic!("two messages were sent") };
    let function = owner.provider.seal_functions().next().unwrap().unwrap();
    let hash = *owner.provider.deployment().hash();

    let mut attempts = || {
        let api = &mut other.api;
        let answers = [
            caller.call(api, FUNCTION, &input).err().map(|it| it.to_string()),
            caller.open_session(api, FUNCTION).err().map(|it| it.to_string()),
        ];
        let messages = [
            Message::Call { sealed: in_session, timeout: TIMEOUT },
            Message::CloseSession(id[..].try_into().unwrap()),
            Message::LoadFunction(&function),
            Message::Withdraw(hash),
        ];
        let refusals = messages.map(|it| api.exchange(it).err().map(|it| it.to_string()));
        (0..2).for_each(|_| drop(api.exchange(Message::ExpireSessions).unwrap()));
        answers.into_iter().chain(refusals).map(|it| it.expect("it succeeded")).collect::<Vec<_>>()
    };
    let while_it_is_there = attempts();
    result(&session.follow(&mut owner.api, &caller).unwrap().unwrap());
    owner.api.exchange(Message::CloseSession(id[..].try_into().unwrap())).unwrap();
    owner.compute(1);
    owner.api.exchange(Message::Withdraw(hash)).unwrap();
    assert_eq!(while_it_is_there, attempts());
}

#[test]
fn a_tenant_deploys_only_its_own_and_only_what_is_shared() {
    let vm = SharedVm::boot();
    let (owner, mut other) = (vm.attach(64), vm.attach(64));
    let monitor = other.caller.monitor();
    assert_refused(owner.provider.deploy(&mut other.api, monitor), "not signed by this tenant");
    let alone = provider(&other.key, SOURCE, |policy| policy.shared = false);
    assert_refused(alone.deploy(&mut other.api, monitor), "not `shared`");
    assert_refused(alone.deploy(&mut vm.connect(), monitor), "not `shared`");
    let huge = other.api.exchange(Message::Deploy(&vec![0xff; 8 << 20]));
    assert_refused(huge, "larger than the limit");
}

#[test]
fn a_tenant_has_its_own_log_and_none_of_the_operators_routes() {
    let vm = SharedVm::boot();
    let (mut first, mut second) = (vm.attach(64), vm.attach(64));
    first.compute(1);
    second.compute(1);
    let log = second.api.request("POST", "/monitor/maintenance/log", b"challenge").unwrap();
    let mut rest = &log[..];
    let batch = Batch::take(&mut rest).unwrap();
    assert!(batch.deployment.hash() == second.provider.deployment().hash() && rest.is_empty());

    let route = first.route();
    for (method, target, body) in [
        ("GET", "/monitor/tenants", Value::Null),
        ("PUT", &route, json!({"memory_mib": 1})),
        ("PATCH", &route, json!({"paused": true})),
        ("DELETE", &route, Value::Null),
        ("PATCH", "/monitor/workers", json!({"ceiling": 1})),
        ("POST", "/monitor/maintenance/reclaim", Value::Null),
        ("PATCH", "/vm", json!({"state": "Paused"})),
        ("GET", "/vm/config", Value::Null),
    ] {
        assert_refused(second.api.request_json(method, target, &body), "is the operator's");
    }
    assert_eq!(vm.ask("GET /monitor/tenants", Value::Null).unwrap().as_array().unwrap().len(), 2);
}

#[test]
fn a_process_identifier_counts_nobodys_calls() {
    let vm = SharedVm::boot();
    let mut tenant = vm.attach(64);
    let source = "import os\ndef handler(_): return os.getpid()";
    tenant.caller = deploy(&provider(&tenant.key, source, |_| {}), &mut tenant.api);
    let pids = [(); 8].map(|()| result(&tenant.call("0")).parse::<u64>().unwrap());
    assert!(pids.iter().any(|pid| pid.abs_diff(pids[0]) > 1 << 20), "{pids:?}");
}

#[test]
fn a_bad_attachment_is_refused_by_its_cause() {
    let (vm, key) = (SharedVm::boot(), "01".repeat(32));
    for (key, mib, cause) in [
        ("01", 8, "64 hex digits"),
        (&"00".repeat(32), 8, "not zero"),
        (&key, 0, "at least 1 MiB"),
        (&key, u32::MAX, "more than the VM has left"),
    ] {
        assert_refused(vm.connect().attach(key, mib), cause);
    }
    assert_refused(
        vm.ask(&format!("DELETE /monitor/tenants/{key}"), Value::Null),
        "no such tenant",
    );
    assert_eq!(vm.ask("GET /monitor/tenants", Value::Null).unwrap(), json!([]));
}

#[test]
fn a_tenant_with_all_its_connections_takes_none_of_the_others() {
    let vm = SharedVm::boot();
    let greedy = [(); 3].map(|()| vm.attach(16));
    let _open: Vec<_> = greedy.iter().flat_map(|it| (1..33).map(|_| vm.connect_as(it))).collect();
    let one_more = vm.connect().attach(&hex::encode(greedy[0].key.public()), 16);
    assert_refused(one_more, "at most 33 threads");
    vm.attach(16).compute(1);
}
