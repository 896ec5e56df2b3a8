//! A VM as one provider has it, alone or as a tenant: its connections, and their queue.

use std::fs;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hushfire_client::{
    Connection, Message, SignedDeployment, Transport, TransportError, ZYGOTE_TIMEOUT,
};
use hushfire_host::sync::lock;
use hushfire_protocol::Digest;
use hushfire_protocol::maintenance::RECLAIM;

use crate::queue::Queue;
use crate::sharing::{Tenancy, Tenant};
use crate::state::{State, if_present};
use crate::vmm::{self, Alarm, Process, Vmm};
use crate::{Context, Error, Gateway};

/// The longest that a call may run.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// The provider has its VM until this is dropped.
#[expect(dead_code, reason = "the fields act by being dropped")]
pub enum Hold {
    Own(Process, Gateway),
    Shared(Tenancy, Gateway),
}

/// A monitor that has booted.
pub struct Vm {
    pub vmm: Arc<Vmm>,
    /// The hash of its report.
    pub report: Digest,
    /// Its provider's key, in hex.
    pub provider: String,
    /// Each is opened by the first request that needs it.
    pub callers: Queue<Option<Connection>>,
    /// How many of theirs have ended.
    pub requests: AtomicU64,
    pub tenant: Option<Arc<Tenant>>,
    /// Apart from the callers', so that a full queue holds up no change.
    control: Mutex<Connection>,
    alarm: Alarm,
}

/// Boots a VM for `provider`, or if that `is_tenant`, attaches it to the shared one.
pub fn start(
    context: &Arc<Context>,
    (provider, is_tenant): (&str, bool),
    alarm: Alarm,
) -> Result<(Hold, Vm), Error> {
    let (hold, vmm, tenant, control) = if is_tenant {
        let tenancy = Tenancy::begin(context, provider, alarm.clone())?;
        let (tenant, mut control) = (tenancy.tenant.clone(), tenancy.tenant.connect()?);
        let gateway = tenant.vmm().open_gateway(context, provider, &mut control)?;
        (Hold::Shared(tenancy, gateway), tenant.vmm().clone(), Some(tenant), control)
    } else {
        let (process, vmm, mut control) = vmm::start(context, false, alarm.clone())?;
        let gateway = vmm.open_gateway(context, provider, &mut control)?;
        (Hold::Own(process, gateway), vmm.into(), None, control)
    };
    let callers = (0..context.settings.vcpu_count).map(|_| None).collect();
    let callers = Queue::new(callers, context.settings.queue);
    let (provider, requests, control) = (provider.into(), AtomicU64::new(0), control.into());
    let report = vmm.claim.evidence.report_hash();
    Ok((hold, Vm { vmm, report, provider, callers, requests, tenant, control, alarm }))
}

impl Vm {
    /// Relays a caller's message, in its turn.
    pub fn relay(&self, message: Message) -> Result<Vec<u8>, Error> {
        let answer = self.callers.with(|connection| match connection {
            Some(connection) => self.exchange(connection, message),
            None => self.exchange(connection.insert(self.connect()?), message),
        })?;
        self.requests.fetch_add(1, Relaxed);
        answer
    }

    /// Sends one of the node's own.
    pub fn control(&self, message: Message) -> Result<Vec<u8>, Error> {
        self.control_then(message, Ok)
    }

    /// The same, and `then` has the answer before the next is sent.
    pub fn control_then<T>(
        &self,
        message: Message,
        then: impl FnOnce(Vec<u8>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut control = lock(&self.control);
        self.exchange(&mut control, message).and_then(then)
    }

    /// Sends one that a tenant's own threads may not, or must not be able to hold up.
    pub fn as_operator(&self, message: Message) -> Result<Vec<u8>, Error> {
        match &self.tenant {
            Some(tenant) => tenant.vm.operate(|connection| connection.exchange(message)),
            None => self.control(message),
        }
    }

    /// Takes back free memory, unless another tenant has used the VM within `idle`.
    pub fn reclaim(&self, idle: Duration) -> Result<(), Error> {
        if self.tenant.as_ref().is_none_or(|tenant| tenant.vm.has_been_idle_for(idle)) {
            self.as_operator(Message::Maintain { procedure: RECLAIM, argument: &[] })?;
        }
        Ok(())
    }

    /// Starts the zygote in `image`, unless the monitor has it, and gives it a function.
    pub fn load(&self, image: &Path, sealed_function: &[u8]) -> Result<(), Error> {
        let control = &mut *lock(&self.control);
        let mut attempt = || {
            self.load_zygote(control, image)?;
            Ok::<_, Error>(self.exchange(control, Message::LoadFunction(sealed_function)))
        };
        match attempt()? {
            // Between the two steps, another tenant may have withdrawn the zygote's last function.
            Err(Error::Invalid(_)) if self.tenant.is_some() => attempt()?.map(drop),
            loaded => loaded.map(drop),
        }
    }

    /// Loads those of a deployment's functions that `state` has.
    pub fn load_all(&self, state: &State, deployment: &SignedDeployment) -> Result<(), Error> {
        for (index, listing) in deployment.policy().functions.iter().enumerate() {
            if let Some(sealed) = state.function(deployment.hash(), index)? {
                self.load(&state.zygote(&listing.zygote), &sealed)?;
            }
        }
        Ok(())
    }

    fn load_zygote(&self, control: &mut Connection, image: &Path) -> Result<(), Error> {
        let name = format!("{}.zygote", self.provider);
        let link = self.vmm.root.join(&name);
        if_present(fs::hard_link(image, &link))?.ok_or(Error::Unknown("zygote image"))?;
        let message = Message::LoadZygote { path: name.as_ref(), timeout: ZYGOTE_TIMEOUT };
        let started = self.exchange(control, message);
        // The VMM has it open now.
        let unlinked = fs::remove_file(link);
        started?;
        Ok(unlinked?)
    }

    fn connect(&self) -> Result<Connection, Error> {
        match &self.tenant {
            Some(tenant) => tenant.connect(),
            None => Ok(self.vmm.connect().map_err(TransportError::from)?),
        }
    }

    fn exchange(&self, connection: &mut Connection, message: Message) -> Result<Vec<u8>, Error> {
        let is_call = matches!(message, Message::Call { .. });
        let _under_way = self.tenant.as_ref().map(|tenant| tenant.vm.begin_request(is_call));
        connection.exchange(message).map_err(|error| {
            if !matches!(error, TransportError::Refused(_)) {
                (self.alarm)();
            }
            error.into()
        })
    }
}
