//! The way to one deployment in one monitor, which a session needs.

use std::time::Duration;

use hushfire_protocol::Digest;
use hushfire_protocol::trust::Claim;
use ureq::http::Method;
use ureq::http::header::COOKIE;

use super::endpoint::Endpoint;
use super::node::{WAITING, path_of};
use crate::{Message, Transport, TransportError};

/// Enough to find the right one of a few nodes, behind a balancer that has no sticky cookie.
const MAX_SENDS: usize = 64;

pub struct Line {
    endpoint: Endpoint,
    path: String,
    report: String,
    cookies: String,
}

impl Line {
    pub fn new(endpoint: &Endpoint, deployment: &Digest, claim: &Claim, cookies: String) -> Self {
        let report = hex::encode(claim.evidence.report_hash());
        Self { endpoint: endpoint.clone(), path: path_of(deployment), report, cookies }
    }
}

impl Transport for &Line {
    fn exchange(&mut self, message: Message) -> Result<Vec<u8>, TransportError> {
        let Line { endpoint, path, report, cookies } = self;
        let (method, route, body, timeout) = match message {
            Message::Call { sealed, timeout } => {
                let route = format!("calls?timeout_ms={}&", timeout.as_millis());
                (Method::POST, route, sealed, timeout)
            }
            Message::OpenSession(hello) => {
                (Method::POST, "sessions?".into(), hello, Duration::ZERO)
            }
            Message::CloseSession(id) => {
                (Method::DELETE, format!("sessions/{}?", hex::encode(id)), &[][..], Duration::ZERO)
            }
            _ => return Err(TransportError::Refused("a node takes only calls".into())),
        };
        let path = format!("{path}/{route}report={report}");
        // The same bytes again cannot run twice, even if a node lies: a call has its number.
        for _ in 0..MAX_SENDS {
            let mut request = endpoint.request(method.clone(), &path);
            if !cookies.is_empty() {
                request = request.header(COOKIE, cookies);
            }
            match endpoint.send(request, body, timeout.checked_add(WAITING)) {
                Err(TransportError::Misdirected) => {}
                answer => return Ok(answer?.into_body()),
            }
        }
        Err(TransportError::Misdirected)
    }
}
