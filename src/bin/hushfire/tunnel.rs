//! `hushfire tunnel`: a local port that leads to a deployed service.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{panic, thread};

use clap::Args;
use hushfire_client::Error;
use hushfire_client::remote::Remote;
use hushfire_client::remote::tunnel::{self, State};
use hushfire_protocol::Digest;
use hushfire_vmm::input::{self, Input};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::failure::Failure;
use crate::maintenance::ReleaseArgs;
use crate::nodes::NodeArgs;
use crate::signals::stop_flag;
use crate::trust::{TrustArgs, hex_bytes};
use crate::{key, terminal};

/// How soon a tunnel with no client notices a signal.
const SIGNAL_DELAY: Duration = Duration::from_secs(1);
const SLOW_START: Duration = Duration::from_secs(5);

/// Attest a node, and carry the connections to a local port to a service there, sealed
#[derive(Args)]
pub struct Tunnel {
    /// The deployment's hash
    #[arg(value_parser = hex_bytes::<32>)]
    deployment: Digest,
    /// The service, unless the deployment offers nothing else
    name: Option<String>,
    /// Where clients connect. Whoever can has the use of the service [default: its port on 127.0.0.1]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// The provider's key
    #[arg(long, value_name = "FILE", env = "HUSHFIRE_KEY", required_unless_present = "pass_file")]
    key: Option<PathBuf>,
    /// The service's pass, from `hushfire key pass`, in place of that key
    #[arg(long, value_name = "FILE")]
    pass_file: Option<PathBuf>,
    #[command(flatten)]
    nodes: NodeArgs,
    #[command(flatten)]
    trust: TrustArgs,
    #[command(flatten)]
    releases: ReleaseArgs,
}

impl Tunnel {
    pub fn execute(self) -> Result<(), Failure> {
        let (nodes, trust) = (self.nodes.nodes()?, self.releases.trust(&self.trust)?);
        if nodes.len() > 1 {
            return Err(Failure::usage(
                "name one node: each has its own service, with its own data",
            ));
        }
        let remote = Remote::find(&self.deployment, nodes, trust.into())?;
        let (policy, name) =
            (remote.deployment().policy(), remote.entry(self.name.as_deref())?.to_owned());
        let service = policy.function(&name).ok().and_then(|it| it.reach.service);
        let service =
            service.ok_or_else(|| Failure::Usage(format!("{name:?} is not a service")))?;
        let pass = self.pass(&policy.name, &name)?;
        service.admit(&pass).ok_or(Failure::usage("that key or pass is not this service's"))?;

        let address = self.listen.unwrap_or((Ipv4Addr::LOCALHOST, service.port).into());
        let unusable = |error| Failure::Usage(format!("cannot listen on {address}: {error}"));
        let listener = TcpListener::bind(address).map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        if self.trust.simulate {
            terminal::warn_of_simulation();
        }
        let mut tunnel = tunnel::Tunnel::new(remote, &name, pass, listener).map_err(unusable)?;
        // The main thread takes the signals, so that none interrupts a call.
        let served =
            thread::scope(|scope| scope.spawn(|| serve(&mut tunnel, address, service.port)).join());
        tunnel.close();
        served.unwrap_or_else(|cause| panic::resume_unwind(cause))
    }

    fn pass(&self, deployment: &str, function: &str) -> Result<[u8; 32], Failure> {
        let Some(path) = &self.pass_file else {
            let path = self.key.as_deref().ok_or(Failure::usage("give --key or --pass-file"))?;
            return Ok(*key::read(path)?.pass(deployment, function));
        };
        let file = Input::new("pass", path);
        let bytes = file.read_small()?;
        let text = input::text(&bytes).ok_or_else(|| file.invalid("it is not text"))?;
        Ok(hex_bytes(text.trim()).map_err(|why| file.invalid(why))?)
    }
}

/// Until a signal comes, or trust is lost. Prints `address` once the service listens.
fn serve(tunnel: &mut tunnel::Tunnel, address: SocketAddr, port: u16) -> Result<(), Failure> {
    let mut hint_time = Some(Instant::now() + SLOW_START);
    let (must_stop, mut has_listened) = (stop_flag(&[SIGINT, SIGTERM])?, false);
    loop {
        let state = match tunnel.turn(SIGNAL_DELAY) {
            Ok(turn) => turn.map(|(state, log)| (terminal::log(&log), state).1),
            Err(Error::Transport(error)) if has_listened => {
                terminal::note(format_args!("lost the service, and cut off its clients: {error}"));
                None
            }
            Err(error) => return Err(error.into()),
        };
        match &state {
            Some(State::Ended(why)) => {
                let why =
                    format!("the service has ended: {}", why.as_deref().unwrap_or("it exited"));
                if !has_listened {
                    return Err(Failure::Function(why));
                }
                terminal::note(why);
            }
            Some(State::Listening) if !has_listened => {
                (has_listened, hint_time) = (true, None);
                terminal::result(address.to_string().as_bytes())?;
            }
            Some(State::Starting) if hint_time.take_if(|it| *it < Instant::now()).is_some() => {
                terminal::note(format_args!("the service does not listen on its port {port} yet"));
            }
            _ => {}
        }
        // A service runs only in calls, so a save that is under way needs them.
        if must_stop.load(Relaxed) && state != Some(State::Saving) {
            return Ok(());
        }
    }
}
