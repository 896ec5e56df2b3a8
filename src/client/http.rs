//! The REST API's client: HTTP/1.1 on one Unix socket that stays open.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Child;
use std::thread;
use std::time::{Duration, Instant};

use hushfire_protocol::mailbox::MAX_MESSAGE_SIZE;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Message, Transport, TransportError};

/// The most bytes in an answer's head. A small body arrives in the same read.
const MAX_HEAD_SIZE: usize = 4096;
const MAX_HEADERS: usize = 16;
/// The kernel's timer slack adds about as much again.
const POLL_INTERVAL: Duration = Duration::from_micros(50);
const LISTEN_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection to a `firecracker`'s API socket.
#[derive(Debug)]
pub struct Connection(UnixStream);

struct Head {
    len: usize,
    status: u16,
    body_len: usize,
}

#[derive(Deserialize)]
struct Fault {
    fault_message: String,
}

impl Connection {
    /// Connects to the socket at `path`.
    pub fn open(path: &Path) -> io::Result<Self> {
        UnixStream::connect(path).map(Self)
    }

    /// Connects as soon as `child` listens there. `None` if it ends first.
    pub fn to_child(path: &Path, child: &mut Child) -> io::Result<Option<Self>> {
        let deadline = Instant::now() + LISTEN_TIMEOUT;
        loop {
            let error = match Self::open(path) {
                Ok(connection) => return Ok(Some(connection)),
                Err(error) => error,
            };
            if child.try_wait()?.is_some() {
                return Ok(None);
            }
            let early = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused);
            if !early || Instant::now() > deadline {
                return Err(error);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Makes requests fail if the VMM is silent for this long.
    pub fn set_patience(&self, patience: Duration) -> io::Result<()> {
        self.0.set_read_timeout(Some(patience))?;
        self.0.set_write_timeout(Some(patience))
    }

    /// Boots the monitor whose image the VMM finds at `image`.
    pub fn boot_monitor(
        &mut self,
        image: &Path,
        (memory_mib, vcpu_count): (u32, u8),
        simulate: bool,
    ) -> Result<(), TransportError> {
        let machine = json!({ "vcpu_count": vcpu_count, "mem_size_mib": memory_mib });
        self.put_json("/machine-config", &machine)?;
        self.put_json("/boot-source", &json!({ "kernel_image_path": image }))?;
        self.put_json("/sev-config", &json!({ "snp": true, "simulate": simulate }))?;
        self.put_json("/actions", &json!({ "action_type": "InstanceStart" }))
    }

    /// Makes this a connection of the tenant whose key that is, in hex. Gives its thread's number.
    pub fn attach(&mut self, key: &str, memory_mib: u32) -> Result<u32, TransportError> {
        let (target, body) =
            (format!("/monitor/tenants/{key}"), json!({ "memory_mib": memory_mib }));
        let thread = self.request_json("PUT", &target, &body)?["thread_id"].take();
        serde_json::from_value(thread).map_err(garbled)
    }

    fn put_json(&mut self, target: &str, body: &Value) -> Result<(), TransportError> {
        self.request_json("PUT", target, body).map(drop)
    }

    /// As [`Connection::request`], for a route that speaks JSON. An empty answer is `null`.
    pub fn request_json(
        &mut self,
        method: &str,
        target: &str,
        body: &Value,
    ) -> Result<Value, TransportError> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        match &self.request(method, target, body.as_bytes())?[..] {
            [] => Ok(Value::Null),
            answer => serde_json::from_slice(answer).map_err(garbled),
        }
    }

    /// Makes any request of the API, and gives the body of a successful answer.
    pub fn request(
        &mut self,
        method: &str,
        target: &str,
        body: &[u8],
    ) -> Result<Vec<u8>, TransportError> {
        let len = body.len();
        let head = format!(
            "{method} {target} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len}\r\n\r\n"
        );
        // One write for both, so that the server wakes once.
        let mut unsent = &mut [IoSlice::new(head.as_bytes()), IoSlice::new(body)][..];
        while !unsent.is_empty() {
            let sent = uninterrupted(|| self.0.write_vectored(unsent))?;
            IoSlice::advance_slices(&mut unsent, sent);
        }
        read_answer(&mut self.0)
    }
}

impl Transport for Connection {
    fn exchange(&mut self, message: Message) -> Result<Vec<u8>, TransportError> {
        match message {
            Message::Attest => self.request("GET", "/monitor/attestation", &[]),
            Message::Deploy(sealed) => self.request("PUT", "/monitor/deployments", sealed),
            Message::Restore(kept) => self.request("POST", "/monitor/deployments", kept),
            Message::Gateway(path) => {
                self.request("PUT", "/monitor/gateway", path_body(path)?.as_bytes())
            }
            Message::ExpireSessions => self.request("DELETE", "/monitor/sessions", &[]),
            Message::Withdraw(hash) => {
                self.request("DELETE", &format!("/monitor/deployments/{}", hex::encode(hash)), &[])
            }
            Message::LoadZygote { path, timeout } => {
                let target = format!("/monitor/zygotes?timeout_ms={}", timeout.as_millis());
                self.request("PUT", &target, path_body(path)?.as_bytes())
            }
            Message::LoadFunction(sealed) => self.request("PUT", "/monitor/functions", sealed),
            Message::OpenSession(hello) => self.request("POST", "/monitor/sessions", hello),
            Message::CloseSession(id) => {
                self.request("DELETE", &format!("/monitor/sessions/{}", hex::encode(id)), &[])
            }
            Message::Maintain { procedure, argument } => {
                self.request("POST", &format!("/monitor/maintenance/{procedure}"), argument)
            }
            Message::Call { sealed, timeout } => {
                let target = format!("/monitor/calls?timeout_ms={}", timeout.as_millis());
                self.request("POST", &target, sealed)
            }
        }
    }
}

/// The body of a request that names a file, such as `PUT /monitor/zygotes`.
pub fn path_body(path: &Path) -> Result<String, TransportError> {
    let path = path.to_str().ok_or_else(|| TransportError::Path(path.into()))?;
    Ok(json!({ "path": path }).to_string())
}

fn read_answer(stream: &mut impl Read) -> Result<Vec<u8>, TransportError> {
    let mut buffer = [0; MAX_HEAD_SIZE];
    let mut filled = 0;
    let head = loop {
        match uninterrupted(|| stream.read(&mut buffer[filled..]))? {
            0 => return Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
            read => filled += read,
        }
        match parse_head(&buffer[..filled])? {
            Some(head) => break head,
            None if filled == MAX_HEAD_SIZE => return Err(garbled("its head is too long")),
            None => {}
        }
    };

    let early = &buffer[head.len..filled];
    if early.len() > head.body_len {
        return Err(garbled("its body is longer than it says"));
    }
    let mut body = vec![0; head.body_len];
    body[..early.len()].copy_from_slice(early);
    stream.read_exact(&mut body[early.len()..])?;
    match head.status {
        200..300 => Ok(body),
        410 => Err(TransportError::Moved),
        _ => {
            let fault: Fault = serde_json::from_slice(&body).map_err(garbled)?;
            Err(TransportError::Refused(fault.fault_message))
        }
    }
}

/// `None` if more bytes are needed.
fn parse_head(bytes: &[u8]) -> Result<Option<Head>, TransportError> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut answer = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(len) = answer.parse(bytes).map_err(garbled)? else {
        return Ok(None);
    };
    let stated = answer.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
    let body_len = match stated {
        Some(header) => String::from_utf8_lossy(header.value).parse().map_err(garbled)?,
        None if answer.code == Some(204) => 0,
        None => return Err(garbled("it has no Content-Length")),
    };
    if body_len > MAX_MESSAGE_SIZE {
        return Err(garbled("its body is larger than any message"));
    }
    Ok(Some(Head { len, status: answer.code.unwrap_or_default(), body_len }))
}

fn garbled(reason: impl ToString) -> TransportError {
    TransportError::Garbled(reason.to_string())
}

fn uninterrupted(mut transfer: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match transfer() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(answer: &str) -> String {
        read_answer(&mut answer.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn an_answer_may_arrive_in_any_pieces() {
        let answer = b"HTTP/1.1 200 \r\ncontent-length: 5\r\n\r\nhello";
        for at in 0..answer.len() {
            let (first, second) = answer.split_at(at);
            assert_eq!(read_answer(&mut first.chain(second)).unwrap(), b"hello");
            assert!(read_answer(&mut &*first).is_err());
        }
        assert_eq!(read_answer(&mut &b"HTTP/1.1 204 \r\n\r\n"[..]).unwrap(), b"");
    }

    #[test]
    fn a_fault_is_passed_on_in_its_own_words() {
        let answer = "HTTP/1.1 400 \r\nContent-Length: 22\r\n\r\n{\"fault_message\":\"no\"}";
        assert_eq!(error(answer), "no");
    }

    #[test]
    fn a_hostile_answer_is_refused() {
        let ok = "HTTP/1.1 200 \r\n";
        assert!(error(&format!("{ok}Content-Length: 99999999999\r\n\r\n")).contains("larger"));
        assert!(error(&format!("{ok}Content-Length: 1\r\n\r\nab")).contains("longer"));
        assert!(error(&format!("{ok}Content-Length: -1\r\n\r\n")).contains("digit"));
        assert!(error(&format!("{ok}\r\n")).contains("no Content-Length"));
        assert!(error(&format!("{ok}A: {}", "a".repeat(MAX_HEAD_SIZE))).contains("too long"));
    }
}
