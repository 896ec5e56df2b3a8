//! Writes or reads sealed snapshots: one for each deployment, of its templates and nothing else.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use hushfire_protocol::maintenance::{EXPORT, IMPORT, SNAPSHOT, Turn};
use hushfire_protocol::trust::grant::Purpose;
use hushfire_protocol::trust::{MAX_DEPLOYMENTS, Origin, Record, SignedDeployment, Snapshot};

use super::{all_allowing, ask_broker};
use crate::frames::{Reader, Writer};
use crate::function::Function;
use crate::monitor::Monitor;
use crate::refusal::Refusal;
use crate::requests::Vcpu;
use crate::templates::{Received, Sent};
use crate::{Machine, mailbox};

pub fn run(vcpu: &mut Vcpu<impl Machine>, argument: &[u8]) -> Result<Vec<u8>, Refusal> {
    vcpu.monitor.check_serving()?;
    match argument {
        EXPORT => {
            for held in all_allowing(vcpu.monitor, SNAPSHOT)? {
                write(vcpu.monitor, &mut vcpu.machine, &held.signed)?;
            }
            Ok(Vec::new())
        }
        IMPORT => read_all(vcpu),
        _ => Err(Refusal::Argument("`export` or `import`")),
    }
}

/// Gives a line on each deployment that its provider has left behind, unless they all are that.
fn read_all(vcpu: &mut Vcpu<impl Machine>) -> Result<Vec<u8>, Refusal> {
    let (mut outdated, mut has_restored) = (Vec::new(), false);
    while let heading @ [_, ..] = &mailbox::turn(&mut vcpu.machine, Turn::Receive, &[])?[..] {
        match read(vcpu.monitor, &mut vcpu.machine, heading) {
            Err(why @ Refusal::Outdated(_)) if outdated.len() < MAX_DEPLOYMENTS => {
                outdated.push(why)
            }
            restored => has_restored = restored.map(|()| true)?,
        }
    }
    let lines: String = outdated.iter().map(|why| format!("{why}\n")).collect();
    outdated.pop().filter(|_| !has_restored).map_or(Ok(lines.into()), Err)
}

/// A template never changes, so calls go on meanwhile.
fn write(
    monitor: &Monitor,
    machine: &mut impl Machine,
    deployment: &SignedDeployment,
) -> Result<(), Refusal> {
    let grant = ask_broker(monitor, machine, deployment, Purpose::Seal)?;
    let (heading, mut key) = Snapshot::begin(deployment, grant)?;
    mailbox::turn(machine, Turn::Send, &heading)?;
    let (mut out, mut sent) = (Writer::new(machine, &mut key)?, Sent::default());
    for function in monitor.functions_of(deployment.hash()) {
        sent.function(&function, &mut out)?;
    }
    out.say(&Record::End)
}

/// Nothing can be called before all has been read.
fn read(monitor: &Monitor, machine: &mut impl Machine, heading: &[u8]) -> Result<(), Refusal> {
    let snapshot = Snapshot::parse(heading)?;
    let grant = ask_broker(monitor, machine, &snapshot.deployment, Purpose::Open(snapshot.id))?;
    let (current, mut key) = snapshot.open(heading, grant, &monitor.gate)?;
    let broker = current.signed.policy().broker_for(SNAPSHOT)?.key;
    let origin = Origin { broker, snapshot: Some(snapshot.id), migrated_from: None };

    let (mut input, mut received) = (Reader::new(machine, &mut key), Received::default());
    loop {
        match input.record()? {
            Record::Zygote => received.zygote(&mut input)?,
            Record::Function { target, zygote, is_loaded, .. } => {
                let whose = (&current.signed, origin);
                received.function((target, zygote, is_loaded), whose, &mut input)?;
            }
            Record::End => break,
            _ => return Err(Refusal::State),
        }
    }
    let is_listed = |it: &&Arc<Function>| current.signed.listing(&it.target).is_some();
    let listed: Vec<_> = received.functions.iter().filter(is_listed).collect();
    if listed.is_empty() && !received.functions.is_empty() {
        return Err(Refusal::Outdated(current.signed.policy().name.clone()));
    }
    monitor.gate.hold(current)?;
    listed.into_iter().for_each(|function| monitor.add_function(function));
    Ok(())
}
