//! What the API answers.

use std::fmt::Display;

use serde::Serialize;
use serde_json::json;

const JSON: &str = "application/json";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Ok = 200,
    NoContent = 204,
    BadRequest = 400,
    Unavailable = 503,
}

pub struct Response {
    pub status: Status,
    pub content_type: &'static str,
    pub body: Vec<u8>,
}

impl Response {
    pub const DONE: Self = Self { status: Status::NoContent, content_type: JSON, body: Vec::new() };

    pub fn bytes(body: Vec<u8>) -> Self {
        Self { status: Status::Ok, content_type: "application/octet-stream", body }
    }

    pub fn json(value: &impl Serialize) -> Self {
        match serde_json::to_vec(value) {
            Ok(body) => Self { status: Status::Ok, content_type: JSON, body },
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
