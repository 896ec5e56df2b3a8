//! `hushfire broker`: a key server for attested guests.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use hushfire_client::{Realm, rng};
use hushfire_host::durable;
use hushfire_protocol::trust::broker::BrokerKey;

use crate::broker_config::{self, read_key};
use crate::failure::Failure;
use crate::maintenance::ReleaseArgs;
use crate::terminal;
use crate::trust::TrustArgs;

/// Release secrets to attested guests, keys to fleets, and grants for snapshots and migrations
#[derive(Subcommand)]
pub enum Broker {
    Key(Key),
    Serve(Serve),
}

/// Print the public key that guests pin, after making the private key if its file does not exist
#[derive(Args)]
pub struct Key {
    /// The private key
    file: PathBuf,
    /// Make a key for simulated guests, whose secrets anyone can get
    #[arg(long)]
    simulate: bool,
}

/// Serve the secrets and the providers that a configuration lists
#[derive(Args)]
pub struct Serve {
    /// The configuration, in JSON
    config: PathBuf,
    /// Where to listen
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:4150")]
    listen: SocketAddr,
    #[command(flatten)]
    trust: TrustArgs,
    #[command(flatten)]
    releases: ReleaseArgs,
}

impl Broker {
    pub fn execute(self) -> Result<(), Failure> {
        match self {
            Self::Key(command) => command.execute(),
            Self::Serve(command) => command.execute(),
        }
    }
}

impl Key {
    fn execute(self) -> Result<(), Failure> {
        let realm = if self.simulate { Realm::Simulated } else { Realm::Real };
        if !self.file.exists() {
            durable::create(&self.file, &BrokerKey::generate(realm, &mut rng()).to_bytes())
                .map_err(Failure::writing(&self.file))?;
        }
        let id = read_key(&self.file)?.id();
        if id.realm != realm {
            let (file, found) = (&self.file, id.realm);
            return Err(Failure::Usage(format!("the key in {file:?} is {found}, not {realm}")));
        }
        terminal::result(id.to_string().as_bytes())
    }
}

impl Serve {
    fn execute(self) -> Result<(), Failure> {
        let Self { config, listen, trust, releases } = self;
        if !trust.simulate && !trust.has_certificates() {
            return Err(Failure::usage("no report could pass: give --cert or --fetch-cert"));
        }
        if listen.port() == 0 {
            return Err(Failure::usage("guests have to know the port, so it cannot be 0"));
        }
        trust.required_floor()?;
        let settings = broker_config::read(&config, releases.trust(&trust)?)?;
        let id = settings.key.id();
        let broker = hushfire_broker::Broker::new(settings).map_err(Failure::usage)?;
        let server = hushfire_broker::serve(broker, listen, |event| terminal::note(event))
            .map_err(|error| Failure::Usage(format!("cannot listen on {listen}: {error}")))?;
        if trust.simulate {
            terminal::note("SEV-SNP is simulated: whoever reaches this broker can get its secrets");
        }
        terminal::note(format_args!("the broker {id} listens on {listen}"));
        server.join().map_err(Failure::usage)
    }
}
