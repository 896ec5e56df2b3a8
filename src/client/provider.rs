//! The provider: owns functions, and decides where they may run.

use std::collections::BTreeSet;

use hushfire_protocol::Digest;
use hushfire_protocol::trust::fleet::Revision;
use hushfire_protocol::trust::{
    Deployment, Function, FunctionKey, Limits, Monitor, ProviderKey, Realm, SignedDeployment,
    TcbFloor, TrustError, Upkeep,
};

use crate::attest::RELEASE;
use crate::{Error, Message, Transport, rng, unix_nanos};

/// A provider with one deployment.
pub struct Provider {
    function_key: FunctionKey,
    deployment: SignedDeployment,
    functions: Vec<Function>,
}

impl Provider {
    /// Signs a deployment that lets this release run each function on the zygote beside it.
    /// Its keys are new, and are never stored.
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
        Self::with_key(&ProviderKey::generate(realm, &mut rng()), name, functions, amend)
    }

    /// The same, under a lasting key.
    pub fn with_key(
        key: &ProviderKey,
        name: &str,
        mut functions: Vec<(Function, Digest)>,
        amend: impl FnOnce(&mut Deployment),
    ) -> Result<Self, Error> {
        functions.iter_mut().for_each(|(function, _)| function.salt_with(key, name));
        let zygotes: BTreeSet<_> = functions.iter().map(|(_, zygote)| *zygote).collect();
        let mut policy = Deployment {
            name: name.into(),
            version: 1,
            realm: key.realm(),
            issued_unix_nanos: unix_nanos(),
            provider_key: key.public(),
            function_key: [0; 32],
            zygotes: zygotes.into_iter().collect(),
            functions: functions.iter().map(|(it, zygote)| it.listing(*zygote)).collect(),
            chains: Vec::new(),
            limits: Limits::default(),
            persistent: false,
            upkeep: Upkeep::new(key.log_key()),
            releases: vec![*RELEASE],
            tcb_floor: TcbFloor::default(),
            shared: false,
        };
        amend(&mut policy);
        Self::sign(key, policy, functions.into_iter().map(|(function, _)| function).collect())
    }

    /// Numbers it after the latest of the `earlier` deployments of its name. If nothing else has
    /// changed, it is that very deployment, so callers' pins hold.
    pub fn following(mut self, key: &ProviderKey, earlier: &[Revision]) -> Result<Self, Error> {
        let (policy, lineage) = (self.deployment.policy().clone(), self.deployment.lineage());
        let ours = earlier.iter().filter(|it| it.lineage == lineage);
        let Some(latest) = ours.max_by_key(|it| it.version) else { return Ok(self) };
        let Revision { hash, version, issued_unix_nanos, .. } = *latest;
        let again = Deployment { version, issued_unix_nanos, ..policy.clone() };
        self = Self::sign(key, again, self.functions)?;
        if *self.deployment.hash() == hash {
            return Ok(self);
        }
        Self::sign(key, Deployment { version: version.saturating_add(1), ..policy }, self.functions)
    }

    fn sign(
        key: &ProviderKey,
        policy: Deployment,
        functions: Vec<Function>,
    ) -> Result<Self, Error> {
        let function_key = key.function_key(&policy);
        let deployment = Deployment { function_key: function_key.public(), ..policy }.sign(key)?;
        Ok(Self { function_key, deployment, functions })
    }

    /// The deployment, which is public.
    pub fn deployment(&self) -> &SignedDeployment {
        &self.deployment
    }

    /// The deployment and its key, for a `monitor` that was attested against that deployment.
    pub fn seal_deployment(&self, monitor: &Monitor) -> Result<Vec<u8>, Error> {
        Ok(self.deployment.seal(&self.function_key, monitor, &mut rng())?)
    }

    /// The same for the broker, if the deployment names one.
    pub fn seal_for_broker(&self) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.deployment.seal_for_broker(&self.function_key, &mut rng())?)
    }

    /// Checks the broker's answer to that.
    pub(crate) fn check_confirmation(
        &self,
        sealed: &[u8],
        answer: &[u8],
    ) -> Result<(), TrustError> {
        let is_right = answer == self.function_key.confirmation(sealed);
        is_right.then_some(()).ok_or(TrustError::OtherBroker)
    }

    /// Each function, sealed for any monitor that holds the deployment.
    pub fn seal_functions(&self) -> impl Iterator<Item = Result<Vec<u8>, Error>> {
        (0..self.functions.len()).map(|index| self.seal_function(index))
    }

    pub(crate) fn seal_function(&self, index: usize) -> Result<Vec<u8>, Error> {
        Ok(self.functions[index].seal(&self.deployment, &mut rng())?)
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
