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
    /// The header's value for `HOST/REPOSITORY`. An entry names a host, or a path on one, and the
    /// longest wins. One that is a URL stands for its whole host.
    pub(super) fn of(&self, repository: &str) -> Option<String> {
        let repository = format!("{}/", repository.to_ascii_lowercase());
        let logins = self.auths.iter().filter_map(|(name, login)| {
            let host = name.split_once("://").and_then(|url| url.1.split('/').next());
            let scope = format!("{}/", host.unwrap_or(name).trim_end_matches('/'));
            let applies = repository.starts_with(&scope.to_ascii_lowercase());
            Some((scope.len(), login.auth.as_ref().filter(|_| applies)?))
        });
        logins.max().map(|(_, auth)| format!("Basic {auth}"))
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_nearest_entry_gives_the_password() {
        let auths =
            json!({"https://R.org/v1/": {"auth": "1"}, "r.org/a": {"auth": "2"}, "s.org": {}});
        let logins: Logins = serde_json::from_value(json!({ "auths": auths })).unwrap();
        let found = ["r.org/a/f", "r.org/ab", "r.org.evil/a", "s.org/a"].map(|it| logins.of(it));
        assert_eq!(found, [Some("Basic 2".into()), Some("Basic 1".into()), None, None]);
    }
}
