//! A VM that a test attaches tenants to, as a node would.

use hushfire_client::{
    Caller, Connection, Deployment, Provider, ProviderKey, Realm, Reply, Status, Transport,
    TransportError, Verifier, rng,
};
use hushfire_images::MONITOR;
use serde_json::Value;

use crate::common::{FUNCTION, MEMORY_MIB, TIMEOUT, function, text, verifier, zygote};
use crate::harness::{Directory, Firecracker};

pub const SOURCE: &str = include_str!("function.py");
pub const VCPUS: u8 = 4;

pub struct SharedVm(Firecracker);

pub struct Tenant {
    pub key: ProviderKey,
    pub provider: Provider,
    pub caller: Caller,
    pub api: Connection,
    memory_mib: u32,
}

impl SharedVm {
    pub fn boot() -> Self {
        let vm = Self(Directory::new().with("monitor", MONITOR).spawn(&[]));
        vm.0.connect();
        vm.connect().boot_monitor("monitor".as_ref(), (MEMORY_MIB, VCPUS), true).unwrap();
        vm
    }

    /// A connection of the operator's.
    pub fn connect(&self) -> Connection {
        Connection::open(&self.0.directory.path("api.sock")).unwrap()
    }

    /// Makes a request such as `"GET /"`.
    pub fn ask(&self, request: &str, body: Value) -> Result<Value, TransportError> {
        let (method, target) = request.split_once(' ').unwrap();
        self.connect().request_json(method, target, &body)
    }

    /// A new provider of [`SOURCE`], which is deployed.
    pub fn attach(&self, memory_mib: u32) -> Tenant {
        let (key, mut api) = (ProviderKey::generate(Realm::Simulated, &mut rng()), self.connect());
        api.attach(&hex::encode(key.public()), memory_mib).unwrap();
        let provider = provider(&key, SOURCE, |_| {});
        let caller = deploy(&provider, &mut api);
        Tenant { key, provider, caller, api, memory_mib }
    }

    /// Another thread of `tenant`.
    pub fn connect_as(&self, tenant: &Tenant) -> Connection {
        let mut api = self.connect();
        api.attach(&hex::encode(tenant.key.public()), tenant.memory_mib).unwrap();
        api
    }
}

impl Tenant {
    pub fn route(&self) -> String {
        format!("/monitor/tenants/{}", hex::encode(self.key.public()))
    }

    pub fn call(&mut self, input: &str) -> Reply {
        self.caller.call(&mut self.api, FUNCTION, input).unwrap()
    }

    /// Checks that it is served.
    #[track_caller]
    pub fn compute(&mut self, thousands: u64) {
        assert_eq!(result(&self.call(&computing(thousands))), sum(thousands));
    }
}

/// One that shares, and allows its log.
pub fn provider(key: &ProviderKey, source: &str, amend: impl FnOnce(&mut Deployment)) -> Provider {
    let functions = vec![(function(source), zygote().digest)];
    let provider = Provider::with_key(key, "test", functions, |policy| {
        policy.shared = true;
        policy.upkeep.procedures.insert("log".into());
        amend(policy);
    });
    provider.unwrap()
}

pub fn deploy(provider: &Provider, api: &mut Connection) -> Caller {
    let verifier = Verifier { vcpu_count: VCPUS, ..verifier() };
    let monitor = verifier.attest(&api.evidence().unwrap(), provider.deployment()).unwrap();
    api.load_zygote(&zygote().path).unwrap();
    provider.deploy(api, &monitor).unwrap();
    Caller::new(provider.deployment().clone(), monitor).with_timeout(TIMEOUT)
}

/// The input that gives [`sum`].
pub fn computing(thousands: u64) -> String {
    format!(r#"["compute",{thousands}]"#)
}

pub fn sum(thousands: u64) -> String {
    (0..thousands * 1000).sum::<u64>().to_string()
}

#[track_caller]
pub fn result(reply: &Reply) -> String {
    assert_eq!(reply.status(), Status::Succeeded, "{}", text(reply.output()));
    text(reply.output())
}

#[track_caller]
pub fn assert_aborted(reply: &Reply, cause: &str) {
    let said = text(reply.output());
    assert!(reply.status() == Status::Aborted && said.contains(cause), "{said}");
}

#[track_caller]
pub fn assert_refused<T>(answer: Result<T, impl ToString>, cause: &str) {
    let said = answer.err().expect("it succeeded").to_string();
    assert!(said.contains(cause), "no {cause:?} in {said:?}");
}
