//! One function that allows all maintenance, its broker, and the VMMs that run it.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};
use hushfire_broker::{Broker, Deployments, Settings};
use hushfire_client::remote::{MaintenanceSpec, Trust};
use hushfire_client::zygote::{self, DEFAULT_PYTHON, Zygote};
use hushfire_client::{
    Caller, Demands, Function, Provider, ProviderKey, Realm, Reply, Root, Status, Transport,
    Verifier, VmOptions, rng,
};
use hushfire_protocol::maintenance::PROCEDURES;
use hushfire_protocol::trust::broker::BrokerKey;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::api_process::Process;
use crate::workload::FUNCTION;

pub struct Fleet {
    zygote: Zygote,
    provider: Provider,
    directory: TempDir,
}

impl Fleet {
    pub fn of_source(source: &str) -> Result<Self> {
        let function = Function::new(FUNCTION, "function.py", source.as_bytes(), &mut rng())?;
        Self::new(function, zygote::for_python(Path::new(DEFAULT_PYTHON), |_| {})?)
    }

    pub fn new(function: Function, zygote: Zygote) -> Result<Self> {
        hushfire_host::kvm().context("timings need /dev/kvm")?;
        let (directory, key) =
            (tempfile::tempdir()?, ProviderKey::generate(Realm::Simulated, &mut rng()));
        fs::write(directory.path().join("monitor"), hushfire_images::MONITOR)?;
        let (spec, demands) = (start_broker(directory.path(), &key)?, Demands::default());
        let functions = vec![(function, zygote.digest)];
        let provider = Provider::with_key(&key, "bench", functions, spec.amendment(&demands)?)?;
        spec.register(&provider)?;
        Ok(Self { zygote, provider, directory })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// A VMM that has not started.
    pub fn spawn(&self, name: &str) -> Result<Process> {
        let (program, place) = (VmOptions::firecracker_beside_us()?, (self.directory.path(), name));
        let mut vmm = Process::spawn(&program, place, Stdio::null())?;
        vmm.ask("PATCH", "/monitor/maintenance", &json!({"brokers": ["broker.sock"]}))?;
        Ok(vmm)
    }

    /// With this much memory in MiB, and this many workers.
    pub fn boot(&self, name: &str, size: (u32, u8)) -> Result<(Process, Caller)> {
        let mut vmm = self.spawn(name)?;
        vmm.api.boot_monitor("monitor".as_ref(), size, true)?;
        let caller = self.attest(&mut vmm, size)?;
        Ok((vmm, caller))
    }

    pub fn attest(&self, vmm: &mut Process, (memory_mib, vcpu_count): (u32, u8)) -> Result<Caller> {
        let verifier = Verifier { memory_mib, vcpu_count, root: Root::Simulator };
        let monitor = verifier.attest(&vmm.api.evidence()?, self.provider.deployment())?;
        Ok(Caller::new(self.provider.deployment().clone(), monitor))
    }

    /// Boots, and loads the zygote and the function.
    pub fn deploy(&self, name: &str, size: (u32, u8)) -> Result<(Process, Caller)> {
        let (mut vmm, caller) = self.boot(name, size)?;
        vmm.api.load_zygote(&self.zygote.path)?;
        self.provider.deploy(&mut vmm.api, caller.monitor())?;
        Ok((vmm, caller))
    }
}

/// The result of a call that has to have succeeded.
pub fn result(reply: &Reply) -> Result<Value> {
    ensure!(reply.status() == Status::Succeeded, "{}", String::from_utf8_lossy(reply.output()));
    Ok(serde_json::from_slice(reply.output())?)
}

/// It and its relay, at `broker.sock`, run until this process ends.
fn start_broker(directory: &Path, provider: &ProviderKey) -> Result<MaintenanceSpec> {
    let key = BrokerKey::generate(Realm::Simulated, &mut rng());
    let broker_key = Some(key.id().to_string());
    let broker = Broker::new(Settings {
        key,
        trust: Trust { root: Root::Simulator, demands: Demands::default() },
        challenge_lifetime: Duration::from_secs(60),
        secrets: [].into(),
        operators: [].into(),
        deployments: Deployments::new(directory.into(), [provider.public()].into()),
    });
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    hushfire_broker::serve(broker?, address, |_| {})?;
    let listener = UnixListener::bind(directory.join("broker.sock"))?;
    thread::spawn(move || listener.incoming().try_for_each(|vmm| relay(&vmm?, address)));
    let allow = Some(PROCEDURES.iter().map(ToString::to_string).collect());
    Ok(MaintenanceSpec { allow, broker: Some(format!("http://{address}")), broker_key })
}

fn relay(vmm: &UnixStream, broker: SocketAddr) -> io::Result<()> {
    let broker = TcpStream::connect(broker)?;
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &*vmm, &mut &broker));
        io::copy(&mut &broker, &mut &*vmm).and(vmm.shutdown(std::net::Shutdown::Both))
    })
}
