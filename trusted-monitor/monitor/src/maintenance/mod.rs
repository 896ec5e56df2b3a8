//! [Maintenance procedures](hushfire_protocol::maintenance): measured code that the host calls.
//!
//! Each is one file, named in the list below, with a function `run` from its argument to its result.
//! It may touch only the deployments that allow it by that name. It must not wait for a call, which
//! may never end.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use hushfire_protocol::maintenance::Turn;
use hushfire_protocol::trust::grant::{Application, Grant, Purpose};
use hushfire_protocol::trust::{Claim, Held, SignedDeployment};

use crate::monitor::Monitor;
use crate::refusal::Refusal;
use crate::requests::Vcpu;
use crate::{Machine, mailbox};

macro_rules! procedures {
    ($($name:ident),+) => {
        impl<M: Machine> Vcpu<M> {
            /// Runs the procedure that `request` names.
            pub fn maintain(&mut self, request: &[u8]) -> Result<Vec<u8>, Refusal> {
                $(if let Some(argument) = request.strip_prefix(concat!(stringify!($name), "\0").as_bytes()) {
                    return $name::run(self, argument);
                })+
                Err(Refusal::NoProcedure)
            }
        }
    };
}

mod log;
mod migration;
mod reclaim;
mod snapshot;

procedures!(log, migration, reclaim, snapshot);

/// Every deployment, for a `procedure` that is of no use if it leaves one out.
fn all_allowing(monitor: &Monitor, procedure: &'static str) -> Result<Vec<Arc<Held>>, Refusal> {
    let all = monitor.gate.deployments();
    match all.iter().map(|held| held.signed.policy()).find(|it| !it.allows(procedure)) {
        Some(policy) => Err(Refusal::NotAllowed(policy.name.clone(), procedure)),
        None if all.is_empty() => Err(Refusal::NoDeployment),
        None => Ok(all),
    }
}

/// This monitor, for others to check.
fn claim(monitor: &Monitor, machine: &impl Machine) -> Claim {
    monitor.gate.claim((machine.memory_size() >> 20) as u32, monitor.worker_count.load(SeqCst))
}

/// Has the host put `purpose` to the broker that `deployment` names.
fn ask_broker(
    monitor: &Monitor,
    machine: &mut impl Machine,
    deployment: &SignedDeployment,
    purpose: Purpose,
) -> Result<Grant, Refusal> {
    let broker = deployment.policy().broker_for(purpose.procedure())?;
    let application = Application::new(deployment, claim(monitor, machine), purpose, machine);
    let answer = mailbox::turn(machine, Turn::AskBroker, &application.to_bytes())?;
    Ok(monitor.gate.open_grant(&application, broker, answer)?)
}
