//! HTTP to the broker, over TCP or vsock. Whatever answers is taken to be the host.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hushfire_protocol::trust::broker::MAX_SECRET_SIZE;
use socket2::{SockAddr, Socket, Type};

/// Long enough for a broker that has to ask AMD for a certificate and a revocation list.
const TIMEOUT: Duration = Duration::from_secs(90);
const MAX_ANSWER_SIZE: usize = MAX_SECRET_SIZE + 8192;
const MAX_HEADERS: usize = 32;
/// How much of a refusal is shown.
const MAX_REASON_SIZE: usize = 512;

/// Where a broker is. It has no name, since an initrd has no resolver.
#[derive(Debug)]
pub enum Address {
    Tcp(SocketAddr),
    /// A port of the host.
    Vsock(u32),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = match text.strip_prefix("vsock:") {
            Some(port) => port.parse().ok().map(Self::Vsock),
            None => text.parse().ok().map(Self::Tcp),
        };
        address.ok_or("write it as 192.0.2.1:4150 or as vsock:4150")
    }
}

impl Address {
    /// The body of a successful answer.
    pub fn post(&self, path: &str, body: &[u8]) -> Result<Vec<u8>> {
        body_of(&self.exchange(path, body).context("cannot reach the broker")?)
    }

    fn exchange(&self, path: &str, body: &[u8]) -> io::Result<Vec<u8>> {
        let (address, host) = match *self {
            Self::Tcp(address) => (address.into(), address.to_string()),
            Self::Vsock(port) => (SockAddr::vsock(libc::VMADDR_CID_HOST, port), "broker".into()),
        };
        let mut socket = Socket::new(address.domain(), Type::STREAM, None)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        socket.connect(&address)?;

        // In HTTP/1.0 an answer is never chunked, and ends with its connection.
        let len = body.len();
        let head = format!("POST {path} HTTP/1.0\r\nHost: {host}\r\nContent-Length: {len}\r\n\r\n");
        socket.write_all(&[head.as_bytes(), body].concat())?;
        let mut answer = Vec::new();
        socket.take(MAX_ANSWER_SIZE as u64 + 1).read_to_end(&mut answer)?;
        Ok(answer)
    }
}

fn body_of(answer: &[u8]) -> Result<Vec<u8>> {
    ensure!(!answer.is_empty(), "the broker closed the connection without an answer");
    ensure!(answer.len() <= MAX_ANSWER_SIZE, "the broker's answer is too large");
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(head_len)) = head.parse(answer) else {
        bail!("the broker's answer is not HTTP");
    };
    let body = &answer[head_len..];
    if head.code != Some(200) {
        let reason = String::from_utf8_lossy(&body[..body.len().min(MAX_REASON_SIZE)]);
        bail!("the broker refused: {}", reason.trim().replace(char::is_control, " "));
    }
    Ok(body.to_vec())
}
