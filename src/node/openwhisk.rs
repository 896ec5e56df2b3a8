//! OpenWhisk's protocol for action runtimes. An action's code is a deployment's hash, and its
//! parameters and results carry sealed calls and replies.

use std::io::{self, Write};
use std::sync::OnceLock;

use hex::FromHex;
use hushfire_client::remote::openwhisk::{Answered, Base64, Parameters};
use hushfire_protocol::Digest;
use oxhttp::model::{Body, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::node::{Node, Target};
use crate::{Error, body};

/// The platform reads both streams up to this line after each activation.
const END_OF_LOGS: &[u8] = b"XXX_THE_END_OF_A_WHISK_ACTIVATION_XXX\n";

#[derive(Default)]
pub struct Action {
    deployment: OnceLock<Digest>,
}

#[derive(Deserialize)]
struct Envelope<T> {
    value: T,
}

/// `binary` is left out: the platform sets it for any code that could be Base64, as hex could.
#[derive(Deserialize)]
struct Definition {
    code: String,
}

impl Action {
    /// The status and the JSON of the answer to `/init`.
    pub fn init(&self, node: &Node, body: &mut Body) -> (StatusCode, String) {
        let mut start = || {
            let code = read::<Definition>(body)?.code;
            let hash = Digest::from_hex(code.trim_start_matches('\u{feff}').trim());
            let hash = hash.or(Err(Error::invalid("the code has to be a deployment's hash")))?;
            node.standing(&hash)?;
            self.deployment.set(hash).or(Err(Error::invalid("the action is initialised already")))
        };
        match start() {
            Ok(()) => (StatusCode::OK, json!({"ok": true}).to_string()),
            Err(error) => (error.status(), (end_logs(), failure(&error)).1),
        }
    }

    /// The same for `/run`.
    pub fn run(&self, node: &Node, body: &mut Body) -> (StatusCode, String) {
        let Some(&deployment) = self.deployment.get() else {
            end_logs();
            return (StatusCode::CONFLICT, failure(&"the action is not initialised"));
        };
        let mut activate = || match read(body)? {
            Parameters { call: None, .. } => Ok(text(&node.standing(&deployment)?)),
            Parameters { call: Some(sealed), timeout_ms } => {
                let target = Target { deployment, report: None, timeout_ms };
                let (reply, vm) = node.call(&target, &sealed.0)?;
                Ok(text(&Answered { reply: Base64(reply), monitor: vm.vmm.name.clone() }))
            }
        };
        let result = activate();
        end_logs();
        match result {
            Ok(json) => (StatusCode::OK, json),
            // After any other status the platform destroys the container, which is not at fault.
            Err(error @ Error::Invalid(_)) => (StatusCode::OK, failure(&error)),
            Err(error) => (error.status(), failure(&error)),
        }
    }
}

fn read<T: DeserializeOwned>(body: &mut Body) -> Result<T, Error> {
    let envelope = serde_json::from_slice::<Envelope<T>>(&body::Message::read(body)?);
    Ok(envelope.map_err(|why| Error::invalid(format!("the request is wrong: {why}")))?.value)
}

fn text(result: &impl Serialize) -> String {
    serde_json::to_string(result).expect("it has only numbers and strings")
}

fn failure(why: &dyn ToString) -> String {
    json!({"error": why.to_string()}).to_string()
}

fn end_logs() {
    // A stream that is closed has no reader to keep waiting.
    let _ = (io::stdout().write_all(END_OF_LOGS), io::stderr().write_all(END_OF_LOGS));
}
