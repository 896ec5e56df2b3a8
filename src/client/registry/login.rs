//! Logging in to a registry: by a password, or by a token that its service gives for one.

use std::collections::BTreeMap;

use serde::Deserialize;
use ureq::Agent;
use ureq::http::Uri;
use ureq::http::header::AUTHORIZATION;

use crate::web;

const MAX_TOKEN_ANSWER: u64 = 1 << 20;

/// The file that `docker login` and `skopeo login` write, and that a Kubernetes pull secret holds.
#[derive(Default, Deserialize)]
#[serde(expecting = "an object")]
pub struct Logins {
    auths: BTreeMap<String, Login>,
}

#[derive(Deserialize)]
struct Login {
    /// `USER:PASSWORD` in Base64.
    auth: Option<String>,
}

#[derive(Deserialize)]
struct Granted {
    token: Option<String>,
    access_token: Option<String>,
}

impl Logins {
    /// The header's value for `host`, which an entry may name as a URL.
    pub(super) fn of(&self, host: &str) -> Option<String> {
        let is_for_host = |name: &str| {
            let name = name.split_once("://").map_or(name, |it| it.1);
            name.split('/').next().is_some_and(|it| it.eq_ignore_ascii_case(host))
        };
        let mut logins = self.auths.iter().filter(|(name, _)| is_for_host(name));
        logins.find_map(|(_, login)| Some(format!("Basic {}", login.auth.as_ref()?)))
    }
}

/// The `Authorization` that answers `challenge`.
pub fn respond(agent: &Agent, challenge: &str, login: Option<&str>) -> Result<String, String> {
    let challenges = http_auth::parse_challenges(challenge).map_err(|it| it.to_string())?;
    let Some(bearer) = challenges.iter().find(|it| it.scheme.eq_ignore_ascii_case("bearer")) else {
        return Ok(login.ok_or("it asks for a password, and none is given for its host")?.into());
    };
    let parameter = |name: &str| {
        let found = bearer.params.iter().find(|it| it.0.eq_ignore_ascii_case(name));
        found.map(|it| it.1.to_unescaped())
    };
    let service = parameter("realm").and_then(|it| it.parse::<Uri>().ok());
    let service = service.ok_or("it asks for a token, and does not say whose")?;
    let query = ["service", "scope"].into_iter().filter_map(|it| Some((it, parameter(it)?)));
    let mut request = agent.get(&service).query_pairs(query);
    if let Some(login) = login {
        if web::is_exposed(&service) {
            return Err(format!("the password would reach {service} in the clear"));
        }
        request = request.header(AUTHORIZATION, login);
    }
    let failed = |why: &dyn ToString| format!("{service} gives no token: {}", why.to_string());
    let mut answer = request.call().map_err(|it| failed(&it))?;
    if !answer.status().is_success() {
        return Err(failed(&answer.status()));
    }
    let json = answer.body_mut().with_config().limit(MAX_TOKEN_ANSWER).reader();
    let Granted { token, access_token } =
        serde_json::from_reader(json).map_err(|it| failed(&it))?;
    Ok(format!("Bearer {}", token.or(access_token).ok_or_else(|| failed(&"it has none"))?))
}
