//! Checks a stored receipt, with no node at hand.

use hushfire_protocol::Digest;
use hushfire_protocol::trust::{
    Encoding, Leg, MAX_STAGES, Origin, Payload, Proof, Receipt, Salts, SignedDeployment, Status,
    Subject,
};
use hushfire_sev::Report;
use serde_json::{Value, json};

use super::Trust;
use crate::Error;

/// What a receipt is shown as the proof of.
#[derive(Default)]
pub struct Expectation<'a> {
    /// The deployment's hash.
    pub deployment: Option<Digest>,
    /// The call's input.
    pub input: Option<Payload<'a>>,
    /// Its output.
    pub output: Option<Payload<'a>>,
    /// Its salts, which those two need.
    pub salts: Option<Salts>,
    /// Whether the call may have seen what earlier ones left, which its caller could have shaped.
    pub allows_state: bool,
}

/// Checks `proof`, and that it is as `expected`. Gives all that it proves.
pub fn verify(proof: &Proof, trust: &Trust, expected: &Expectation) -> Result<Value, Error> {
    let deployment = SignedDeployment::parse(&proof.deployment)?;
    let target = deployment.entry(&proof.entry)?;
    demand(proof.legs.len() <= MAX_STAGES, "many monitors")?;
    let receipts = proof.legs.iter().map(|Leg { claim, receipt }| {
        Ok(Receipt::parse(receipt, &trust.root.attest(claim, &deployment, &trust.demands)?)?)
    });
    let receipts = receipts.collect::<Result<Vec<_>, Error>>()?;
    let (first, last) = receipts.first().zip(receipts.last()).ok_or(Error::OtherCall("call"))?;
    demand(expected.deployment.is_none_or(|hash| hash == *deployment.hash()), "deployment")?;
    demand(first.subject.target == target, "function")?;
    // A provider can seal progress of its own, so a chain counts only from its start.
    let is_whole = first.subject.encoding != Encoding::Progress
        && receipts.windows(2).all(|pair| pair[1].continues(&pair[0]));
    demand(is_whole, "chain from its start")?;

    let is_clean = first.subject.earlier_calls == 0 && deployment.reach(&target).service.is_none();
    demand(
        is_clean || expected.allows_state,
        "call alone: earlier ones in its session, or to its service, left state",
    )?;

    let salts =
        || expected.salts.ok_or_else(|| Error::input("an input or an output needs the salts"));
    if let Some(input) = expected.input {
        let (salts, Subject { encoding, input: commitment, .. }) = (salts()?, first.subject);
        demand(input.encoding == encoding, "input: one of them is raw bytes, and the other JSON")?;
        demand(fits(input, |it| salts.input(it) == commitment), "input")?;
    }
    if let Some(output) = expected.output {
        let salts = salts()?;
        demand(
            output.encoding == last.encoding,
            "output: one of them is raw bytes, and the other JSON",
        )?;
        demand(fits(output, |it| salts.output(it) == last.output), "output")?;
    }

    let mut facts = describe(proof, &deployment)?;
    facts["status"] = status_name(last.status).into();
    facts["caller_time_unix"] = (first.subject.unix_nanos / 1_000_000_000).into();
    facts["earlier_calls"] = first.subject.earlier_calls.into();
    facts["origins"] = receipts.iter().filter_map(|it| it.origin).map(describe_origin).collect();
    facts["input_checked"] = expected.input.is_some().into();
    facts["output_checked"] = expected.output.is_some().into();
    Ok(facts)
}

fn demand(holds: bool, what: &'static str) -> Result<(), Error> {
    holds.then_some(()).ok_or(Error::OtherCall(what))
}

/// JSON also fits as the text that it was saved as, whatever its encoding and its last line end.
fn fits(payload @ Payload { encoding, bytes }: Payload, matches: impl Fn(Payload) -> bool) -> bool {
    matches(payload)
        || encoding == Encoding::Json && {
            let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
            let texts = [&*text, text.trim_end_matches(['\r', '\n'])];
            !is_malformed && texts.into_iter().any(|it| matches(Payload::json(it.as_bytes())))
        }
}

fn describe(proof: &Proof, deployment: &SignedDeployment) -> Result<Value, Error> {
    let policy = deployment.policy();
    let names = match deployment.chain(&proof.entry) {
        Some(chain) => chain.stages.iter().map(|stage| &stage.function).collect(),
        None => vec![&proof.entry],
    };
    let functions = names.into_iter().map(|name| {
        let it = policy.function(name)?;
        let (digest, zygote) = (hex::encode(it.digest), hex::encode(it.zygote));
        let mut reach = json!({ "store": it.reach.store, "endpoints": it.reach.endpoints });
        if let Some(service) = it.reach.service {
            reach["service_port"] = service.port.into();
        }
        Ok(json!({ "name": name, "digest": digest, "zygote": zygote, "reach": reach }))
    });
    let digests = proof
        .legs
        .iter()
        .map(|leg| Ok(hex::encode(Report::parse(&leg.claim.evidence.report)?.digest())));
    Ok(json!({
        "realm": policy.realm.to_string(),
        "provider": hex::encode(policy.provider_key),
        "deployment": hex::encode(deployment.hash()),
        "name": policy.name,
        "version": policy.version,
        "called": proof.entry,
        "functions": functions.collect::<Result<Vec<_>, Error>>()?,
        "measurements": digests.collect::<Result<Vec<_>, Error>>()?,
    }))
}

fn describe_origin(Origin { broker, snapshot, migrated_from }: Origin) -> Value {
    let [snapshot, migrated_from] = [snapshot, migrated_from].map(|it| it.map(hex::encode));
    json!({ "broker": hex::encode(broker), "snapshot": snapshot, "migrated_from": migrated_from })
}

/// How JSON and the SDK spell a status.
pub fn status_name(status: Status) -> &'static str {
    match status {
        Status::Succeeded => "succeeded",
        Status::Failed => "failed",
        Status::Crashed => "crashed",
        Status::Aborted => "aborted",
        Status::HandedOver => "handed over",
    }
}
