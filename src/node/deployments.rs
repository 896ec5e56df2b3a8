//! What a node holds: each provider's keeper, and each deployment's way in and out.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};

use hushfire_client::remote::Standing;
use hushfire_client::{Message, SignedDeployment};
use hushfire_protocol::Digest;

use crate::keeper::{Keeper, Kept};
use crate::state::if_present;
use crate::vm::Vm;
use crate::{Context, Error, lock};

const MAX_PROVIDERS: usize = 256;

pub struct Deployments {
    pub context: Arc<Context>,
    /// By the provider's public key.
    keepers: Mutex<BTreeMap<Digest, Arc<Keeper>>>,
}

impl Deployments {
    /// Starts a VM for each provider that has a stored deployment.
    pub fn restore(context: Arc<Context>) -> Result<Self, Error> {
        let mut stored = BTreeMap::<_, Vec<_>>::new();
        for deployment in context.state.deployments()? {
            match deployment {
                Ok(it) => stored.entry(it.policy().provider_key).or_default().push(it),
                Err(why) => (context.settings.log)(&format!("a deployment is left out: {why}")),
            }
        }
        let start = |(key, all)| Ok((key, Keeper::start(context.clone(), &key, all)?));
        let keepers = Mutex::new(stored.into_iter().map(start).collect::<Result<_, Error>>()?);
        Ok(Self { context, keepers })
    }

    pub fn keepers(&self) -> Vec<Arc<Keeper>> {
        lock(&self.keepers).values().cloned().collect()
    }

    /// The provider's VM, which is started if it has none, and all that is deployed there.
    pub fn enrol(&self, provider: &Digest) -> Result<Standing, Error> {
        let mut keepers = lock(&self.keepers);
        if !keepers.contains_key(provider) {
            if keepers.len() >= MAX_PROVIDERS {
                return Err(Error::Full(format!("a node has at most {MAX_PROVIDERS} providers")));
            }
            keepers.insert(*provider, Keeper::start(self.context.clone(), provider, Vec::new())?);
        }
        let keeper = keepers[provider].clone();
        drop(keepers);
        let vm = keeper.vm().inspect_err(|_| self.retire_if_empty(provider))?;
        Ok(Standing::new(&vm.claim, lock(&keeper.deployments).values().map(|it| &*it.deployment)))
    }

    /// A provider's log, up to now if it has a VM.
    pub fn log_of(&self, provider: &Digest, challenge: &str) -> Result<Vec<u8>, Error> {
        let vm = lock(&self.keepers).get(provider).and_then(|keeper| keeper.running());
        vm.iter().try_for_each(|vm| self.context.logs.collect(vm, challenge.as_bytes()))?;
        self.context.logs.read(&hex::encode(provider))
    }

    /// A deployment, and the VM that serves it.
    pub fn serving(&self, hash: &Digest) -> Result<(Arc<SignedDeployment>, Arc<Vm>), Error> {
        let (deployment, keeper) = self.find(hash)?;
        let vm = keeper.vm()?;
        let fault = lock(&keeper.deployments).get(hash).and_then(|it| it.fault.clone());
        fault.map_or(Ok((deployment, vm)), |fault| Err(Error::Unavailable(fault)))
    }

    pub fn deploy(&self, hash: &Digest, sealed: &[u8]) -> Result<(), Error> {
        let deployment = Arc::new(SignedDeployment::within(sealed)?);
        if deployment.hash() != hash {
            return Err(Error::invalid("the deployment has another hash"));
        }
        let keeper = lock(&self.keepers).get(&deployment.policy().provider_key).cloned();
        let keeper = keeper.ok_or(Error::Unknown("provider"))?;
        let (vm, _changing) = (keeper.vm()?, lock(&keeper.changing));
        let key = vm.control(Message::Deploy(sealed))?;
        if deployment.policy().persistent {
            self.context.state.add_deployment(&deployment, &key)?;
        }
        self.log("deployed", &deployment);
        lock(&keeper.deployments).insert(*hash, Kept { deployment, fault: None });
        Ok(())
    }

    pub fn load_function(&self, hash: &Digest, index: usize, sealed: &[u8]) -> Result<(), Error> {
        let ((deployment, keeper), state) = (self.find(hash)?, &self.context.state);
        let listing = deployment.policy().functions.get(index).ok_or(Error::Unknown("function"))?;
        let (vm, _changing) = (keeper.vm()?, lock(&keeper.changing));
        vm.load(&state.zygote(&listing.zygote), sealed)?;
        if deployment.policy().persistent {
            state.add_function(hash, index, sealed)?;
        }
        Ok(())
    }

    /// Withdraws the other deployments that have this one's provider and name.
    pub fn withdraw_others(&self, hash: &Digest) -> Result<(), Error> {
        let (deployment, keeper) = self.find(hash)?;
        let is_other = |(other, it): &(&Digest, &Kept)| {
            *other != hash && it.deployment.policy().name == deployment.policy().name
        };
        let others: Vec<_> =
            lock(&keeper.deployments).iter().filter(is_other).map(|it| *it.0).collect();
        others.iter().try_for_each(|other| self.withdraw(other))
    }

    pub fn withdraw(&self, hash: &Digest) -> Result<(), Error> {
        let ((deployment, keeper), state) = (self.find(hash)?, &self.context.state);
        let changing = lock(&keeper.changing);
        state.remove_deployment(hash)?;
        lock(&keeper.deployments).remove(hash);
        // A VM that fails at this, or never restored it, does not hold it either.
        let _ = keeper.running().map(|vm| vm.control(Message::Withdraw(*hash)));
        drop(changing);
        self.log("withdrew", &deployment);
        self.retire_if_empty(&deployment.policy().provider_key);

        for zygote in deployment.policy().zygotes.iter().filter(|it| !self.is_listed(it)) {
            if_present(fs::remove_file(state.zygote(zygote)))?;
        }
        Ok(())
    }

    fn find(&self, hash: &Digest) -> Result<(Arc<SignedDeployment>, Arc<Keeper>), Error> {
        let holds = |it: &Arc<Keeper>| {
            Some((lock(&it.deployments).get(hash)?.deployment.clone(), it.clone()))
        };
        lock(&self.keepers).values().find_map(holds).ok_or(Error::Unknown("deployment"))
    }

    fn is_listed(&self, zygote: &Digest) -> bool {
        let lists = |it: &Kept| it.deployment.policy().zygotes.contains(zygote);
        lock(&self.keepers).values().any(|keeper| lock(&keeper.deployments).values().any(lists))
    }

    fn retire_if_empty(&self, provider: &Digest) {
        let mut keepers = lock(&self.keepers);
        let retired =
            keepers.extract_if(*provider..=*provider, |_, it| lock(&it.deployments).is_empty());
        retired.for_each(|(_, keeper)| keeper.stop());
    }

    fn log(&self, what: &str, deployment: &SignedDeployment) {
        let (policy, hash) = (deployment.policy(), hex::encode(deployment.hash()));
        (self.context.settings.log)(&format!(
            "{what} {:?} {} as {hash}",
            policy.name, policy.version
        ));
    }
}
