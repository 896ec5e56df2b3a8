//! The broker's routes. They need no TLS: every message is public or sealed.

use std::io::{self, Read};
use std::mem;
use std::net::SocketAddr;
use std::time::Duration;

use hex::FromHex;
use hushfire_client::Error;
use hushfire_protocol::trust::Held;
use hushfire_protocol::trust::broker::{CHALLENGES_PATH, RELEASES_PATH, SecretRequest};
use hushfire_protocol::trust::fleet::{Amendment, KEYS_PATH, KeyRequest, LINEUPS_PATH};
use hushfire_protocol::trust::grant::{Application, DEPLOYMENTS_PATH, GRANTS_PATH};
use oxhttp::model::header::{ALLOW, CONNECTION, CONTENT_TYPE};
use oxhttp::model::{Body, HeaderValue, Method, Request, Response, StatusCode, Version};
use oxhttp::{ListeningServer, Server};

use crate::{Broker, ChallengeError, Refusal, Release};

const MAX_CONNECTIONS: usize = 256;
/// How long a client may be silent.
const TIMEOUT: Duration = Duration::from_secs(10);

type Answer = Result<Vec<u8>, (StatusCode, String)>;
type Handler = fn(&Broker, &[u8]) -> Result<Release, Refusal>;

/// What may be posted: the path, the body's limit, and for all but a challenge, who decides.
const ROUTES: [(&str, usize, Option<Handler>); 6] = [
    (CHALLENGES_PATH, SecretRequest::MAX_SIZE, None),
    (RELEASES_PATH, SecretRequest::MAX_SIZE, Some(Broker::release)),
    (DEPLOYMENTS_PATH, Held::MAX_SEALED_SIZE, Some(Broker::register)),
    (GRANTS_PATH, Application::MAX_SIZE, Some(Broker::grant)),
    (LINEUPS_PATH, Amendment::MAX_SIZE, Some(Broker::amend)),
    (KEYS_PATH, KeyRequest::MAX_SIZE, Some(Broker::provision)),
];

/// Serves `broker` on threads of its own, and tells `log` of each release and refusal.
pub fn serve(broker: Broker, address: SocketAddr, log: fn(&str)) -> io::Result<ListeningServer> {
    Server::new(move |request| {
        // With the body taken and the connection closed, the server does not read past our limit.
        let body = mem::take(request.body_mut());
        request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        response(answer(&broker, request, body, log))
    })
    .bind(address)
    .with_global_timeout(TIMEOUT)
    .with_max_concurrent_connections(MAX_CONNECTIONS)
    .spawn()
}

fn answer(broker: &Broker, request: &Request<Body>, body: Body, log: fn(&str)) -> Answer {
    let path = request.uri().path();
    if let Some(provider) = path.strip_prefix(LINEUPS_PATH).and_then(|it| it.strip_prefix('/')) {
        let not_a_key = |_| (StatusCode::BAD_REQUEST, "a provider's key is 64 hex digits".into());
        // Nodes ask all the time, so this is not logged.
        return broker.lineup(&FromHex::from_hex(provider).map_err(not_a_key)?).map_err(told);
    }
    let Some((_, limit, handle)) = ROUTES.iter().find(|route| route.0 == path) else {
        let routes = ROUTES.map(|route| route.0).join(", ");
        return Err((StatusCode::NOT_FOUND, format!("the routes are {routes}")));
    };
    if request.method() != Method::POST {
        return Err((StatusCode::METHOD_NOT_ALLOWED, "the method must be POST".into()));
    }
    let body = read(body, *limit as u64)?;
    match handle.map(|handle| handle(broker, &body)) {
        None => Ok(broker.challenge().to_bytes()),
        Some(Ok(release)) => {
            log(&release.summary);
            Ok(release.sealed)
        }
        Some(Err(refusal)) => {
            log(&format!("refused: {refusal}"));
            Err(told(refusal))
        }
    }
}

fn read(body: Body, limit: u64) -> Answer {
    let too_large = (StatusCode::PAYLOAD_TOO_LARGE, format!("a body has at most {limit} bytes"));
    if body.len().is_some_and(|len| len > limit) {
        return Err(too_large);
    }
    let mut bytes = Vec::new();
    match body.take(limit + 1).read_to_end(&mut bytes) {
        Ok(len) if len as u64 > limit => Err(too_large),
        Ok(_) => Ok(bytes),
        Err(error) => Err((StatusCode::BAD_REQUEST, format!("cannot read the body: {error}"))),
    }
}

fn told(refusal: Refusal) -> (StatusCode, String) {
    // The service's URL is the operator's business, and may hold a password.
    let unfetched = (StatusCode::BAD_GATEWAY, "the broker cannot fetch AMD's certificates".into());
    let status = match &refusal {
        Refusal::Malformed(_) => StatusCode::BAD_REQUEST,
        Refusal::Challenge(ChallengeError::Busy) => StatusCode::SERVICE_UNAVAILABLE,
        Refusal::Overtaken => StatusCode::CONFLICT,
        Refusal::Storage(_) => StatusCode::INTERNAL_SERVER_ERROR,
        Refusal::Report(Error::Fetch(_)) => return unfetched,
        Refusal::Monitor(_, why) if matches!(**why, Error::Fetch(_)) => return unfetched,
        _ => StatusCode::FORBIDDEN,
    };
    (status, refusal.to_string())
}

fn response(answer: Answer) -> Response<Body> {
    let (status, kind, body) = match answer {
        Ok(bytes) => (StatusCode::OK, "application/octet-stream", bytes),
        Err((status, why)) => (status, "text/plain; charset=utf-8", (why + "\n").into_bytes()),
    };
    let head = Response::builder().status(status).header(CONTENT_TYPE, kind);
    // The server drops `Connection: close` from a response. The version tells a client as much.
    let head = head.header(ALLOW, "POST").version(Version::HTTP_10);
    head.body(body.into()).expect("the headers are well-formed")
}
