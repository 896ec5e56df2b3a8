//! What a provider writes to describe a deployment.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use hushfire_protocol::trust::{Chain, Limits, Reach, Realm, Stage, StoreAccess};
use serde::Deserialize;

use super::MaintenanceSpec;
use crate::Error;
use crate::zygote::Choice;

/// A deployment's functions and chains. Its paths are relative to one directory.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// A new deployment takes the place of the provider's others with this name.
    pub name: String,
    /// The functions, by the names that callers use.
    pub functions: BTreeMap<String, FunctionSpec>,
    /// The image of each function that names none, as far as it is for that function's language.
    #[serde(default)]
    pub zygote: Choice,
    #[serde(default)]
    chains: BTreeMap<String, Vec<StageSpec>>,
    /// The memory that a call may take, in MiB.
    #[serde(default = "Manifest::default_memory")]
    pub memory_mib: u32,
    /// The time that a call may take, in milliseconds.
    #[serde(default = "Manifest::default_timeout")]
    pub timeout_ms: u32,
    /// Whether nodes may keep it across the restart of a VM.
    pub persistent: Option<bool>,
    /// Whether it may be in one VM with other providers' deployments.
    #[serde(default)]
    pub shared: bool,
    /// What the host's maintenance may do to it.
    #[serde(default)]
    pub maintenance: MaintenanceSpec,
}

/// One function.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct FunctionSpec {
    /// Its file, folder or zip.
    pub path: PathBuf,
    /// Its own image.
    pub zygote: Option<Choice>,
    /// Whether it runs only as a stage of a chain.
    pub stage_only: bool,
    /// What it may do with stored files.
    pub store: StoreAccess,
    /// The `host:port`s that it may connect to.
    pub endpoints: Vec<String>,
    /// The URLs of the only nodes to send it to.
    pub nodes: Option<Vec<String>>,
    /// What makes it a service.
    pub service: Option<ServiceSpec>,
}

/// How a service starts, and where it listens.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServiceSpec {
    /// Its TCP port.
    pub port: NonZeroU16,
    /// They are sealed with it.
    #[serde(default)]
    pub arguments: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StageSpec {
    function: String,
    /// The function's, by default.
    name: Option<String>,
    /// The stage before it, by default.
    inputs: Option<Vec<String>>,
}

impl Manifest {
    const fn default_memory() -> u32 {
        1024
    }

    const fn default_timeout() -> u32 {
        60_000
    }

    /// A deployment of one function, which are both named after its file.
    pub fn of_function(function: FunctionSpec) -> Self {
        let path = function.path.canonicalize().unwrap_or_else(|_| function.path.clone());
        // A server is often a link to a program of another name.
        let as_given = function.path.file_stem().filter(|_| function.service.is_some());
        let name =
            as_given.or(Path::file_stem(&path)).unwrap_or_default().to_string_lossy().into_owned();
        Self {
            functions: [(name.clone(), function)].into(),
            name,
            zygote: Choice::default(),
            chains: BTreeMap::new(),
            memory_mib: Self::default_memory(),
            timeout_ms: Self::default_timeout(),
            persistent: None,
            shared: false,
            maintenance: MaintenanceSpec::default(),
        }
    }

    /// With whichever of these are given in place of its own.
    pub fn amended(self, name: Option<String>, persistent: Option<bool>) -> Self {
        Self { name: name.unwrap_or(self.name), persistent: persistent.or(self.persistent), ..self }
    }

    /// On hardware it weakens the TCB floor, so there it has no default.
    pub(super) fn is_persistent(&self, realm: Realm) -> Result<bool, Error> {
        let why = "say whether the deployment is `persistent`. If it is, it outlasts its VM, but a \
                   host that can still boot exploitable firmware could get at its key";
        self.persistent.or((realm == Realm::Simulated).then_some(true)).ok_or(Error::input(why))
    }

    pub(super) fn limits(&self) -> Result<Limits, Error> {
        if self.functions.is_empty() || self.memory_mib == 0 || self.timeout_ms == 0 {
            return Err(Error::input("a deployment needs a function, some memory and some time"));
        }
        Ok(Limits { memory_mib: Some(self.memory_mib), timeout_ms: Some(self.timeout_ms) })
    }

    pub(super) fn chains(&self) -> Result<Vec<Chain>, Error> {
        self.chains.iter().map(|(name, stages)| chain(name, stages)).collect()
    }
}

impl FunctionSpec {
    /// What it may reach, if it is no service.
    pub fn reach(&self) -> Reach {
        let endpoints = self.endpoints.iter().map(|it| it.to_ascii_lowercase()).collect();
        Reach { store: self.store, endpoints, service: None }
    }
}

fn chain(name: &str, specs: &[StageSpec]) -> Result<Chain, Error> {
    let (mut values, mut stages) = (vec![Chain::INPUT], Vec::new());
    for StageSpec { function, name: stage, inputs } in specs {
        let stage = stage.as_ref().unwrap_or(function);
        let number = |input: &String| {
            let why =
                || format!("in chain {name}, {stage} takes {input}, which is no earlier stage");
            values.iter().position(|it| it == input).ok_or_else(|| Error::input(why()))
        };
        let inputs = match inputs {
            Some(inputs) => inputs.iter().map(number).collect::<Result<_, _>>()?,
            None => vec![values.len() - 1],
        };
        // A chain with more values than a byte can number is refused for its length.
        let inputs = inputs.into_iter().map(|number| number as u8).collect();
        stages.push(Stage { name: stage.clone(), function: function.clone(), inputs });
        values.push(stage);
    }
    Ok(Chain { name: name.into(), stages })
}
