//! One request to a broker, from a program that has no HTTP library. Whatever answers is untrusted.

use std::io::{self, Read, Write};
use std::time::Duration;

/// Long enough for a broker that has to ask AMD for a certificate and a revocation list.
pub const TIMEOUT: Duration = Duration::from_secs(90);
/// More than the largest secret or grant, with its head.
const MAX_ANSWER_SIZE: usize = 72 << 10;
const MAX_HEADERS: usize = 32;
/// How much of a refusal is shown.
const MAX_REASON_SIZE: usize = 512;

/// Posts `body` on a new connection, and gives the body of a successful answer.
pub fn post(
    mut stream: impl Read + Write,
    (host, path): (&str, &str),
    body: &[u8],
) -> io::Result<Vec<u8>> {
    // In HTTP/1.0 an answer is never chunked, and ends with its connection.
    let len = body.len();
    let head = format!("POST {path} HTTP/1.0\r\nHost: {host}\r\nContent-Length: {len}\r\n\r\n");
    let mut answer = Vec::new();
    let exchanged = (stream.write_all(&[head.as_bytes(), body].concat()))
        .and_then(|()| stream.take(MAX_ANSWER_SIZE as u64 + 1).read_to_end(&mut answer));
    exchanged.map_err(unreachable)?;
    body_of(&answer).map_err(io::Error::other)
}

/// Says whom a connection that failed was to.
pub fn unreachable(cause: io::Error) -> io::Error {
    io::Error::other(format!("cannot reach the broker: {cause}"))
}

fn body_of(answer: &[u8]) -> Result<Vec<u8>, String> {
    if answer.is_empty() {
        return Err("the broker closed the connection without an answer".into());
    } else if answer.len() > MAX_ANSWER_SIZE {
        return Err("the broker's answer is too large".into());
    }
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(head_len)) = head.parse(answer) else {
        return Err("the broker's answer is not HTTP".into());
    };
    let body = &answer[head_len..];
    if head.code != Some(200) {
        let reason = String::from_utf8_lossy(&body[..body.len().min(MAX_REASON_SIZE)]);
        return Err(format!(
            "the broker refused: {}",
            reason.trim().replace(char::is_control, " ")
        ));
    }
    Ok(body.to_vec())
}
