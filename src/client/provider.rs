//! The provider: owns functions, and decides where they may run.

use std::collections::BTreeSet;

use hushfire_protocol::Digest;
use hushfire_protocol::trust::{
    Deployment, Function, FunctionKey, Limits, Monitor, ProviderKey, Realm, SignedDeployment,
    TcbFloor,
};

use crate::attest::RELEASE;
use crate::{Error, Message, Transport, rng, unix_nanos};

/// A provider with one deployment, under keys of its own that are never stored.
pub struct Provider {
    function_key: FunctionKey,
    deployment: SignedDeployment,
    functions: Vec<Function>,
}

impl Provider {
    /// Signs a deployment that lets this release run each function on the zygote beside it.
    pub fn new(
        name: &str,
        realm: Realm,
        tcb_floor: TcbFloor,
        functions: Vec<(Function, Digest)>,
    ) -> Result<Self, Error> {
        Self::with_policy(name, realm, functions, |policy| policy.tcb_floor = tcb_floor)
    }

    /// The same, with whatever `amend` changes in the policy before it is signed.
    pub fn with_policy(
        name: &str,
        realm: Realm,
        functions: Vec<(Function, Digest)>,
        amend: impl FnOnce(&mut Deployment),
    ) -> Result<Self, Error> {
        let provider_key = ProviderKey::generate(realm, &mut rng());
        let function_key = FunctionKey::generate(realm, &mut rng());
        let zygotes: BTreeSet<_> = functions.iter().map(|(_, zygote)| *zygote).collect();
        let mut policy = Deployment {
            name: name.into(),
            version: 1,
            realm,
            issued_unix_nanos: unix_nanos(),
            provider_key: provider_key.public(),
            function_key: function_key.public(),
            zygotes: zygotes.into_iter().collect(),
            functions: functions.iter().map(|(it, zygote)| it.listing(*zygote)).collect(),
            chains: Vec::new(),
            limits: Limits::default(),
            releases: vec![*RELEASE],
            tcb_floor: TcbFloor::default(),
        };
        amend(&mut policy);
        let functions = functions.into_iter().map(|(function, _)| function).collect();
        Ok(Self { function_key, deployment: policy.sign(&provider_key)?, functions })
    }

    /// The deployment, which is public.
    pub fn deployment(&self) -> &SignedDeployment {
        &self.deployment
    }

    /// The deployment and its key, for a `monitor` that was attested against that deployment.
    pub fn seal_deployment(&self, monitor: &Monitor) -> Result<Vec<u8>, Error> {
        Ok(self.deployment.seal(&self.function_key, monitor, &mut rng())?)
    }

    /// Each function, sealed for any monitor that holds the deployment.
    pub fn seal_functions(&self) -> impl Iterator<Item = Result<Vec<u8>, Error>> {
        self.functions.iter().map(|function| Ok(function.seal(&self.deployment, &mut rng())?))
    }

    /// Seals all of that and sends it.
    pub fn deploy(&self, node: &mut impl Transport, monitor: &Monitor) -> Result<(), Error> {
        node.exchange(Message::Deploy(&self.seal_deployment(monitor)?))?;
        for function in self.seal_functions() {
            node.exchange(Message::LoadFunction(&function?))?;
        }
        Ok(())
    }
}
