//! Both ends of every message, with a hostile host in between.

mod broker;
mod calls;
mod chains;
mod deployments;
mod migration;
mod sessions;
mod tenants;

use alloc::vec;
use alloc::vec::Vec;

use getrandom::SysRng;
use rand_core::UnwrapErr;

use super::*;
use crate::Digest;
use crate::guest_message::REPORT_SIZE;

const ZYGOTE: Digest = [7; 32];
const SOURCE: &[u8] = b"def handler(event): return event";
const INPUT: &[u8] = b"a private input";
const REQUEST: Request = Request { input: Payload::json(INPUT), unix_nanos: 2_000 };

/// A session's state counts its calls.
type Gate = super::Gate<u32>;

pub(super) fn rng() -> UnwrapErr<SysRng> {
    UnwrapErr(SysRng)
}

/// A monitor, and what a client knows of it.
fn boot(realm: Realm) -> (Gate, Monitor) {
    let keys = MonitorKeys::generate(realm, &mut rng());
    let mut report = [0; REPORT_SIZE];
    report[0x50..0x90].copy_from_slice(&keys.report_data());
    let gate = Gate::new(keys, &report);
    let monitor = Monitor::assume_attested(&Evidence::parse(&gate.evidence()).unwrap()).unwrap();
    (gate, monitor)
}

/// A provider with one function, "echo", in a deployment that is always called "shop".
struct Provider {
    key: ProviderKey,
    function_key: FunctionKey,
    function: Function,
    deployment: SignedDeployment,
}

impl Provider {
    fn new(realm: Realm) -> Self {
        let key = ProviderKey::generate(realm, &mut rng());
        let function_key = FunctionKey::generate(realm, &mut rng());
        let function = Function::new("echo", "echo.py", SOURCE, &mut rng()).unwrap();
        let policy = Deployment {
            name: "shop".into(),
            version: 1,
            realm,
            issued_unix_nanos: 1_000,
            provider_key: key.public(),
            function_key: function_key.public(),
            zygotes: vec![ZYGOTE],
            functions: vec![function.listing(ZYGOTE)],
            chains: Vec::new(),
            limits: Limits::default(),
            persistent: true,
            shared: false,
            upkeep: Upkeep::new(key.log_key()),
            releases: vec![release_digest(b"verifier", b"monitor")],
            tcb_floor: TcbFloor::default(),
        };
        Self { deployment: policy.sign(&key).unwrap(), key, function_key, function }
    }

    /// The same provider's deployment, with a change.
    fn amended(&self, change: impl FnOnce(&mut Deployment)) -> SignedDeployment {
        let mut policy = self.deployment.policy().clone();
        change(&mut policy);
        policy.sign(&self.key).unwrap()
    }

    fn sharing() -> Self {
        let provider = Self::new(Realm::Real);
        Self { deployment: provider.amended(|policy| policy.shared = true), ..provider }
    }

    fn sealed_for(&self, monitor: &Monitor) -> Vec<u8> {
        self.deployment.seal(&self.function_key, monitor, &mut rng()).unwrap()
    }

    fn call(&self) -> (Vec<u8>, Pending) {
        REQUEST.seal(&self.deployment, "echo", &mut rng()).unwrap()
    }
}

fn deployed() -> (Gate, Monitor, Provider) {
    let (gate, monitor) = boot(Realm::Real);
    let provider = Provider::new(Realm::Real);
    gate.deploy(&mut provider.sealed_for(&monitor)).unwrap();
    (gate, monitor, provider)
}

fn draft(output: &[u8], log: &[u8]) -> Draft {
    let mut draft = Draft::new(Encoding::Json, output.len(), log.len()).unwrap();
    draft.parts_mut().0.copy_from_slice(output);
    draft.parts_mut().1.copy_from_slice(log);
    draft
}

/// Answers a call with its own input.
fn echo(gate: &Gate, message: &[u8], status: Status) -> Result<Vec<u8>> {
    let mut message = message.to_vec();
    let (call, calls) = gate.open_call(&mut message)?;
    let (draft, calls) = (draft(call.input, b"a log"), calls.unwrap_or(0) + 1);
    Ok(gate.seal_reply(call.ticket, (status, draft), Some(calls), &mut rng()))
}

/// `message` with each byte changed, cut at each length, and with a byte added.
fn damaged(message: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let changed = (0..message.len()).map(move |at| {
        let mut copy = message.to_vec();
        copy[at] ^= random.u8(1..);
        copy
    });
    let cut = (0..message.len()).map(|len| message[..len].to_vec());
    changed.chain(cut).chain([[message, &[0]].concat()])
}

fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window == needle)
}

#[test]
fn a_report_binds_both_keys_and_the_realm() {
    let keys = MonitorKeys::generate(Realm::Real, &mut rng()).public;
    for other in [
        PublicKeys { realm: Realm::Simulated, ..keys },
        PublicKeys { signing: keys.sealing, ..keys },
        PublicKeys { sealing: keys.signing, ..keys },
    ] {
        assert_ne!(other.report_data(), keys.report_data());
    }
}

#[test]
fn a_format_refuses_other_labels_versions_and_lengths() {
    let (gate, monitor, provider) = deployed();
    let evidence = gate.evidence();
    let malformed = Err(TrustError::Malformed("monitor's evidence"));
    assert_eq!(Evidence::parse(&provider.sealed_for(&monitor)), malformed);
    assert_eq!(Evidence::parse(&[&evidence[..], &[0]].concat()), malformed);
    assert_eq!(Evidence::parse(&evidence[..evidence.len() - 1]), malformed);

    let mut later = evidence;
    later[wire::labelled("monitor's evidence", &()).len() - 1] = 2;
    assert_eq!(Evidence::parse(&later), Err(TrustError::Version("monitor's evidence", 2)));
}

#[test]
fn a_secret_is_encoded_in_a_buffer_that_never_grew() {
    let (provider, key) = (Provider::new(Realm::Real), keys::Secret::new([7; 32]));
    let broker = super::broker::BrokerKey::generate(Realm::Real, &mut rng());
    for bytes in [provider.key.to_bytes(), broker.to_bytes(), Record::LastKey(key).to_bytes()] {
        assert_eq!(bytes.capacity(), bytes.len());
    }
    assert_eq!(*provider.key.to_bytes(), wire::encode(&provider.key));
}

#[test]
fn a_signed_value_is_a_standard_cose_sign1() {
    use coset::{Algorithm, CoseSign1, TaggedCborSerializable, iana};

    let provider = Provider::new(Realm::Real);
    let signed = CoseSign1::from_tagged_slice(provider.deployment.as_bytes()).unwrap();
    assert_eq!(signed.protected.header.alg, Some(Algorithm::Assigned(iana::Algorithm::EdDSA)));
    let key = provider.key.signing().verifying_key();
    signed.verify_signature(&[], |it, data| key.verify_strict(data, &it.try_into()?)).unwrap();
}

#[test]
fn deeply_nested_cbor_is_refused() {
    let nested = SignedDeployment::parse(&[0x81; MAX_DEPLOYMENT_SIZE]);
    assert_eq!(nested.err(), Some(TrustError::Malformed("deployment")));
}
