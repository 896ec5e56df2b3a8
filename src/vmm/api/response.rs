//! What the API answers.

use std::fmt::Display;

use serde::Serialize;
use serde_json::json;

use crate::metrics::Counter;

const JSON: &str = "application/json";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Ok = 200,
    NoContent = 204,
    BadRequest = 400,
    Gone = 410,
    TooLarge = 413,
    Unavailable = 503,
}

pub struct Response {
    pub status: Status,
    pub content_type: &'static str,
    pub body: Vec<u8>,
    /// Whether the request used something that Firecracker means to remove.
    pub is_deprecated: bool,
}

impl Response {
    pub const DONE: Self = Self {
        status: Status::NoContent,
        content_type: JSON,
        body: Vec::new(),
        is_deprecated: false,
    };

    /// Done, with a warning if the request `is_deprecated`.
    pub fn done(is_deprecated: bool) -> Self {
        Counter::DeprecatedRequests.add(is_deprecated.into());
        Self { is_deprecated, ..Self::DONE }
    }

    pub fn bytes(body: Vec<u8>) -> Self {
        Self { status: Status::Ok, content_type: "application/octet-stream", body, ..Self::DONE }
    }

    pub fn json(value: &impl Serialize) -> Self {
        match serde_json::to_vec(value) {
            Ok(body) => Self { status: Status::Ok, body, ..Self::DONE },
            Err(error) => Self::fault(error),
        }
    }

    /// A request was understood as HTTP, and failed.
    pub fn fault(cause: impl Display) -> Self {
        let body = json!({"fault_message": cause.to_string()});
        Self { status: Status::BadRequest, ..Self::json(&body) }
    }

    /// A request never reached a route.
    pub fn http_error(status: Status, cause: impl Display) -> Self {
        Self { status, ..Self::json(&json!({"error": cause.to_string()})) }
    }
}
