//! Chains, data objects, raw bytes, memory limits and parked sessions, through the REST API.

mod common;

use common::{Deployed, TIMEOUT, boot, chain_provider, text, verifier, zygote};
use hushfire_client::{
    Caller, Deployment, Encoding, Message, Payload, Provider, Status, Transport, Vm,
};

const PRODUCE: &str = "
def handler(size, context):
    print('producing')
    context.create(size)[:] = b'a' * size
    context.create(3)[:] = b'xyz'
    return size
";
const COUNT: &str = "
def handler(size, context):
    print('counting')
    large, small = context.objects
    with open('/tmp/copy', 'wb') as file:
        file.write(small)
    return [size, bytes(large).count(b'a'), open('/tmp/copy').read(), large.readonly]
";

/// A VM with the deployment, and those of its functions whose index is `wanted`.
fn node(provider: &Provider, wanted: impl Fn(usize) -> bool) -> (Vm, Caller) {
    let mut vm = boot();
    let monitor = verifier().attest(&vm.evidence().unwrap(), provider.deployment()).unwrap();
    vm.load_zygote(&zygote().path).unwrap();
    vm.exchange(Message::Deploy(&provider.seal_deployment(&monitor).unwrap())).unwrap();
    for (_, sealed) in provider.seal_functions().enumerate().filter(|(index, _)| wanted(*index)) {
        vm.exchange(Message::LoadFunction(&sealed.unwrap())).unwrap();
    }
    (vm, Caller::new(provider.deployment().clone(), monitor).with_timeout(TIMEOUT))
}

fn two_stages(second: &str, amend: impl FnOnce(&mut Deployment)) -> Provider {
    let functions = [("produce", PRODUCE), ("second", second)];
    chain_provider(&functions, &[("one", "produce", &[0]), ("two", "second", &[1])], amend)
}

#[test]
fn objects_reach_the_next_stage_under_one_receipt() {
    let provider = two_stages(COUNT, |_| {});
    let (mut vm, caller) = node(&provider, |_| true);
    for size in [1, 5 << 20, 1] {
        let reply = caller.call(&mut vm, "chain", &size.to_string()).unwrap();
        assert_eq!(text(reply.output()), format!(r#"[{size},{size},"xyz",true]"#));
        assert_eq!(text(reply.log()), "producing\ncounting\n");
        assert_eq!(reply.receipt().subject.target, provider.deployment().entry("chain").unwrap());
    }
    let failed = caller.call(&mut vm, "chain", "0").unwrap();
    assert_eq!(failed.status(), Status::Failed);
    let message = text(failed.output());
    assert!(message.starts_with("in stage one: ") && message.contains("at least one byte"));
}

#[test]
fn a_chain_fans_out_and_in() {
    let functions = [
        ("produce", PRODUCE),
        ("count", COUNT),
        ("raw", "def handler(size): return bytes([size])"),
        (
            "join",
            "def handler(event, context):\n\
             \x20return [repr(event), {name: len(it) for name, it in context.objects.items()}]",
        ),
    ];
    let stages: [(_, _, &[u8]); 4] = [
        ("made", "produce", &[0]),
        ("left", "count", &[1]),
        ("right", "raw", &[1]),
        ("end", "join", &[0, 2, 3, 1]),
    ];
    let (mut vm, caller) = node(&chain_provider(&functions, &stages, |_| {}), |_| true);
    let event = "{'input': 65, 'left': [65, 65, 'xyz', True], 'right': b'A', 'made': 65}";
    assert_eq!(
        text(caller.call(&mut vm, "chain", "65").unwrap().output()),
        format!(r#"["{event}",{{"input":0,"left":0,"right":0,"made":2}}]"#)
    );
}

#[test]
fn nobody_can_write_an_object_after_its_hand_over() {
    // Python's read-only flag is easily stepped around. The page tables are not.
    let scribble = "
import ctypes
def handler(size, context):
    ctypes.memset(0x7f00_0000_0000, 0, 1)
";
    let (mut vm, caller) = node(&two_stages(scribble, |_| {}), |_| true);
    let reply = caller.call(&mut vm, "chain", "1").unwrap();
    assert_eq!(reply.status(), Status::Aborted);
    assert!(text(reply.output()).contains("fault at address 0x7f0000000000"));

    // Its writer loses it too, even one that lives on in a session.
    let mut deployed = Deployed::new(
        "kept = []\ndef handler(event, context):\n\
         \x20if not kept: kept.append(context.create(1))\n kept[0][0] = 1",
    );
    let mut session = deployed.session();
    let statuses = [(); 2].map(|()| session.call(&mut deployed.node, "0").unwrap().status());
    assert_eq!(statuses, [Status::Succeeded, Status::Crashed]);
}

#[test]
fn a_chain_crosses_nodes_sealed_and_skips_no_stage() {
    let provider = two_stages(COUNT, |policy| policy.functions[1].callable = false);
    let [(mut first, to_first), (mut second, to_second)] =
        [0, 1].map(|wanted| node(&provider, |index| index == wanted));
    let refusal = to_second.call(&mut second, "chain", "1").unwrap_err();
    assert!(refusal.to_string().contains("has not been loaded"));

    let handed = to_first.call(&mut first, "chain", "100000").unwrap();
    assert_eq!(handed.status(), Status::HandedOver);
    assert!(memchr::memmem::find(handed.output(), &[b'a'; 16]).is_none());
    let reply = to_second.call(&mut second, "chain", handed.payload()).unwrap();
    assert_eq!(text(reply.output()), r#"[100000,100000,"xyz",true]"#);
    assert!(reply.receipt().continues(handed.receipt()));
    let other = to_first.call(&mut first, "chain", "100000").unwrap();
    assert!(!reply.receipt().continues(other.receipt()));

    let mut changed = handed.output().to_vec();
    changed[1000] ^= 1;
    let changed = Payload { encoding: Encoding::Progress, bytes: &changed };
    let refusal = to_second.call(&mut second, "chain", changed).unwrap_err();
    assert!(refusal.to_string().contains("was changed"));
    let refusal = to_first.call(&mut first, "produce", handed.payload()).unwrap_err();
    assert!(refusal.to_string().contains("does not fit"));
}

#[test]
fn a_call_cannot_pass_its_memory_limit_and_a_withdrawn_one_does_not_run() {
    let greedy = "def handler(size): return len(b'x' * size * 20)";
    let provider = two_stages(greedy, |policy| policy.limits.memory_mib = Some(32));
    let (mut vm, caller) = node(&provider, |_| true);
    for (name, size) in [("second", 2 << 20), ("produce", 33 << 20), ("chain", 2 << 20)] {
        let reply = caller.call(&mut vm, name, &size.to_string()).unwrap();
        assert_eq!(reply.status(), Status::Aborted);
        assert!(text(reply.output()).contains("allows it 32 MiB"), "{}", text(reply.output()));
    }
    assert_eq!(text(caller.call(&mut vm, "chain", "1000000").unwrap().output()), "20000000");

    vm.exchange(Message::Withdraw(*provider.deployment().hash())).unwrap();
    let refusal = caller.call(&mut vm, "chain", "1").unwrap_err();
    assert!(refusal.to_string().contains("no deployment"));
}

#[test]
fn raw_bytes_go_in_and_come_out_as_they_are() {
    let mut deployed = Deployed::new("def handler(event): return event[::-1]");
    let Deployed { caller, node, .. } = &mut deployed;
    for (input, output) in [
        (Payload::raw(b"\xff\0\n"), Payload::raw(b"\n\0\xff")),
        (Payload::raw(b""), Payload::raw(b"")),
        (Payload::raw(b"[1,2]"), Payload::raw(b"]2,1[")),
        (Payload::json(b"[1,2]"), Payload::json(b"[2,1]")),
    ] {
        assert_eq!(caller.call(node, common::FUNCTION, input).unwrap().payload(), output);
    }
}

#[test]
fn parked_sessions_keep_their_own_state_and_give_none_away() {
    let mut deployed = Deployed::new(
        "import os\nseen = []\n\
         def handler(event):\n seen.append((event, os.getpid()))\n\
         \x20return [[event for event, _ in seen], seen[0][1] == os.getpid()]",
    );
    let mut sessions: Vec<_> = (0..40).map(|_| deployed.session()).collect();
    for round in 1..=2 {
        for (number, session) in sessions.iter_mut().enumerate() {
            let reply = session.call(&mut deployed.node, &number.to_string()).unwrap();
            let seen = vec![number.to_string(); round].join(",");
            assert_eq!(text(reply.output()), format!("[[{seen}],true]"));
        }
        assert_eq!(deployed.result("-1"), "[[-1],true]");
    }
}
