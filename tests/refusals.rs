//! A host that cheats, against the real monitor.

mod common;

use std::fmt::Debug;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use common::{Deployed, FUNCTION, boot, function, provider, text, verifier, zygote};
use hushfire_client::zygote::Zygote;
use hushfire_client::{
    Caller, Error, Message, Monitor, Provider, Realm, Root, Status, Transport, TransportError,
    TrustError, Verifier, Vm, rng,
};
use hushfire_protocol::trust::{FunctionKey, ProviderKey};
use hushfire_protocol::zygote::Header;
use hushfire_sev::ReportError;

const COUNTER: &str = "
calls = 0
def handler(event):
    global calls
    calls += 1
    return calls
";

/// A host that remembers the last call and its reply, and may answer with the reply before.
struct Host {
    vm: Vm,
    call: Vec<u8>,
    reply: Vec<u8>,
    swaps_replies: bool,
}

impl Host {
    fn new() -> Self {
        Self { vm: boot(), call: Vec::new(), reply: Vec::new(), swaps_replies: false }
    }

    fn replay(&mut self) -> Result<Vec<u8>, TransportError> {
        self.vm.exchange(Message::Call { sealed: &self.call, timeout: common::TIMEOUT })
    }
}

impl Transport for Host {
    fn exchange(&mut self, message: Message) -> Result<Vec<u8>, TransportError> {
        let reply = self.vm.exchange(message)?;
        let Message::Call { sealed, .. } = message else { return Ok(reply) };
        self.call = sealed.to_vec();
        let earlier = std::mem::replace(&mut self.reply, reply.clone());
        Ok(if self.swaps_replies { earlier } else { reply })
    }
}

#[track_caller]
fn assert_refused(result: Result<impl Debug, impl ToString>, cause: TrustError) {
    assert_eq!(result.map_err(|error| error.to_string()).unwrap_err(), cause.to_string());
}

#[test]
fn a_changed_zygote_block_aborts_and_never_reaches_the_function() {
    let directory = tempfile::tempdir().unwrap();
    let copy = Zygote { path: directory.path().join("image"), digest: zygote().digest };
    let image = fs::read(&zygote().path).unwrap();
    fs::write(&copy.path, &image).unwrap();
    let source = "
def handler(event):
    try:
        import decimal, email.parser, unittest
    except BaseException:
        return 'caught'
";
    let mut deployed = Deployed::with_zygote(boot(), source, &copy);

    // One bit in each block. The monitor has yet to fetch those that the imports need.
    let header = Header::parse(&image).unwrap();
    let file = File::options().write(true).open(&copy.path).unwrap();
    for offset in (0..header.blocks()).map(|block| header.block_offset(block)) {
        file.write_all_at(&[image[offset as usize] ^ 1], offset).unwrap();
    }
    let reply = deployed.call("null");
    assert_eq!(reply.status(), Status::Aborted);
    assert!(text(reply.output()).contains("block"), "{}", text(reply.output()));

    let refusal = boot().load_zygote(&copy.path).unwrap_err().to_string();
    assert!(refusal.contains("block"), "{refusal}");
}

#[test]
fn an_unlisted_function_is_refused() {
    let mut deployed = Deployed::new(COUNTER);
    let other = function("def handler(event): return 'planted'");
    let sealed = other.seal(deployed.provider.deployment(), &mut rng()).unwrap();
    let result = deployed.node.exchange(Message::LoadFunction(&sealed));
    assert_refused(result, TrustError::UnlistedFunction);
    assert_eq!(deployed.result("null"), "1");
}

#[test]
fn another_providers_deployment_does_not_answer_to_the_same_name() {
    let [impostor, ours] = ["def handler(event): return 'impostor'", COUNTER].map(|source| {
        let functions = vec![(function(source), zygote().digest)];
        Provider::with_policy("test", Realm::Simulated, functions, |it| it.shared = true).unwrap()
    });
    let mut theirs = Deployed::with_provider(boot(), impostor, zygote());
    let monitor = theirs.caller.monitor().clone();
    assert_eq!(ours.deployment().policy().name, theirs.provider.deployment().policy().name);

    let caller = Caller::new(ours.deployment().clone(), monitor.clone());
    assert_refused(caller.call(&mut theirs.node, FUNCTION, b"0"), TrustError::UnknownDeployment);
    ours.deploy(&mut theirs.node, &monitor).unwrap();
    theirs.provider.deploy(&mut theirs.node, &monitor).unwrap();
    assert_eq!(caller.call(&mut theirs.node, FUNCTION, b"0").unwrap().output(), b"1");
    assert_eq!(theirs.result("0"), "\"impostor\"");
}

#[test]
fn a_swapped_reply_is_refused() {
    let mut deployed = Deployed::on(Host::new(), COUNTER);
    deployed.result("null");
    deployed.node.swaps_replies = true;
    let result = deployed.caller.call(&mut deployed.node, FUNCTION, b"null");
    assert_refused(result, TrustError::Unsealing("sealed reply"));
}

/// A second monitor with the function key can open the call and seal a reply, as a provider could.
#[test]
fn a_receipt_from_anyone_but_the_attested_monitor_is_refused() {
    let Deployed { provider, caller, .. } = Deployed::new(COUNTER);
    let mut forger = boot();
    let monitor = Monitor::assume_attested(&forger.evidence().unwrap()).unwrap();
    forger.load_zygote(&zygote().path).unwrap();
    provider.deploy(&mut forger, &monitor).unwrap();
    assert_refused(caller.call(&mut forger, FUNCTION, b"null"), TrustError::Signature("receipt"));
}

#[test]
fn a_session_call_is_not_replayed() {
    let mut deployed = Deployed::on(Host::new(), COUNTER);
    let mut session = deployed.session();
    assert_eq!(session.call(&mut deployed.node, b"null").unwrap().output(), b"1");
    assert_refused(deployed.node.replay(), TrustError::OutOfTurn { expected: 1, found: 0 });
    assert_eq!(session.call(&mut deployed.node, b"null").unwrap().output(), b"2");
    session.close(&mut deployed.node).unwrap();
    assert_refused(deployed.node.replay(), TrustError::UnknownSession);
}

#[test]
fn a_replayed_sessionless_call_is_answered_under_another_key() {
    let mut deployed = Deployed::on(Host::new(), COUNTER);
    let (sealed, pending) = deployed.caller.seal(FUNCTION, b"null").unwrap();
    deployed.node.call = sealed;
    let replies = [(); 2].map(|()| deployed.node.replay().unwrap());
    assert_ne!(replies[0].last_chunk::<64>(), replies[1].last_chunk::<64>());
    for reply in replies {
        assert_eq!(pending.open(reply, deployed.caller.monitor()).unwrap().output(), b"1");
    }
}

#[test]
fn a_report_has_to_fit_the_root_the_size_and_the_keys() {
    let evidence = boot().evidence().unwrap();
    let [simulated, real] =
        [Realm::Simulated, Realm::Real].map(|realm| provider(COUNTER, realm, zygote()));
    verifier().attest(&evidence, simulated.deployment()).unwrap();

    let result = Verifier { root: Root::Amd(Box::default()), ..verifier() }
        .attest(&evidence, real.deployment());
    assert!(matches!(result, Err(Error::Report(ReportError::Simulated))));

    let result =
        Verifier { memory_mib: 256, ..verifier() }.attest(&evidence, simulated.deployment());
    assert!(matches!(result, Err(Error::Report(ReportError::Digest { .. }))));

    let mut planted = evidence;
    planted.keys.sealing = FunctionKey::generate(Realm::Simulated, &mut rng()).public();
    let result = verifier().attest(&planted, simulated.deployment());
    assert!(matches!(result, Err(Error::Report(ReportError::ReportData))));
}

#[test]
fn a_deployment_has_to_accept_the_release() {
    let key = ProviderKey::generate(Realm::Simulated, &mut rng());
    let mut policy = provider(COUNTER, Realm::Simulated, zygote()).deployment().policy().clone();
    (policy.provider_key, policy.releases) = (key.public(), vec![[0; 32]]);
    let result = verifier().attest(&boot().evidence().unwrap(), &policy.sign(&key).unwrap());
    assert!(matches!(result, Err(Error::Release)));
}

#[test]
fn a_simulated_monitor_takes_no_real_deployment() {
    let mut vm = boot();
    let mut evidence = vm.evidence().unwrap();
    let real = provider(COUNTER, Realm::Real, zygote());
    let refusal =
        |other| TrustError::Realm { deployment: Realm::Real, other, found: Realm::Simulated };
    assert_refused(verifier().attest(&evidence, real.deployment()), refusal("root of trust"));

    // Nor if the provider skips its own checks.
    evidence.keys.realm = Realm::Real;
    let result = real.deploy(&mut vm, &Monitor::assume_attested(&evidence).unwrap());
    assert_refused(result, refusal("monitor"));
}
