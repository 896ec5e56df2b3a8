//! The guest's requests, and their answers.

use std::time::Duration;

use httparse::{Header, Status};
use serde_json::Value;

use super::{Mmds, Version};
use crate::counts::Count;
use crate::device::Turn;

/// The most bytes in a request, with its body.
pub const MAX_REQUEST_SIZE: usize = 4096;
const MAX_HEADERS: usize = 64;
const MAX_LIFETIME_S: u64 = 21_600;

const TOKEN_PATH: &str = "/latest/api/token";
const TOKEN: &[&str] = &["X-metadata-token", "X-aws-ec2-metadata-token"];
const LIFETIME: &[&str] = &["X-metadata-token-ttl-seconds", "X-aws-ec2-metadata-token-ttl-seconds"];
const JSON: &str = "application/json";

const BAD_REQUEST: &str = "400 Bad Request";
const UNAUTHORIZED: &str = "401 Unauthorized";

/// A request that has been answered.
pub struct Exchange {
    pub request_size: usize,
    pub response: Vec<u8>,
    /// Whether the connection ends with it.
    pub is_last: bool,
}

/// Answers the request at the start of `input`, if all of it is there.
pub fn answer(mmds: &Mmds, input: &[u8], turn: &Turn) -> Option<Exchange> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let (response, request_size, minor_version, is_last) = match Request::parse(input, &mut headers)
    {
        Ok(None) => return None,
        Ok(Some(request)) => {
            let is_last = request.minor_version == 0 || request.says("Connection", "close");
            (request.answer(mmds, turn), request.size, request.minor_version, is_last)
        }
        Err(why) => (Response::text(BAD_REQUEST, why), input.len(), 1, true),
    };
    let Response { status, content_type, header, body } = response;
    let (connection, len) = (if is_last { "close" } else { "keep-alive" }, body.len());
    let response = format!(
        "HTTP/1.{minor_version} {status}\r\nServer: Firecracker API\r\n\
         Connection: {connection}\r\n{header}Content-Type: {content_type}\r\n\
         Content-Length: {len}\r\n\r\n{body}"
    );
    Some(Exchange { request_size, response: response.into_bytes(), is_last })
}

struct Request<'a> {
    method: &'a str,
    target: &'a str,
    minor_version: u8,
    headers: &'a [Header<'a>],
    size: usize,
}

impl<'a> Request<'a> {
    fn parse(input: &'a [u8], headers: &'a mut [Header<'a>]) -> Result<Option<Self>, String> {
        let too_large = || format!("A request may have at most {MAX_REQUEST_SIZE} bytes.");
        let mut head = httparse::Request::new(headers);
        let status = head.parse(input).map_err(|why| format!("The request is not HTTP: {why}."))?;
        let (Status::Complete(size), Some(method), Some(target), Some(minor_version)) =
            (status, head.method, head.path, head.version)
        else {
            return if input.len() < MAX_REQUEST_SIZE { Ok(None) } else { Err(too_large()) };
        };
        let mut request = Self { method, target, minor_version, headers: head.headers, size };
        // No request needs a body, so one is only stepped over.
        let body_len = request.header(&["Content-Length"]).map_or(Some(0), |(_, len)| number(len));
        let body_len = body_len.filter(|_| request.header(&["Transfer-Encoding"]).is_none());
        request.size = size.saturating_add(body_len.ok_or("A body needs a Content-Length.")? as _);
        if request.size > MAX_REQUEST_SIZE {
            return Err(too_large());
        }
        Ok((request.size <= input.len()).then_some(request))
    }

    fn answer(&self, mmds: &Mmds, turn: &Turn) -> Response {
        match self.method {
            "GET" => self.refusal(mmds, turn).unwrap_or_else(|| self.read(mmds)),
            "PUT" => self.issue_token(mmds, turn),
            _ => Response {
                header: "Allow: GET, PUT\r\n".to_owned(),
                ..Response::text("405 Method Not Allowed", "Only GET and PUT are allowed.")
            },
        }
    }

    /// Version 1 counts what version 2 refuses, so an operator can tell if it is safe to switch.
    fn refusal(&self, mmds: &Mmds, turn: &Turn) -> Option<Response> {
        let (count, why) = match self.header(TOKEN) {
            Some((_, token)) if mmds.tokens.honours(turn.now, token) => return None,
            Some(_) => (Count::MmdsBadToken, "The token is not valid, or has expired.".to_owned()),
            None => (Count::MmdsNoToken, format!("{} must hold a token.", TOKEN[0])),
        };
        turn.counts.count(count);
        (mmds.config.version == Version::V2).then(|| Response::text(UNAUTHORIZED, why))
    }

    fn read(&self, mmds: &Mmds) -> Response {
        let as_json = self.says("Accept", JSON) && !mmds.config.imds_compat;
        let render = |value: &Value| match value {
            _ if as_json => Response { content_type: JSON, ..Response::ok(value.to_string()) },
            Value::String(text) => Response::ok(text),
            Value::Object(fields) => {
                let names = fields.iter().map(|(name, field)| match field {
                    Value::Object(_) => format!("{name}/"),
                    _ => name.clone(),
                });
                Response::ok(names.collect::<Vec<_>>().join("\n"))
            }
            _ => {
                Response::text("501 Not Implemented", "Only strings and objects have a text form.")
            }
        };
        mmds.store.read(&self.pointer(), render).unwrap_or_else(|| self.not_found())
    }

    fn issue_token(&self, mmds: &Mmds, turn: &Turn) -> Response {
        // A proxy in the guest must not fetch tokens for its clients.
        if self.header(&["X-Forwarded-For"]).is_some() {
            return Response::text(BAD_REQUEST, "A request with X-Forwarded-For gets no token.");
        }
        if self.pointer() != TOKEN_PATH {
            return self.not_found();
        }
        match self.header(LIFETIME).map(|(name, seconds)| (name, number(seconds))) {
            Some((name, Some(seconds @ 1..=MAX_LIFETIME_S))) => Response {
                // Amazon's clients read the lifetime back.
                header: format!("{name}: {seconds}\r\n"),
                ..Response::ok(mmds.tokens.issue(turn.now, Duration::from_secs(seconds)))
            },
            _ => {
                let why = format!("{} must be from 1 to {MAX_LIFETIME_S}.", LIFETIME[0]);
                Response::text(BAD_REQUEST, why)
            }
        }
    }

    fn not_found(&self) -> Response {
        Response::text("404 Not Found", format!("There is nothing at {}.", self.target))
    }

    /// The target's path as a JSON pointer. The target may be a whole URL.
    fn pointer(&self) -> String {
        let path = match self.target.strip_prefix("http://") {
            Some(rest) => rest.split_once('/').unwrap_or_default().1,
            None => self.target,
        };
        path.split('/').filter(|name| !name.is_empty()).flat_map(|name| ["/", name]).collect()
    }

    /// The first header that has one of `names`.
    fn header(&self, names: &[&str]) -> Option<(&'a str, &'a [u8])> {
        let mut headers = self.headers.iter().map(|header| (header.name, header.value));
        headers.find(|(name, _)| names.iter().any(|wanted| name.eq_ignore_ascii_case(wanted)))
    }

    fn says(&self, name: &str, value: &str) -> bool {
        self.header(&[name]).is_some_and(|(_, said)| said.eq_ignore_ascii_case(value.as_bytes()))
    }
}

fn number(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}

struct Response {
    status: &'static str,
    content_type: &'static str,
    /// A further line of the head, or nothing.
    header: String,
    body: String,
}

impl Response {
    fn text(status: &'static str, body: impl Into<String>) -> Self {
        Self { status, content_type: "text/plain", header: String::new(), body: body.into() }
    }

    fn ok(body: impl Into<String>) -> Self {
        Self::text("200 OK", body)
    }
}
