//! `hushfire serve`: the untrusted node service.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, thread};

use clap::{Args, value_parser};
use hushfire_client::VmOptions;
use hushfire_node::{Node, Settings, Sharing};
use hushfire_protocol::layout::MAX_WORKERS;
use signal_hook::consts::SIGTERM;

use crate::failure::Failure;
use crate::fleet::FleetArgs;
use crate::signals::stop_flag;
use crate::{event, terminal, trust};

const SIGNAL_DELAY: Duration = Duration::from_millis(100);

/// Run a node: keep a jailed microVM for each provider, and relay sealed calls to it
#[derive(Args)]
pub struct Serve {
    /// Where to keep deployments, images, stored files and the token
    #[arg(long, value_name = "DIRECTORY")]
    state: PathBuf,
    /// Where to listen
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:4151")]
    listen: SocketAddr,
    /// Simulate SEV-SNP, which protects nothing
    #[arg(long)]
    simulate: bool,
    /// Each VM's memory. Only what is touched is used
    #[arg(long, value_name = "MIB", default_value_t = 4096)]
    #[arg(value_parser = value_parser!(u32).range(32..=131_072))]
    memory: u32,
    /// How many of a provider's calls run at once [default: one for each CPU, up to 32]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u8).range(1..=MAX_WORKERS as i64))]
    vcpus: Option<u8>,
    /// How many more may wait, before the answer is 429
    #[arg(long, value_name = "COUNT", default_value_t = 256)]
    queue: usize,
    /// End a session that has been idle for this long
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = event::timeout)]
    session_idle: Duration,
    /// Take back the free memory of a VM that has had no request for this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = event::timeout)]
    reclaim_idle: Duration,
    /// The most that each provider's functions may store, and that uploads may
    #[arg(long, value_name = "MIB", default_value_t = 10_240)]
    store_quota: u32,
    /// Let functions connect to loopback, private and link-local addresses that deployments list
    #[arg(long)]
    allow_private_networks: bool,
    /// Put all providers whose deployments allow it in one VM, as tenants
    #[arg(long)]
    share: bool,
    /// Each tenant's quota, which is set aside from --memory
    #[arg(long, value_name = "MIB", default_value_t = 256, requires = "share")]
    #[arg(value_parser = value_parser!(u32).range(1..=131_072))]
    tenant_memory: u32,
    /// The cgroup in which each tenant gets its own. With cgroup v1, repeat it for each hierarchy
    #[arg(long, value_name = "DIRECTORY", requires = "share")]
    tenant_cgroup: Vec<PathBuf>,
    /// The first of the 65,536 users and groups that jailed VMs run as
    #[arg(long, value_name = "UID", default_value_t = 1_900_000_000)]
    #[arg(value_parser = value_parser!(u32).range(1..=2_000_000_000))]
    first_uid: u32,
    /// Run the VMs as this user and outside jails, which needs no root
    #[arg(long, conflicts_with = "first_uid")]
    no_jail: bool,
    /// After SIGTERM, how long calls under way and busy sessions have to finish
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = event::timeout)]
    drain: Duration,
    /// Also be an OpenWhisk action runtime, with /init and /run
    #[arg(long)]
    openwhisk: bool,
    #[command(flatten)]
    fleet: FleetArgs,
}

impl Serve {
    pub fn execute(self) -> Result<(), Failure> {
        self.check_host()?;
        trust::use_builtin_resolvers();
        // Each connection has a thread, and each of glibc's arenas would keep its largest message.
        // SAFETY: The call takes only numbers, and no other thread has been started.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
        let cpus = thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        let sharing = Sharing { memory_mib: self.tenant_memory, cgroups: self.tenant_cgroup };
        let settings = Settings {
            state: self.state.clone(),
            firecracker: VmOptions::firecracker_beside_us()?,
            first_uid: (!self.no_jail).then_some(self.first_uid),
            simulate: self.simulate,
            memory_mib: self.memory,
            vcpu_count: self.vcpus.unwrap_or(cpus as u8),
            queue: self.queue,
            session_idle: self.session_idle,
            reclaim_idle: self.reclaim_idle,
            store_quota: u64::from(self.store_quota) << 20,
            private_networks: self.allow_private_networks,
            sharing: self.share.then_some(sharing),
            openwhisk: self.openwhisk,
            log: |event| terminal::note(event),
        };
        let must_stop = stop_flag(&[SIGTERM])?;
        let node = Node::start(settings, self.fleet.sources()?).map_err(Failure::usage)?;
        hushfire_node::serve(node.clone(), self.listen).map_err(Failure::usage)?;
        if self.simulate {
            terminal::note("SEV-SNP is simulated: this node can read all that it is sent");
        }
        let (address, token) = (self.listen, self.state.join("token"));
        terminal::note(format_args!("listening on http://{address}; the token is in {token:?}"));
        while !must_stop.load(Relaxed) {
            thread::sleep(SIGNAL_DELAY);
        }
        node.drain(self.drain);
        Ok(())
    }

    fn check_host(&self) -> Result<(), Failure> {
        let why = if let Err(why) = hushfire_host::kvm() {
            &format!("cannot use /dev/kvm: {why}")
        } else if !self.simulate && !hushfire_host::has_snp() {
            "this host has no SEV-SNP. To try it without protection, add --simulate"
        } else if !self.no_jail && fs::metadata("/proc/self").is_ok_and(|it| it.uid() != 0) {
            "jails need root. To do without them, add --no-jail"
        } else if self.share && self.tenant_memory >= self.memory {
            "--tenant-memory has to be less than --memory, which all tenants share"
        } else if self.listen.port() == 0 {
            "clients have to know the port, so it cannot be 0"
        } else {
            return Ok(());
        };
        Err(Failure::usage(why))
    }
}
