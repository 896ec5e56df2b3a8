//! `hushfire._native`: the Rust client, as the Python package calls it. `_native.pyi` describes it.
//!
//! Whatever hashes, encrypts or waits does so without the interpreter's lock.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hushfire_client::registry::Registry;
use hushfire_client::remote::{
    self, Broker, Destination, Expectation, FunctionSpec, Manifest, Node, Trust, stored,
};
use hushfire_client::{
    Amd, Demands, Encoding, Error, KeyService, Payload, Proof, ProviderKey, Realm, Release, Root,
    Salts, TransportError, rng,
};
use hushfire_host::sync::lock;
use hushfire_sev::RevocationList;
use pyo3::exceptions::PyValueError;
use pyo3::import_exception;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

import_exception!(hushfire.errors, Busy);
import_exception!(hushfire.errors, NodeError);
import_exception!(hushfire.errors, TrustError);

/// Status, output, whether that is raw, log, receipt and salts.
type Reply<'py> = (&'static str, Bound<'py, PyBytes>, bool, Vec<u8>, Vec<u8>, Vec<u8>);

#[pyclass(frozen)]
struct Client {
    nodes: Vec<Node>,
    trust: Arc<Trust>,
    has_floor: bool,
}

#[pyclass(frozen)]
struct Remote(remote::Remote);

#[pyclass(frozen)]
struct Session(Mutex<Option<remote::RemoteSession>>);

/// The fields of `hushfire.Trust`, with its files read.
#[derive(FromPyObject)]
struct TrustOptions(
    bool,
    Vec<Vec<u8>>,
    Vec<Vec<u8>>,
    bool,
    Option<String>,
    Vec<String>,
    Vec<(Vec<u8>, Option<Vec<u8>>)>,
);

/// The name and persistence that override a manifest's, whether to keep earlier deployments, and
/// for a fleet its registry, the JSON of its passwords, and the broker's URL and key.
#[derive(FromPyObject)]
struct DeployOptions(Option<String>, Option<bool>, bool, Option<(String, String, String, String)>);

/// The salts, then the input and the output, each with whether it is raw.
#[derive(FromPyObject)]
struct Shown(Option<PyBackedBytes>, (Option<PyBackedBytes>, bool), (Option<PyBackedBytes>, bool));

#[pymethods]
impl Client {
    #[new]
    fn new(
        urls: Vec<String>,
        token: Option<&str>,
        is_plain_allowed: bool,
        trust: TrustOptions,
    ) -> PyResult<Self> {
        let node = |url: &String| match token {
            Some(token) => Node::new(url)?.with_token(token, is_plain_allowed),
            None => Node::new(url),
        };
        let nodes = urls.iter().map(node).collect::<Result<_, _>>().map_err(raise)?;
        let has_floor = trust.0 || trust.4.is_some();
        Ok(Self { nodes, trust: trust.read()?.into(), has_floor })
    }

    fn deploy(
        &self,
        py: Python,
        json: &str,
        is_manifest: bool,
        base: PathBuf,
        key: &[u8],
        options: DeployOptions,
    ) -> PyResult<String> {
        if !self.has_floor {
            return Err(invalid("give min_tcb: AMD also certifies firmware with known flaws"));
        }
        let manifest = match is_manifest {
            true => serde_json::from_str(json),
            false => serde_json::from_str::<FunctionSpec>(json).map(Manifest::of_function),
        };
        let (manifest, key) =
            (manifest.map_err(invalid)?, ProviderKey::parse(key).map_err(invalid)?);
        let DeployOptions(name, persistent, keep_previous, fleet) = options;
        let mut manifest = Manifest::amended(manifest, name, persistent);
        let destination = match fleet {
            Some((url, logins, broker, broker_key)) => {
                let maintenance = &mut manifest.maintenance;
                (maintenance.broker, maintenance.broker_key) = (Some(broker), Some(broker_key));
                let logins = serde_json::from_str(&logins).map_err(invalid)?;
                Destination::Fleet(&Registry::new(&url, &logins).map_err(raise)?)
            }
            None => Destination::Nodes(&self.nodes),
        };
        let (what, who) = ((&manifest, &*base), (&key, &*self.trust));
        let deployed = py.detach(|| remote::deploy(what, who, destination, keep_previous, |_| {}));
        Ok(hex::encode(deployed.map_err(raise)?.hash))
    }

    fn find(&self, py: Python, hash: &str) -> PyResult<Remote> {
        let (hash, nodes, trust) = (from_hex(hash)?, self.nodes.clone(), self.trust.clone());
        py.detach(|| remote::Remote::find(&hash, nodes, trust)).map(Remote).map_err(raise)
    }

    fn withdraw(&self, py: Python, hash: &str) -> PyResult<()> {
        let hash = from_hex(hash)?;
        py.detach(|| remote::withdraw(&self.nodes, &hash)).map_err(raise)
    }

    fn withdraw_at(&self, py: Python, broker: &str, key: &[u8], hash: &str) -> PyResult<()> {
        let (key, hash) = (ProviderKey::parse(key).map_err(invalid)?, from_hex(hash)?);
        py.detach(|| Broker::new(broker)?.withdraw(&key, &hash)).map_err(raise)
    }

    fn put(&self, py: Python, path: PathBuf, contents: Option<&[u8]>) -> PyResult<String> {
        let put = || {
            let file =
                contents.map_or_else(|| stored::seal_path(&path), |it| stored::seal(&path, it))?;
            stored::put(&self.nodes, file)
        };
        py.detach(put).map_err(raise)
    }

    fn get(&self, py: Python, name: &str) -> PyResult<Vec<u8>> {
        py.detach(|| stored::fetch(&self.nodes, name)).map_err(raise)
    }

    fn remove(&self, py: Python, name: &str) -> PyResult<()> {
        py.detach(|| stored::remove(&self.nodes, name)).map_err(raise)
    }

    fn verify(
        &self,
        py: Python,
        receipt: &[u8],
        hash: &str,
        shown: Shown,
        allows_state: bool,
    ) -> PyResult<String> {
        let (proof, Shown(salts, input, output)) =
            (Proof::parse(receipt).map_err(invalid)?, &shown);
        let [input, output] = [input, output]
            .map(|(bytes, is_raw)| bytes.as_deref().map(|it| Payload::new(it, *is_raw)));
        let salts = salts.as_deref().map(Salts::parse).transpose().map_err(invalid)?;
        let expected =
            Expectation { deployment: Some(from_hex(hash)?), input, output, salts, allows_state };
        Ok(py.detach(|| remote::verify(&proof, &self.trust, &expected)).map_err(raise)?.to_string())
    }
}

#[pymethods]
impl Remote {
    fn invoke<'py>(
        &self,
        py: Python<'py>,
        name: Option<&str>,
        input: &[u8],
        is_raw: bool,
        timeout: Option<f64>,
    ) -> PyResult<Reply<'py>> {
        let timeout = duration(timeout)?;
        reply(py, py.detach(|| self.0.invoke(name, Payload::new(input, is_raw), timeout)))
    }

    fn open_session(
        &self,
        py: Python,
        name: Option<&str>,
        timeout: Option<f64>,
    ) -> PyResult<Session> {
        let timeout = duration(timeout)?;
        let session = py.detach(|| self.0.open_session(name, timeout)).map_err(raise)?;
        Ok(Session(Some(session).into()))
    }
}

#[pymethods]
impl Session {
    fn invoke<'py>(&self, py: Python<'py>, input: &[u8], is_raw: bool) -> PyResult<Reply<'py>> {
        let call = || match &mut *lock(&self.0) {
            Some(session) => session.call(Payload::new(input, is_raw)),
            None => Err(Error::Input("the session is closed".into())),
        };
        reply(py, py.detach(call))
    }

    fn close(&self, py: Python) {
        let take = || lock(&self.0).take();
        // A crash has ended it already, and a node that is out of reach ends it when it is idle.
        py.detach(|| drop(take().map(remote::RemoteSession::close)));
    }
}

impl TrustOptions {
    fn read(self) -> PyResult<Trust> {
        let Self(simulate, certificates, lists, fetch, floor, measurements, releases) = self;
        let releases =
            releases.into_iter().map(|(monitor, verifier)| Release::new(monitor, verifier));
        let demands = Demands {
            tcb_floor: floor.map(|it| it.parse()).transpose().map_err(invalid)?.unwrap_or_default(),
            other_digests: measurements.iter().map(|it| from_hex(it)).collect::<PyResult<_>>()?,
            other_releases: releases.collect::<Result<_, _>>().map_err(invalid)?,
        };
        if simulate {
            return Ok(Trust { root: Root::Simulator, demands });
        }
        let service = || fetch.then(|| KeyService::new(KeyService::AMD));
        let mut amd =
            Amd { fetch_certificates: service(), fetch_lists: service(), ..Amd::default() };
        certificates.iter().try_for_each(|it| amd.add_certificates(it)).map_err(invalid)?;
        for list in lists {
            amd.lists.extend(RevocationList::parse_all(&list).map_err(invalid)?);
        }
        Ok(Trust { root: Root::Amd(amd.into()), demands })
    }
}

#[pyfunction]
fn new_key(path: PathBuf, simulate: bool) -> PyResult<String> {
    let realm = if simulate { Realm::Simulated } else { Realm::Real };
    let key = ProviderKey::generate(realm, &mut rng());
    hushfire_host::durable::create(&path, &key.to_bytes())?;
    Ok(hex::encode(key.public()))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Client, Remote, Session, new_key};
}

fn reply(py: Python<'_>, outcome: Result<remote::Outcome, Error>) -> PyResult<Reply<'_>> {
    let remote::Outcome { reply, log, proof, salts } = outcome.map_err(raise)?;
    let (status, output) = (remote::status_name(reply.status()), PyBytes::new(py, reply.output()));
    let is_raw = reply.payload().encoding == Encoding::Raw;
    Ok((status, output, is_raw, log, proof.to_bytes(), salts.to_bytes()))
}

fn duration(seconds: Option<f64>) -> PyResult<Option<Duration>> {
    seconds.map(Duration::try_from_secs_f64).transpose().map_err(invalid)
}

fn from_hex<const N: usize>(text: &str) -> PyResult<[u8; N]> {
    let (mut bytes, wrong) = ([0; N], |_| invalid(format!("{text:?} is not {} hex digits", 2 * N)));
    hex::decode_to_slice(text.trim(), &mut bytes).map(|()| bytes).map_err(wrong)
}

fn invalid(cause: impl ToString) -> PyErr {
    PyValueError::new_err(cause.to_string())
}

fn raise(error: Error) -> PyErr {
    match error {
        Error::Input(_) => invalid(error),
        Error::Transport(TransportError::Busy(_)) => Busy::new_err(error.to_string()),
        Error::Transport(_) | Error::Registry(_) => NodeError::new_err(error.to_string()),
        _ => TrustError::new_err(error.to_string()),
    }
}
