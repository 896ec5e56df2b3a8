//! A provider with one deployment, its broker and a monitor's gate. Their keys never change.

use std::sync::{Arc, LazyLock};

use hushfire_client::remote::Trust;
use hushfire_client::{Demands, Root};
use hushfire_protocol::guest_message::{REPORT_SIZE, ReportRequest};
use hushfire_protocol::maintenance::PROCEDURES;
use hushfire_protocol::trust::broker::BrokerKey;
use hushfire_protocol::trust::*;
use hushfire_protocol::zygote::{BLOCK_SIZE, Header};
use hushfire_sev::{LaunchDigest, Report, Settings};
use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, IntoBytes};

use super::rng;

/// The seeds of their generators.
pub const PROVIDER: u64 = 1;
pub const MONITOR: u64 = 2;

pub const REALM: Realm = Realm::Simulated;
pub const LAUNCH_DIGEST: LaunchDigest = [7; 48];
/// Each block of the zygote image.
pub static BLOCK: [u8; BLOCK_SIZE] = [0x5a; BLOCK_SIZE];

pub static PARTIES: LazyLock<Parties> = LazyLock::new(Parties::new);

pub struct Parties {
    pub provider: ProviderKey,
    pub function_key: FunctionKey,
    /// `first` and `second`, which the chain `both` joins.
    pub functions: [Function; 2],
    pub deployment: SignedDeployment,
    /// It holds the deployment.
    pub gate: Gate<()>,
    pub held: Arc<Held>,
    pub claim: Claim,
    pub monitor: Monitor,
}

pub fn broker_key() -> BrokerKey {
    BrokerKey::generate(REALM, &mut rng(3))
}

pub fn trust() -> Trust {
    let demands = Demands { other_digests: vec![LAUNCH_DIGEST], ..Demands::default() };
    Trust { root: Root::Simulator, demands }
}

pub fn simulated_report(report_data: [u8; 64]) -> [u8; REPORT_SIZE] {
    let request = ReportRequest { report_data, ..ReportRequest::new_zeroed() };
    Report::simulate(&LAUNCH_DIGEST, &Settings::default(), &request).to_bytes()
}

/// The zygote image's index.
pub fn index() -> Vec<u8> {
    [Header::new(8).unwrap().as_bytes(), &Sha256::digest(BLOCK).repeat(8)].concat()
}

impl Parties {
    fn new() -> Self {
        let provider = ProviderKey::generate(REALM, &mut rng(PROVIDER));
        let function_key = FunctionKey::generate(REALM, &mut rng(4));
        let function = |name| Function::from_tree(name, b"code".into(), &mut rng(5)).unwrap();
        let (functions, zygote) = (["first", "second"].map(function), Sha256::digest(index()));
        let stage = |(name, input): (&str, u8)| Stage {
            name: name.into(),
            function: name.into(),
            inputs: vec![input],
        };
        let stages = [("first", 0), ("second", 1)].map(stage).into();
        let policy = Deployment {
            name: "shop".into(),
            version: 1,
            realm: REALM,
            issued_unix_nanos: 1,
            provider_key: provider.public(),
            function_key: function_key.public(),
            zygotes: vec![zygote.into()],
            functions: functions.iter().map(|it| it.listing(zygote.into())).collect(),
            chains: vec![Chain { name: "both".into(), stages }],
            limits: Limits { memory_mib: Some(8), timeout_ms: None },
            persistent: true,
            shared: false,
            upkeep: Upkeep {
                procedures: PROCEDURES.iter().map(|&it| it.into()).collect(),
                broker: Some(broker_key().id()),
                log_key: provider.log_key(),
            },
            releases: Vec::new(),
            tcb_floor: TcbFloor::default(),
        };
        let deployment = policy.sign(&provider).unwrap();
        let keys = MonitorKeys::generate(REALM, &mut rng(MONITOR));
        let report = simulated_report(keys.report_data());
        let gate = Gate::new(keys, &report);
        let claim = gate.claim(256, 1);
        let monitor = Monitor::assume_attested(&claim.evidence).unwrap();
        let mut sealed = deployment.seal(&function_key, &monitor, &mut rng(0)).unwrap();
        let held = gate.deploy(&mut sealed).unwrap();
        Self { provider, function_key, functions, deployment, gate, held, claim, monitor }
    }

    /// A sessionless call.
    pub fn call(&self, name: &str, input: Payload) -> (Vec<u8>, Pending) {
        Request { input, unix_nanos: 2 }.seal(&self.deployment, name, &mut rng(0)).unwrap()
    }
}
