//! 64 providers that each make a call at the same moment: as tenants, and in one VM each.

use std::collections::BTreeMap;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use hushfire_client::{Caller, Root, Transport, Verifier};

use super::{MEMORY_MIB, QUOTA_MIB, boot, vcpu_count};
use crate::report::{Row, Unit};
use crate::sample::Summary;
use crate::workload::{FUNCTION, Workload, timed_call};

const PROVIDERS: usize = 64;
const ROUNDS: usize = 5;
const OWN_VM_MIB: u32 = 256;
const PEER: &str = "one VM each";

#[derive(Default)]
struct Samples {
    first: Vec<Duration>,
    second: Vec<Duration>,
    bytes: Vec<usize>,
}

pub fn crowd() -> Result<Vec<Row>> {
    let (workload, [mut ours, mut peer]) =
        (Workload::prepare()?, [(); 2].map(|()| Samples::default()));
    let all = (0..PROVIDERS).map(|_| workload.for_tenant()).collect::<Result<Vec<_>>>()?;
    let alone = (0..PROVIDERS).map(|_| Workload::prepare()).collect::<Result<Vec<_>>>()?;
    for _ in 0..ROUNDS {
        let (vmm, _directory) = boot()?;
        vmm.connect()?.load_zygote(workload.zygote_path())?;
        ours.take(&all, |workload| {
            let (deployment, mut api) = (workload.provider.deployment(), vmm.connect()?);
            api.attach(&hex::encode(deployment.policy().provider_key), QUOTA_MIB)?;
            let verifier = Verifier {
                memory_mib: MEMORY_MIB,
                vcpu_count: vcpu_count(),
                root: Root::Simulator,
            };
            let monitor = verifier.attest(&api.evidence()?, deployment)?;
            api.load_zygote(workload.zygote_path())?;
            workload.provider.deploy(&mut api, &monitor)?;
            Ok((vmm.child.id(), api, Caller::new(deployment.clone(), monitor)))
        })?;
        drop(vmm);
        peer.take(&alone, |it| it.deploy(OWN_VM_MIB).map(|(vm, caller)| (vm.pid(), vm, caller)))?;
    }
    let row = |case: &str, unit, [ours, peer]: [Summary; 2]| Row {
        case: Some(case.into()),
        unit,
        ours,
        peer: Some(peer),
        peer_name: PEER,
    };
    let most = |bytes: Vec<usize>| Summary::exactly(bytes.into_iter().max().unwrap_or(0));
    Ok(vec![
        row("first call", Unit::SimulatedMilliseconds, [ours.first, peer.first].map(Summary::of)),
        row(
            "second call",
            Unit::SimulatedMilliseconds,
            [ours.second, peer.second].map(Summary::of),
        ),
        row("memory", Unit::Bytes, [ours.bytes, peer.bytes].map(most)),
    ])
}

impl Samples {
    /// `start` gives a provider its VMM's process, its way there and its caller.
    fn take<T: Transport>(
        &mut self,
        all: &[Workload],
        start: impl Fn(&Workload) -> Result<(u32, T, Caller)> + Sync,
    ) -> Result<()> {
        let (barrier, since) = (Barrier::new(all.len()), Instant::now());
        let call = |(_, api, caller): &mut (u32, T, Caller)| {
            timed_call(|input| Ok(caller.call(api, FUNCTION, input)?)).map(|_| Instant::now())
        };
        // One that fails still has to meet the others at each barrier.
        let provide = |workload| -> Result<_> {
            let first = start(workload).and_then(|mut it| Ok((call(&mut it)?, it)));
            let ready = Instant::now();
            barrier.wait();
            let second = first.and_then(|(first, mut it)| Ok((first, call(&mut it)?, it)));
            barrier.wait();
            let bytes = second.as_ref().ok().map(|(_, _, (pid, ..))| proportional_size(*pid));
            barrier.wait();
            let (first, second, (pid, ..)) = second?;
            Ok((first, ready, second, (pid, bytes.context("it has a VMM")??)))
        };
        let done = thread::scope(|scope| {
            let threads: Vec<_> = all.iter().map(|it| scope.spawn(|| provide(it))).collect();
            threads
                .into_iter()
                .map(|it| it.join().expect("none panics"))
                .collect::<Result<Vec<_>>>()
        })?;
        let all_ready = done.iter().map(|it| it.1).max().context("there are providers")?;
        self.first.extend(done.iter().map(|it| it.0 - since));
        self.second.extend(done.iter().map(|it| it.2 - all_ready));
        let vmms: BTreeMap<_, _> = done.iter().map(|it| it.3).collect();
        self.bytes.push(vmms.values().sum());
        Ok(())
    }
}

/// The bytes of a process that are in memory, with those that it shares divided among the sharers.
fn proportional_size(pid: u32) -> Result<usize> {
    let sizes = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let value = sizes.lines().find_map(|line| line.strip_prefix("Pss:")?.strip_suffix("kB"));
    Ok(value.context("the VMM has no size")?.trim().parse::<usize>()? << 10)
}
