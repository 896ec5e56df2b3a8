//! The monitor that takes over. Nothing that it receives can be called before the last key comes.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use hushfire_protocol::maintenance::MIGRATION;
use hushfire_protocol::trust::grant::Purpose;
use hushfire_protocol::trust::{
    Form, Held, Link, MAX_DEPLOYMENTS, Origin, Record, SessionId, Side, TrustError,
    room_for_sessions,
};

use crate::Machine;
use crate::frames::{Reader, Writer};
use crate::function::Function;
use crate::idle::{Idle, State};
use crate::maintenance::ask_broker;
use crate::memory;
use crate::refusal::Refusal;
use crate::requests::Vcpu;
use crate::templates::Received;
use crate::trustlet::Parked;

type States = BTreeMap<SessionId, (Arc<Function>, State)>;

pub fn run(vcpu: &mut Vcpu<impl Machine>) -> Result<(), Refusal> {
    let (monitor, gate) = (vcpu.monitor, &vcpu.monitor.gate);
    let Link { peer, sending: mut replies, mut receiving } = super::meet(vcpu, Side::Destination)?;
    let migrated_from = Some(peer.evidence.report_hash());
    let mut input = Reader::new(&mut vcpu.machine, &mut receiving);
    let (mut deployments, mut templates) = (Vec::<Held>::new(), Received::default());
    let (mut states, mut sessions) = (States::new(), Vec::new());
    // Set aside, so that taking them in cannot fail once the source has erased them.
    let mut room = Vec::<u8>::new();

    let last_key = loop {
        match input.record()? {
            Record::Deployment(_)
                if gate.deployments().len() + deployments.len() >= MAX_DEPLOYMENTS =>
            {
                return Err(TrustError::Full("deployments", MAX_DEPLOYMENTS).into());
            }
            Record::Deployment(parcel) => {
                let held = gate.unpack(parcel)?;
                ask_broker(
                    monitor,
                    input.machine,
                    &held.signed,
                    Purpose::Meet(peer.clone().into()),
                )?;
                gate.admit(&held.signed)?;
                deployments.push(held);
            }
            Record::Zygote => templates.zygote(&mut input)?,
            Record::Function { target, zygote, is_loaded, snapshot } => {
                let mut cleared = deployments.iter().map(|held| &held.signed);
                let its = cleared.find(|it| *it.hash() == target.deployment);
                let its = its.filter(|it| it.listing(&target).is_some()).ok_or(Refusal::State)?;
                let broker = its.policy().broker_for(MIGRATION)?.key;
                let whose = (its, Origin { broker, snapshot, migrated_from });
                templates.function((target, zygote, is_loaded), whose, &mut input)?;
            }
            Record::State { session, function, form } => {
                let function = templates.functions.get(function).filter(|it| it.code().is_none());
                let function = function.ok_or(Refusal::State)?;
                let state = read_state(function, form, states.remove(&session), &mut input)?;
                states.insert(session, (function.clone(), state));
            }
            Record::Sessions => {
                sessions = input.list()?;
                room = memory::with_capacity(room_for_sessions(&sessions)?)?;
            }
            Record::Barrier => Writer::new(input.machine, &mut replies)?.say(&Record::Barrier)?,
            Record::LastKey(key) => break key,
            Record::End => return Err(Refusal::State),
        }
    };

    drop(room);
    let cleared: Vec<_> = deployments.iter().map(|held| *held.signed.hash()).collect();
    deployments.into_iter().try_for_each(|held| gate.hold(held).map(drop))?;
    // One that was sent again has been loaded since.
    templates.functions.iter().rev().for_each(|function| monitor.add_function(function));
    gate.welcome(sessions, last_key, &cleared, |id, target| {
        let (function, state) = states.remove(id).filter(|it| it.0.target == *target)?;
        Some(Idle::new(function, state))
    })?;
    Writer::new(input.machine, &mut replies)?.say(&Record::Barrier)
}

fn read_state(
    function: &Arc<Function>,
    form: Form,
    earlier: Option<(Arc<Function>, State)>,
    input: &mut Reader<impl Machine>,
) -> Result<State, Refusal> {
    let mut trustlet = match (form, earlier) {
        (Form::Parked, _) => return Ok(State::Parked(Parked::read(input)?.into())),
        (Form::Whole, _) => function.template().derive()?.into(),
        (Form::Update, Some((its, State::Awake(trustlet)))) if Arc::ptr_eq(&its, function) => {
            trustlet
        }
        (Form::Update, _) => return Err(Refusal::State),
    };
    trustlet.update(input).map(|()| State::Awake(trustlet))
}
