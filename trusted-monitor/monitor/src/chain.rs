//! Runs a chain's stages in order, each in a clean trustlet, and hands their objects on.

use alloc::borrow::Cow;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;

use hushfire_protocol::trust::{
    Call, Carried, Chain, Encoding, Payload, Progress, ProgressKey, Stage, Status, TrustError,
};
use hushfire_protocol::trustlet::{MAX_DATA_SIZE, StepKind};

use crate::Machine;
use crate::call::step_kind;
use crate::ending::Abort;
use crate::function::Function;
use crate::memory::{self, Object, OutOfMemory};
use crate::refusal::Refusal;
use crate::requests::Vcpu;
use crate::trustlet::{Stepped, Task};
use crate::verdict::Verdict;

/// The caller's input, or what a stage gave.
struct Value<'a> {
    encoding: Encoding,
    bytes: Cow<'a, [u8]>,
    objects: Vec<Arc<Object>>,
}

/// The values that stages still need, by their numbers.
type Values<'a> = BTreeMap<usize, Value<'a>>;

impl<M: Machine> Vcpu<M> {
    /// Runs until the chain ends, a stage does not succeed, or this monitor lacks a function.
    pub fn run_chain(&mut self, chain: &Chain, call: &mut Call) -> Result<Verdict, Refusal> {
        let input = mem::take(&mut call.input);
        let key = call.deployment.progress_key(call.target);
        let (first, mut values) = match call.encoding {
            Encoding::Progress => resume(key.open(input)?)?,
            encoding => {
                let input = Value { encoding, bytes: Cow::Borrowed(input), objects: Vec::new() };
                (0, Values::from([(0, input)]))
            }
        };
        let mut log = Vec::new();
        for (index, stage) in chain.stages.iter().enumerate().skip(first) {
            let target = call.deployment.signed.target(&stage.function)?;
            let Some(function) = self.monitor.function(&target) else {
                if index == first {
                    return Err(Refusal::NoFunction);
                }
                return Ok(Verdict { log, ..self.hand_over(&key, index, &values) });
            };
            self.note_origin(&function)?;
            let mut stepped = self.run_stage(&function, (chain, stage), &values, call)?;
            stepped.log_after(log);
            let verdict = Verdict::new(stepped.result, stepped.log);
            if verdict.status != Status::Succeeded {
                return Ok(blame(stage, verdict).unwrap_or(Verdict::aborted(Abort::Memory)));
            }
            if index + 1 == chain.stages.len() {
                return Ok(verdict);
            }
            let (encoding, bytes) = (verdict.encoding, verdict.output.into());
            values.insert(index + 1, Value { encoding, bytes, objects: stepped.objects });
            values.retain(|&number, _| chain.needs(number, index + 1));
            log = verdict.log;
        }
        Err(Refusal::Progress)
    }

    fn run_stage(
        &mut self,
        function: &Arc<Function>,
        (chain, stage): (&Chain, &Stage),
        values: &Values,
        call: &Call,
    ) -> Result<Stepped, Refusal> {
        let named = stage
            .inputs
            .iter()
            .map(|&number| Some((chain.value_name(number.into()), values.get(&number.into())?)));
        let named: Vec<_> = named.collect::<Option<_>>().ok_or(Refusal::Progress)?;
        let (kind, heading) = match named[..] {
            [(_, value)] if value.objects.is_empty() => (step_kind(value.encoding)?, String::new()),
            _ => (StepKind::ChainCall, heading(&named)),
        };
        let bytes = named.iter().map(|(_, value)| &*value.bytes);
        let input: Vec<_> = [heading.as_bytes()].into_iter().chain(bytes).collect();
        if input.iter().map(|part| part.len()).sum::<usize>() > MAX_DATA_SIZE {
            return Ok(Stepped::ended(Abort::Inputs));
        }
        let objects: Vec<_> = named.iter().flat_map(|(_, it)| &it.objects).cloned().collect();
        let target = call.deployment.signed.target(&stage.function)?;
        let task = Task { input: &input, objects: &objects, ..self.task(call, &target, kind) };
        Ok(self.call_and_recycle(function, &task))
    }

    fn hand_over(&mut self, key: &ProgressKey, next: usize, values: &Values) -> Verdict {
        let carried = values.iter().map(|(&number, value)| Carried {
            number,
            payload: Payload { encoding: value.encoding, bytes: &value.bytes },
            objects: value.objects.iter().map(|object| object.bytes()).collect(),
        });
        let (status, encoding) = (Status::HandedOver, Encoding::Progress);
        match key.seal(&Progress { next, values: carried.collect() }, &mut self.machine) {
            Ok(output) => Verdict { status, encoding, output, log: Vec::new() },
            Err(TrustError::TooLarge(..)) => Verdict::aborted(Abort::Crossing),
            Err(_) => Verdict::aborted(Abort::Memory),
        }
    }
}

fn resume(Progress { next, values: carried }: Progress) -> Result<(usize, Values), OutOfMemory> {
    let mut values = Values::new();
    for Carried { number, payload: Payload { encoding, bytes }, objects } in carried {
        let objects = objects.into_iter().map(|bytes| Object::copy_of(bytes).map(Arc::new));
        let objects = objects.collect::<Result<_, _>>()?;
        values.insert(number, Value { encoding, bytes: bytes.into(), objects });
    }
    Ok((next, values))
}

/// The first line of a [`StepKind::ChainCall`]'s input.
fn heading(values: &[(&str, &Value)]) -> String {
    let describe = |(name, Value { encoding, bytes, objects }): &(&str, &Value)| {
        let lens: Vec<_> = objects.iter().map(|object| object.bytes().len()).collect();
        format!("[\"{name}\",{},{},{lens:?}]", *encoding == Encoding::Raw, bytes.len())
    };
    format!("[{}]\n", values.iter().map(describe).collect::<Vec<_>>().join(","))
}

/// Starts the message of a stage that did not succeed with its name.
fn blame(stage: &Stage, verdict: Verdict) -> Result<Verdict, OutOfMemory> {
    let name = format!("in stage {}: ", stage.name);
    let output = memory::concat(&[name.as_bytes(), &verdict.output], MAX_DATA_SIZE)?;
    Ok(Verdict { output, ..verdict })
}
