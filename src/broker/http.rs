//! The broker's two routes. They need no TLS: every message is public or sealed.

use std::io::{self, Read};
use std::mem;
use std::net::SocketAddr;
use std::time::Duration;

use hushfire_client::Error;
use hushfire_protocol::trust::broker::{CHALLENGES_PATH, RELEASES_PATH, SecretRequest};
use oxhttp::model::header::{ALLOW, CONNECTION, CONTENT_TYPE};
use oxhttp::model::{Body, HeaderValue, Method, Request, Response, StatusCode};
use oxhttp::{ListeningServer, Server};

use crate::{Broker, ChallengeError, Refusal};

const MAX_CONNECTIONS: usize = 256;
/// How long a client may be silent.
const TIMEOUT: Duration = Duration::from_secs(10);

type Answer = Result<Vec<u8>, (StatusCode, String)>;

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
    if ![CHALLENGES_PATH, RELEASES_PATH].contains(&path) {
        let routes = format!("the routes are {CHALLENGES_PATH} and {RELEASES_PATH}");
        return Err((StatusCode::NOT_FOUND, routes));
    }
    if request.method() != Method::POST {
        return Err((StatusCode::METHOD_NOT_ALLOWED, "the method must be POST".into()));
    }
    let body = read(body)?;
    if path == CHALLENGES_PATH {
        return Ok(broker.challenge().to_bytes());
    }
    match broker.release(&body) {
        Ok(release) => {
            log(&format!("released {}", release.summary));
            Ok(release.sealed)
        }
        Err(refusal) => {
            log(&format!("refused: {refusal}"));
            Err(told(refusal))
        }
    }
}

fn read(body: Body) -> Answer {
    const LIMIT: u64 = SecretRequest::MAX_SIZE as u64;
    let too_large = (StatusCode::PAYLOAD_TOO_LARGE, format!("a body has at most {LIMIT} bytes"));
    if body.len().is_some_and(|len| len > LIMIT) {
        return Err(too_large);
    }
    let mut bytes = Vec::new();
    match body.take(LIMIT + 1).read_to_end(&mut bytes) {
        Ok(len) if len as u64 > LIMIT => Err(too_large),
        Ok(_) => Ok(bytes),
        Err(error) => Err((StatusCode::BAD_REQUEST, format!("cannot read the body: {error}"))),
    }
}

fn told(refusal: Refusal) -> (StatusCode, String) {
    let status = match refusal {
        Refusal::Malformed(_) => StatusCode::BAD_REQUEST,
        Refusal::Challenge(ChallengeError::Busy) => StatusCode::SERVICE_UNAVAILABLE,
        // The service's URL is the operator's business, and may hold a password.
        Refusal::Report(Error::Fetch(_)) => {
            return (StatusCode::BAD_GATEWAY, "the broker cannot fetch AMD's certificates".into());
        }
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
    let head = head.header(ALLOW, "POST").header(CONNECTION, "close");
    head.body(body.into()).expect("the headers are well-formed")
}
