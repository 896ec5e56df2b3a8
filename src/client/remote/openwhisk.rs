//! Sealed calls as the parameters and results of an OpenWhisk action, which are JSON objects.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hushfire_protocol::trust::Claim;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use ureq::http::header::CONTENT_TYPE;
use ureq::http::{Method, StatusCode};

use super::Standing;
use super::endpoint::Endpoint;
use super::node::WAITING;
use super::standing::claim_in;
use crate::TransportError;

/// What comes before an action's URL.
pub(super) const PREFIX: &str = "openwhisk+";

/// With no call, the result is a [`Standing`].
#[derive(Default, Serialize, Deserialize)]
// Parameters that were not sealed are a mistake, which has to show.
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Parameters {
    /// A sealed call.
    pub call: Option<Base64>,
    /// How long it may run.
    pub timeout_ms: Option<u64>,
}

/// The result of a call.
#[derive(Serialize, Deserialize)]
pub struct Answered {
    /// The sealed reply.
    pub reply: Base64,
    /// The [name](super::name_of) of the monitor that has signed for it.
    pub monitor: String,
}

/// Bytes within JSON.
pub struct Base64(pub Vec<u8>);

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'a> Deserialize<'a> for Base64 {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        bytes.map(Self).map_err(|why| D::Error::custom(format_args!("it is not Base64: {why}")))
    }
}

pub(super) fn describe(action: &Endpoint) -> Result<Standing, TransportError> {
    invoke(action, &Parameters::default(), Duration::ZERO)
}

pub(super) fn call(
    action: &Endpoint,
    sealed: &[u8],
    timeout: Duration,
) -> Result<(Vec<u8>, Claim), TransportError> {
    let (call, timeout_ms) = (Some(Base64(sealed.into())), timeout.as_millis().try_into().ok());
    let Answered { reply, monitor } = invoke(action, &Parameters { call, timeout_ms }, timeout)?;
    Ok((reply.0, claim_in(monitor.as_bytes())?))
}

fn invoke<T: DeserializeOwned>(
    action: &Endpoint,
    parameters: &Parameters,
    timeout: Duration,
) -> Result<T, TransportError> {
    let json = serde_json::to_vec(parameters).expect("it has only numbers and strings");
    let request = action.request(Method::POST, "?blocking=true&result=true");
    let request = request.header(CONTENT_TYPE, "application/json");
    let answer = action.send(request, json, timeout.checked_add(WAITING))?;
    if answer.status() == StatusCode::ACCEPTED {
        return Err(TransportError::Refused("OpenWhisk has stopped waiting for the call".into()));
    }
    serde_json::from_slice(answer.body()).map_err(TransportError::garbled)
}
