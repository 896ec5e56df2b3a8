//! What a node holds: each provider's keeper, and each deployment's way in and out.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};

use hushfire_client::{Message, SignedDeployment};
use hushfire_host::sync::lock;
use hushfire_protocol::Digest;

use crate::keeper::{Home, Keeper, Kept};
use crate::state::if_present;
use crate::vm::Vm;
use crate::{Context, Error};

const MAX_PROVIDERS: usize = 256;

pub struct Deployments {
    pub context: Arc<Context>,
    keepers: Mutex<BTreeMap<Home, Arc<Keeper>>>,
}

impl Deployments {
    /// Starts a VM for each provider that has a stored deployment.
    pub fn restore(context: Arc<Context>) -> Result<Self, Error> {
        let mut stored = BTreeMap::<_, Vec<_>>::new();
        for deployment in context.state.deployments()? {
            match deployment {
                Ok(it) => stored.entry(home_of(&context, &it)).or_default().push(it),
                Err(why) => (context.settings.log)(&format!("a deployment is left out: {why}")),
            }
        }
        let start = |(home, all)| Ok((home, Keeper::start(context.clone(), home, all)?));
        let keepers = Mutex::new(stored.into_iter().map(start).collect::<Result<_, Error>>()?);
        Ok(Self { context, keepers })
    }

    pub fn keepers(&self) -> Vec<Arc<Keeper>> {
        lock(&self.keepers).values().cloned().collect()
    }

    /// The provider's VM, which is started if it has none.
    pub fn enrol(
        &self,
        provider: &Digest,
        would_share: bool,
    ) -> Result<(Arc<Keeper>, Arc<Vm>), Error> {
        let home = home(&self.context, provider, would_share);
        let mut keepers = lock(&self.keepers);
        if !keepers.contains_key(&home) {
            if keepers.len() >= MAX_PROVIDERS {
                return Err(Error::Full(format!("a node has at most {MAX_PROVIDERS} providers")));
            }
            keepers.insert(home, Keeper::start(self.context.clone(), home, Vec::new())?);
        }
        let keeper = keepers[&home].clone();
        drop(keepers);
        let vm = keeper.vm().inspect_err(|_| self.retire_if_empty(home))?;
        Ok((keeper, vm))
    }

    /// A provider's log, up to now if it has a VM.
    pub fn log_of(&self, provider: &Digest, challenge: &str) -> Result<Vec<u8>, Error> {
        for vm in self.keepers_of(provider).iter().filter_map(|keeper| keeper.running()) {
            self.context.logs.collect(&vm, challenge.as_bytes())?;
        }
        self.context.logs.read(&hex::encode(provider))
    }

    /// A deployment, and the VM that serves it.
    pub fn serving(&self, hash: &Digest) -> Result<(Arc<SignedDeployment>, Arc<Vm>), Error> {
        let (deployment, keeper) = self.find(hash)?;
        let vm = keeper.vm()?;
        let fault = lock(&keeper.deployments).get(hash).and_then(|it| it.fault.clone());
        fault.map_or(Ok((deployment, vm)), |fault| Err(Error::Unavailable(fault)))
    }

    /// Whether a deployment is ready for calls, as far as is known without waiting for its VM.
    pub fn holds(&self, hash: &Digest) -> bool {
        let is_whole = |it: &Kept| it.fault.is_none();
        lock(&self.keepers).values().any(|it| lock(&it.deployments).get(hash).is_some_and(is_whole))
    }

    /// Takes a deployment whose functions are still to come.
    pub fn deploy(&self, hash: &Digest, sealed: &[u8]) -> Result<(), Error> {
        self.deploy_and(hash, sealed, |_, _| Ok(()))
    }

    /// Takes one whose functions are in the state directory. No call finds it half loaded.
    pub fn deploy_stored(&self, hash: &Digest, sealed: &[u8]) -> Result<(), Error> {
        self.deploy_and(hash, sealed, |vm, deployment| vm.load_all(&self.context.state, deployment))
    }

    fn deploy_and(
        &self,
        hash: &Digest,
        sealed: &[u8],
        complete: impl FnOnce(&Vm, &SignedDeployment) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let deployment = Arc::new(SignedDeployment::within(sealed)?);
        if deployment.hash() != hash {
            return Err(Error::invalid("the deployment has another hash"));
        }
        let current = || lock(&self.keepers).get(&home_of(&self.context, &deployment)).cloned();
        let keeper = current().ok_or(Error::Unknown("provider"))?;
        let (vm, _changing) = (keeper.vm()?, lock(&keeper.changing));
        // The withdrawal of its last deployment may have retired it meanwhile.
        current().filter(|it| Arc::ptr_eq(it, &keeper)).ok_or(Error::Unknown("provider"))?;
        let key = vm.control(Message::Deploy(sealed))?;
        complete(&vm, &deployment)?;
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
        let deployment = self.find(hash)?.0;
        let mut others = self.all_of(&deployment.policy().provider_key);
        others.retain(|it| it.hash() != hash && it.policy().name == deployment.policy().name);
        others.iter().try_for_each(|other| self.withdraw(other.hash()))
    }

    pub fn withdraw(&self, hash: &Digest) -> Result<(), Error> {
        let ((deployment, keeper), state) = (self.find(hash)?, &self.context.state);
        let changing = lock(&keeper.changing);
        state.remove_deployment(hash)?;
        lock(&keeper.deployments).remove(hash);
        // A VM that fails at this, or never restored it, does not hold it either.
        let _ = keeper.running().map(|vm| vm.as_operator(Message::Withdraw(*hash)));
        self.retire_if_empty(keeper.home);
        drop(changing);
        self.log("withdrew", &deployment);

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

    /// Its own VM's and the shared one's, as far as it has them.
    fn keepers_of(&self, provider: &Digest) -> Vec<Arc<Keeper>> {
        self.keepers().into_iter().filter(|it| it.home.provider == *provider).collect()
    }

    pub fn all_of(&self, provider: &Digest) -> Vec<Arc<SignedDeployment>> {
        let of = |keeper: &Arc<Keeper>| -> Vec<_> {
            lock(&keeper.deployments).values().map(|it| it.deployment.clone()).collect()
        };
        self.keepers_of(provider).iter().flat_map(of).collect()
    }

    fn is_listed(&self, zygote: &Digest) -> bool {
        let lists = |it: &Kept| it.deployment.policy().zygotes.contains(zygote);
        lock(&self.keepers).values().any(|keeper| lock(&keeper.deployments).values().any(lists))
    }

    pub fn retire_if_empty(&self, home: Home) {
        let is_empty = |_: &_, it: &mut Arc<Keeper>| lock(&it.deployments).is_empty();
        let retired = lock(&self.keepers).extract_if(home..=home, is_empty).next();
        retired.inspect(|(_, keeper)| keeper.stop());
    }

    fn log(&self, what: &str, deployment: &SignedDeployment) {
        let (policy, hash) = (deployment.policy(), hex::encode(deployment.hash()));
        (self.context.settings.log)(&format!(
            "{what} {:?} {} as {hash}",
            policy.name, policy.version
        ));
    }
}

fn home(context: &Context, provider: &Digest, would_share: bool) -> Home {
    Home { provider: *provider, is_shared: would_share && context.landlord.is_some() }
}

fn home_of(context: &Context, deployment: &SignedDeployment) -> Home {
    home(context, &deployment.policy().provider_key, deployment.policy().shared)
}
