//! `hushfire key`: a provider's lasting secret.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use hushfire_client::{ProviderKey, Realm, rng};
use hushfire_host::durable;
use hushfire_vmm::input::Input;

use crate::failure::Failure;
use crate::terminal;

/// Manage the key that a provider deploys with, or an operator's. Each command prints its public half
#[derive(Subcommand)]
pub enum Key {
    /// Make a key. An existing file is never replaced
    New {
        file: PathBuf,
        /// Make it for simulated monitors, which protect nothing
        #[arg(long)]
        simulate: bool,
    },
    /// Erase the root of all function keys and make another. The next deploy takes it up
    Rotate { file: PathBuf },
    /// Only print it
    Show { file: PathBuf },
    /// Write the secret that lets others open a tunnel to one service
    Pass {
        file: PathBuf,
        /// The deployment's name
        deployment: String,
        /// The service's name [default: the deployment's]
        service: Option<String>,
        /// The new file to write it to
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
    },
}

impl Key {
    pub fn execute(self) -> Result<(), Failure> {
        let key = match self {
            Self::New { file, simulate } => {
                let realm = if simulate { Realm::Simulated } else { Realm::Real };
                let key = ProviderKey::generate(realm, &mut rng());
                durable::create(&file, &key.to_bytes()).map_err(Failure::writing(&file))?;
                key
            }
            Self::Rotate { file } => {
                let mut key = read(&file)?;
                key.rotate(&mut rng());
                // Through any link, or the old root would stay behind it.
                let written =
                    file.canonicalize().and_then(|it| durable::replace(&it, &key.to_bytes()));
                written.map_err(Failure::writing(&file))?;
                key
            }
            Self::Show { file } => read(&file)?,
            Self::Pass { file, deployment, service, output } => {
                let key = read(&file)?;
                let pass = key.pass(&deployment, service.as_ref().unwrap_or(&deployment));
                let line = hex::encode(*pass) + "\n";
                durable::create(&output, line.as_bytes()).map_err(Failure::writing(&output))?;
                key
            }
        };
        terminal::result(hex::encode(key.public()).as_bytes())
    }
}

pub fn read(path: &Path) -> Result<ProviderKey, Failure> {
    let file = Input::new("key", path);
    Ok(ProviderKey::parse(&file.read_small()?).map_err(|error| file.invalid(error))?)
}
