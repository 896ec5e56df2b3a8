//! A host's requests to a fresh monitor. No sealed message that has been changed may be accepted,
//! and no answer may show a caller's input.

use std::sync::LazyLock;

use hushfire_protocol::mailbox::NO_TENANT;
use hushfire_protocol::mailbox::Operation::{self, *};
use hushfire_protocol::maintenance::Turn;
use hushfire_protocol::trust::{
    Carried, Deployment, Encoding, Handshake, Payload, Progress, Request, SignedDeployment, Upkeep,
};
use memchr::memmem;

use crate::support::forgery::{self, Sealed};
use crate::support::parties::{PARTIES, PROVIDER, index};
use crate::support::vm::Vm;
use crate::support::{join, parts, rng, tagged};

const SECRET: &[u8] = b"a private input.";

// A request is an operation, one of these, and a body.
const AS_IT_IS: u8 = 0;
/// The provider signs the body as a deployment, and seals its key.
const SIGN: u8 = 1;
/// The body is sealed to the last such deployment.
const SEAL_CALL: u8 = 2;
const SEAL_FUNCTION: u8 = 3;
/// The body is a chain's next stage, and the number of each value that it carries.
const SEAL_PROGRESS: u8 = 4;
/// Added to any of them.
const AS_TENANT: u8 = 0x80;

static GENUINE: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let (parties, mut vm, mut requests) = (&*PARTIES, Vm::boot(), Vec::new());
    let (deployment, monitor) = (&parties.deployment, &parties.monitor);
    let mut ask = |operation: Operation, body: &[u8]| {
        requests.push(tagged(&[operation as u8, AS_IT_IS], body));
        vm.ask(operation, body).unwrap()
    };
    let kept = ask(Deploy, &parties.held.seal_for(monitor, &mut rng(0)).unwrap());
    ask(LoadZygote, &index());
    for (function, seed) in parties.functions.iter().zip(0..) {
        ask(LoadFunction, &function.seal(deployment, &mut rng(seed)).unwrap());
    }
    ask(Operation::Call, &parties.call("both", Payload::json(SECRET)).0);
    let (hello, handshake) = Handshake::start(deployment, "first", monitor, &mut rng(0)).unwrap();
    let session = handshake.finish(&ask(OpenSession, &hello), monitor).unwrap();
    let (id, request) = (session.id(), Request { input: Payload::json(SECRET), unix_nanos: 2 });
    ask(Operation::Call, &session.seal(&request, &mut rng(0)).unwrap().0);
    ask(Maintain, b"log\0challenge");
    ask(Maintain, b"reclaim\0");
    ask(CloseSession, &id);
    ask(Withdraw, deployment.hash());
    ask(Restore, &kept);
    requests
});

pub fn seeds() -> Vec<Vec<u8>> {
    let parties = &*PARTIES;
    let request = |operation: Operation, how, body: &[u8]| tagged(&[operation as u8, how], body);
    let mut call = parties.call("first", Payload::json(b"1")).0;
    parties.gate.open_call(&mut call).unwrap();
    let mut function = parties.functions[0].seal(&parties.deployment, &mut rng(0)).unwrap();
    parties.gate.open_function(&mut function).unwrap();
    let (upkeep, own) = (Upkeep::new(parties.provider.log_key()), parties.deployment.policy());
    let shared = Deployment { shared: true, upkeep, ..own.clone() }.sign(&parties.provider);
    let tenant = [
        request(Attach, AS_IT_IS, &tagged(&own.provider_key, &64_u32.to_le_bytes())),
        request(Deploy, SIGN | AS_TENANT, &forgery::payload(shared.unwrap().as_bytes())),
        request(LoadZygote, AS_TENANT, &index()),
        request(LoadFunction, SEAL_FUNCTION | AS_TENANT, Sealed::Function.plaintext(&function)),
        request(Operation::Call, SEAL_CALL | AS_TENANT, Sealed::Call.plaintext(&call)),
        request(Detach, AS_IT_IS, &own.provider_key),
    ];
    let then = |last| join(&[&GENUINE[..4], &[last]].concat());
    vec![
        join(&GENUINE),
        join(&tenant),
        request(Deploy, SIGN, &forgery::payload(parties.deployment.as_bytes())),
        then(request(Operation::Call, SEAL_PROGRESS, &[1, 1])),
        then(request(Maintain, AS_IT_IS, b"snapshot\0export")),
    ]
}

pub fn run(input: &[u8]) -> bool {
    let (parties, mut vm, mut requests) = (&*PARTIES, Vm::boot(), parts(input));
    let (mut deployment, mut is_accepted) = (parties.deployment.clone(), true);
    while let Some(request) = requests.next() {
        let [operation, how, ref body @ ..] = *request else { return false };
        let Some(message) = message(how & !AS_TENANT, body, &mut deployment) else { return false };
        let tenant = if how < AS_TENANT { NO_TENANT } else { deployment.policy().provider_key };
        let turns = &mut |turn, _: &[u8]| match turn {
            Turn::Receive => requests.next().unwrap_or_default().to_vec(),
            _ => Vec::new(),
        };
        let outcome = vm.request((operation.into(), tenant), &message, turns);
        let is_sealed = [Deploy, LoadFunction, Operation::Call, Restore].map(|it| it as u8);
        if outcome.is_ok() && how & !AS_TENANT == AS_IT_IS && is_sealed.contains(&operation) {
            assert!(GENUINE.iter().any(|it| it[2..] == *body), "a changed message is accepted");
        }
        let (Ok(answer) | Err(answer)) = &outcome;
        assert!(memmem::find(answer, SECRET).is_none() || memmem::find(input, SECRET).is_some());
        is_accepted &= outcome.is_ok();
    }
    is_accepted
}

fn message(how: u8, body: &[u8], deployment: &mut SignedDeployment) -> Option<Vec<u8>> {
    let parties = &*PARTIES;
    match (how, body) {
        (AS_IT_IS, _) => Some(body.into()),
        (SIGN, _) => {
            *deployment = SignedDeployment::parse(&forgery::sign(body, PROVIDER)).ok()?;
            deployment.seal(&parties.function_key, &parties.monitor, &mut rng(0)).ok()
        }
        (SEAL_CALL, _) => Sealed::Call.seal(body, deployment),
        (SEAL_FUNCTION, _) => Sealed::Function.seal(body, deployment),
        (SEAL_PROGRESS, &[next, ref numbers @ ..]) => {
            let (payload, objects) = (Payload::json(b"1"), vec![body]);
            let value = |&it: &u8| Carried { number: it.into(), payload, objects: objects.clone() };
            let values = numbers.iter().take(8).map(value).collect();
            let key = parties.held.progress_key(parties.deployment.entry("both").unwrap());
            let bytes = &key.seal(&Progress { next: next.into(), values }, &mut rng(0)).ok()?;
            Some(parties.call("both", Payload { encoding: Encoding::Progress, bytes }).0)
        }
        _ => None,
    }
}
