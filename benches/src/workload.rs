//! What both sides run: one function, on one CPython, with an input that is new in each call.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hushfire_client::zygote::{self, DEFAULT_PYTHON, Zygote};
use hushfire_client::{
    Caller, Chain, Function, Provider, Realm, Reply, Root, Status, Transport, Verifier, Vm,
    VmOptions, read_function, rng,
};
use serde_json::{Value, json};

use crate::sample::timed;

pub const FUNCTION_FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/function.py");
pub const FUNCTION: &str = "function";

/// An input that no call has had before.
pub struct Event {
    number: u64,
    pub json: String,
}

impl Event {
    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        Self { number, json: json!({ "number": number }).to_string() }
    }

    /// A sample counts only if its call gave the right result.
    pub fn check(&self, result: &[u8]) -> Result<()> {
        let expected = json!({ "next": self.number + 1 });
        let right = serde_json::from_slice::<Value>(result).is_ok_and(|it| it == expected);
        ensure!(right, "expected {expected}, but got `{}`", String::from_utf8_lossy(result));
        Ok(())
    }
}

/// Times one of our calls, from before it is sealed until its receipt has been checked.
pub fn timed_call(call: impl FnOnce(&[u8]) -> Result<Reply>) -> Result<Duration> {
    let event = Event::fresh();
    let (reply, time) = timed(|| call(event.json.as_bytes()))?;
    event.check(reply.output())?;
    ensure!(reply.status() == Status::Succeeded, "the call did not succeed");
    Ok(time)
}

/// The interpreter itself: the command on `PATH` may be a slow script that chooses one.
pub fn python() -> Result<PathBuf> {
    Ok(zygote::find_python(Path::new(DEFAULT_PYTHON))?)
}

/// The function, its zygote image and its signed deployment, all made before any clock starts.
pub struct Workload {
    zygote: Zygote,
    pub provider: Provider,
}

impl Workload {
    pub fn prepare() -> Result<Self> {
        Self::of_file(FUNCTION_FILE, zygote::for_python(Path::new(DEFAULT_PYTHON), |_| {})?)
    }

    pub fn of_file(path: &str, zygote: Zygote) -> Result<Self> {
        Self::of(vec![read_function(FUNCTION, Path::new(path))?], Vec::new(), zygote)
    }

    /// With other functions, each a name and its source.
    pub fn of_sources(sources: &[(&str, &str)], chains: Vec<Chain>) -> Result<Self> {
        let zygote = zygote::for_python(Path::new(DEFAULT_PYTHON), |_| {})?;
        let functions = sources.iter().map(|(name, source)| {
            Function::new(name, "function.py", source.as_bytes(), &mut rng())
        });
        Self::of(functions.collect::<Result<_, _>>()?, chains, zygote)
    }

    /// The same function, from a new provider that would share a VM.
    pub fn for_tenant(&self) -> Result<Self> {
        let functions =
            vec![(read_function(FUNCTION, Path::new(FUNCTION_FILE))?, self.zygote.digest)];
        let provider =
            Provider::with_policy("bench", Realm::Simulated, functions, |it| it.shared = true)?;
        Ok(Self { zygote: self.zygote.clone(), provider })
    }

    fn of(functions: Vec<Function>, chains: Vec<Chain>, zygote: Zygote) -> Result<Self> {
        hushfire_host::kvm().context("timings need /dev/kvm")?;
        let functions = functions.into_iter().map(|it| (it, zygote.digest)).collect();
        let provider =
            Provider::with_policy("bench", Realm::Simulated, functions, |it| it.chains = chains)?;
        Ok(Self { zygote, provider })
    }

    /// Starts `firecracker`, boots the monitor and checks its report.
    pub fn boot(&self, memory_mib: u32) -> Result<(Vm, Caller)> {
        let firecracker = VmOptions::firecracker_beside_us()?;
        let mut vm = Vm::start(&VmOptions { firecracker, memory_mib, simulate: true })?;
        let caller = self.attest(&mut vm, memory_mib)?;
        Ok((vm, caller))
    }

    pub fn attest(&self, vm: &mut impl Transport, memory_mib: u32) -> Result<Caller> {
        let verifier = Verifier { memory_mib, vcpu_count: Vm::VCPU_COUNT, root: Root::Simulator };
        let deployment = self.provider.deployment();
        Ok(Caller::new(deployment.clone(), verifier.attest(&vm.evidence()?, deployment)?))
    }

    pub fn zygote_path(&self) -> &Path {
        &self.zygote.path
    }

    /// Boots, and loads the zygote and the function.
    pub fn deploy(&self, memory_mib: u32) -> Result<(Vm, Caller)> {
        let (mut vm, caller) = self.boot(memory_mib)?;
        vm.load_zygote(&self.zygote.path)?;
        self.provider.deploy(&mut vm, caller.monitor())?;
        Ok((vm, caller))
    }
}
