//! `hushfire run`: the whole path, from a function's file to a checked result.

use std::path::PathBuf;
use std::time::Duration;
use std::{panic, thread};

use clap::Args;
use hushfire_client::remote::FunctionSpec;
use hushfire_client::zygote::Zygote;
use hushfire_client::{
    Error, Message, Reach, Reply, StoreAccess, Transport, TransportError, Vm, VmOptions,
};
use hushfire_node::{Gateway, Outside, Store};

use crate::event::{self, Event};
use crate::failure::Failure;
use crate::job::{Job, JobArgs, NAME};
use crate::trace::{Trace, TraceArgs};
use crate::{in_lab, store, terminal, trust};

/// Boot a microVM, attest it, call a function in it and check the receipt
#[derive(Args)]
pub struct Run {
    /// Abort the function if loading and calling it takes longer
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = event::timeout)]
    timeout: Duration,
    /// Let the function read and write the sealed files in this directory
    #[arg(long, value_name = "DIRECTORY")]
    store: Option<PathBuf>,
    /// Let the function connect to this. May be repeated
    #[arg(long = "endpoint", value_name = "HOST:PORT")]
    endpoints: Vec<String>,
    #[command(flatten)]
    trace: TraceArgs,
    #[command(flatten)]
    job: JobArgs,
}

impl Run {
    pub fn execute(self) -> Result<(), Failure> {
        if self.job.trust.simulate
            && let Err(why) = hushfire_host::kvm()
        {
            return in_lab::run_again(&self.job, &why);
        }
        let mut trace = self.trace.start();
        let (job, event) = self.job.read(Vm::VCPU_COUNT)?;
        let (reach, gateway) = self.outside()?;
        // Before the zygote image, whose first build is long to wait for a VM that cannot start.
        let mut vm = self.boot()?;
        if let Some((_, path)) = &gateway {
            vm.exchange(Message::Gateway(path)).map_err(Error::from)?;
        }
        trace.step("launched the microVM; its verifier checked and started the monitor");
        let zygote = self.job.image.zygote(&job.function)?;
        trace.step(format_args!("found the zygote image {}", hex::encode(&zygote.digest[..8])));

        let reply = self.call(&mut vm, (job, reach), &event, &zygote, &mut trace)?;
        let traced = trace.finish(&reply.profile);
        if self.job.trust.simulate {
            terminal::warn_of_simulation();
        }
        // The VM is torn down only after this, so the result does not wait for that.
        terminal::reply(&reply, reply.log()).and(traced)
    }

    /// What the function may reach and, unless that is nothing, the gateway to it.
    fn outside(&self) -> Result<(Reach, Option<(Gateway, PathBuf)>), Failure> {
        let store = if self.store.is_some() { StoreAccess::Write } else { StoreAccess::None };
        let reach = FunctionSpec { store, endpoints: self.endpoints.clone(), ..Default::default() };
        let reach = reach.reach();
        reach.check().map_err(Failure::usage)?;
        if reach == Reach::default() {
            return Ok((reach, None));
        }
        trust::use_builtin_resolvers();
        let store = self.store.as_deref().map(store::open).transpose()?.map(Into::into);
        // The user, who named the endpoints, is also the operator.
        let gateway = Gateway::anonymous(Outside {
            store,
            owner: Store::UPLOADS.into(),
            private_networks: true,
        });
        Ok((reach, Some(gateway.map_err(Failure::usage)?)))
    }

    fn boot(&self) -> Result<Vm, Failure> {
        let (memory, simulate) = (self.job.memory, self.job.trust.simulate);
        let firecracker = VmOptions::firecracker_beside_us()?;
        match Vm::start(&VmOptions { firecracker, memory_mib: memory, simulate }) {
            Err(Error::Transport(TransportError::Refused(why))) if !simulate => {
                Err(Failure::Trust(format!("{why}\nTo try it without protection, add --simulate.")))
            }
            started => Ok(started?),
        }
    }

    fn call(
        &self,
        vm: &mut Vm,
        (job, reach): (Job, Reach),
        event: &Event,
        zygote: &Zygote,
        trace: &mut Trace,
    ) -> Result<Reply, Error> {
        let (evidence, needs_session) = (vm.evidence()?, reach.needs_session());
        // The zygote is public, so it can start while the report is still being checked.
        let (started, sealed) = thread::scope(|scope| {
            let sealing = scope.spawn(|| job.seal(&evidence, zygote.digest, reach));
            (vm.load_zygote(&zygote.path), sealing.join())
        });
        let sealed = sealed.unwrap_or_else(|cause| panic::resume_unwind(cause))?;
        started?;
        trace.step("checked the attestation report, while the zygote started in the VM");

        vm.exchange(Message::Deploy(&sealed.deployment))?;
        vm.exchange(Message::LoadFunction(&sealed.function))?;
        trace.step("deployed the sealed function");
        let caller = sealed.caller.with_timeout(self.timeout);
        let reply = if needs_session {
            caller.open_session(vm, NAME)?.call(vm, event.payload())?
        } else {
            caller.call(vm, NAME, event.payload())?
        };
        trace.step("ran the sealed call in a trustlet, and checked its receipt");
        Ok(reply)
    }
}
