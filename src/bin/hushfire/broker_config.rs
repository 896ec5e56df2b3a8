//! The broker's configuration file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hushfire_broker::{Deployments, Secret, Settings};
use hushfire_client::remote::Trust;
use hushfire_protocol::trust::broker::{BrokerKey, MAX_NAME_SIZE, MAX_SECRET_SIZE};
use hushfire_vmm::input::{self, Input};
use serde::Deserialize;

use crate::failure::Failure;
use crate::trust::hex_bytes;

const VERSION: u32 = 1;
const DEFAULT_CHALLENGE_SECONDS: u64 = 60;
const MAX_CHALLENGE_SECONDS: u64 = 3600;

/// Read first, so that a later format is named as that, and not by a field that it has added.
#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Versioned {
    version: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    #[serde(rename = "version")]
    _version: u32,
    key_path: PathBuf,
    challenge_seconds: Option<u64>,
    #[serde(default)]
    secrets: Vec<Entry>,
    #[serde(default)]
    providers: Vec<String>,
    #[serde(default)]
    operators: Vec<String>,
    deployments_path: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Entry {
    name: String,
    path: PathBuf,
    measurements: Vec<String>,
    host_data: Option<String>,
}

/// Reads the file at `path`, and those that it names.
pub fn read(path: &Path, trust: Trust) -> Result<Settings, Failure> {
    let file = Input::new("broker's configuration", path);
    let bytes = file.read_small()?;
    let Versioned { version } = input::json(&bytes).map_err(|error| file.invalid(error))?;
    if version != VERSION {
        let why = format!("it has version {version}, and this release reads version {VERSION}");
        return Err(file.invalid(why).into());
    }
    let config: Config = input::json(&bytes).map_err(|error| file.invalid(error))?;
    let seconds = config.challenge_seconds.unwrap_or(DEFAULT_CHALLENGE_SECONDS);
    if !(1..=MAX_CHALLENGE_SECONDS).contains(&seconds) {
        let why = format!("`challenge_seconds` must be from 1 to {MAX_CHALLENGE_SECONDS}");
        return Err(file.invalid(why).into());
    }

    let directory = path.parent().unwrap_or(path);
    let mut secrets = BTreeMap::new();
    for entry in config.secrets {
        let invalid = |why| file.invalid(format_args!("the secret {:?}: {why}", entry.name));
        let secret = entry.read(directory).map_err(invalid)?;
        if secrets.insert(entry.name.clone(), secret).is_some() {
            return Err(invalid("it is listed twice".into()).into());
        }
    }
    let keys = |whose: &str, keys: &[String]| {
        let keys: Result<BTreeSet<_>, _> = keys.iter().map(|it| hex_bytes(it)).collect();
        keys.map_err(|why| file.invalid(format_args!("{whose} key is wrong: {why}")))
    };
    let providers = keys("a provider's", &config.providers)?;
    let operators = keys("an operator's", &config.operators)?;
    let kept = directory.join(config.deployments_path.unwrap_or_else(|| "deployments".into()));
    if !providers.is_empty() {
        fs::create_dir_all(&kept).map_err(Failure::writing(&kept))?;
    }
    Ok(Settings {
        key: read_key(&directory.join(config.key_path))?,
        trust,
        deployments: Deployments::new(kept, providers),
        operators,
        challenge_lifetime: Duration::from_secs(seconds),
        secrets,
    })
}

pub fn read_key(path: &Path) -> Result<BrokerKey, Failure> {
    let file = Input::new("broker's key", path);
    Ok(BrokerKey::parse(&file.read_small()?).map_err(|error| file.invalid(error))?)
}

impl Entry {
    fn read(&self, directory: &Path) -> Result<Secret, String> {
        if !(1..=MAX_NAME_SIZE).contains(&self.name.len()) {
            return Err(format!("a name has 1 to {MAX_NAME_SIZE} bytes"));
        }
        let path = directory.join(&self.path);
        let bytes = Input::new("file", &path).read_stream(MAX_SECRET_SIZE as u64);
        let bytes = bytes.map_err(|error| error.to_string())?;
        if bytes.is_empty() {
            return Err(format!("{path:?} is empty"));
        }
        let measurements: Result<_, _> = self.measurements.iter().map(|it| hex_bytes(it)).collect();
        let host_data = self.host_data.as_deref().map(hex_bytes).transpose();
        Ok(Secret {
            bytes: bytes.into(),
            measurements: measurements.map_err(|why| format!("a measurement is wrong: {why}"))?,
            host_data: host_data.map_err(|why| format!("`host_data` is wrong: {why}"))?,
        })
    }
}
