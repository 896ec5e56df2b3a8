//! HTTP/1.x on one connection, as Firecracker speaks it.
//!
//! A request that arrives whole costs one read, and its response one write.

use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::response::{Response, Status};

/// The most bytes in a request line and its headers.
const MAX_HEAD_SIZE: usize = 16 << 10;
const MAX_HEADERS: usize = 64;
/// The size of a new connection's buffer.
const BUFFER_SIZE: usize = 64 << 10;
/// A buffer that grew beyond this is given back after its request.
const MAX_KEPT_BUFFER_SIZE: usize = 4 << 20;
/// How long a closing connection waits for more of a request that it will not serve.
const LINGER: Duration = Duration::from_secs(1);

/// Why a connection yields no further request.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the connection is closed")]
    Closed,
    #[error("malformed HTTP request: {0}")]
    Syntax(#[from] httparse::Error),
    #[error("the request's headers are larger than the limit of {MAX_HEAD_SIZE} bytes")]
    HeadTooLarge,
    #[error("Content-Length must be given once, as a number")]
    ContentLength,
    #[error("Transfer-Encoding is not supported: send the body with a Content-Length")]
    TransferEncoding,
    #[error("the request's body of {len} bytes is larger than the limit of {limit} bytes")]
    BodyTooLarge { len: u64, limit: usize },
}

/// A request, borrowed from its connection's buffer.
pub struct Request<'a> {
    pub method: &'a str,
    /// The path, without the query.
    pub path: &'a str,
    pub query: &'a str,
    pub body: &'a [u8],
}

/// A request's line and headers. The ranges lie in the connection's buffer.
struct Head {
    method: Range<usize>,
    target: Range<usize>,
    body: Range<usize>,
    minor_version: u8,
    expects_continue: bool,
    keep_alive: bool,
}

pub struct Connection {
    stream: UnixStream,
    buffer: Vec<u8>,
    /// The bytes in the buffer that follow the last request.
    unread: Range<usize>,
    response_head: Vec<u8>,
    minor_version: u8,
    keep_alive: bool,
}

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        Self {
            stream,
            buffer: vec![0; BUFFER_SIZE],
            unread: 0..0,
            response_head: Vec::with_capacity(256),
            minor_version: 1,
            keep_alive: true,
        }
    }

    /// Waits for a whole request, whose body is at most `body_limit(path)` bytes.
    pub fn receive(&mut self, body_limit: fn(&str) -> usize) -> Result<Request<'_>, Error> {
        // After an error there is no telling where the next request starts.
        if !std::mem::take(&mut self.keep_alive) {
            return Err(Error::Closed);
        }
        if self.buffer.len() > MAX_KEPT_BUFFER_SIZE {
            self.replace_buffer(BUFFER_SIZE.max(self.unread.len()));
        }
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();

        let head = loop {
            match Head::parse(&self.buffer[..self.unread.end.min(MAX_HEAD_SIZE)], body_limit)? {
                Some(head) => break head,
                None if self.unread.end >= MAX_HEAD_SIZE => return Err(Error::HeadTooLarge),
                None => self.read()?,
            }
        };
        self.minor_version = head.minor_version;
        if head.expects_continue && self.unread.end < head.body.end {
            self.stream.write_all(b"HTTP/1.1 100 \r\n\r\n").map_err(|_| Error::Closed)?;
        }
        if self.buffer.len() < head.body.end {
            self.replace_buffer(head.body.end);
        }
        while self.unread.end < head.body.end {
            self.read()?;
        }
        self.unread.start = head.body.end;
        self.keep_alive = head.keep_alive;

        // `Head::parse` took these ranges from strings.
        let text = |range| str::from_utf8(&self.buffer[range]).unwrap_or_default();
        let (path, query) = split_target(text(head.target));
        Ok(Request { method: text(head.method), path, query, body: &self.buffer[head.body] })
    }

    /// Whether some of another request has been received already.
    pub fn has_more(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Answers the last request.
    pub fn send(&mut self, response: &Response) -> io::Result<()> {
        let head = &mut self.response_head;
        head.clear();
        let connection = if self.keep_alive { "keep-alive" } else { "close" };
        write!(head, "HTTP/1.{} {} \r\n", self.minor_version, response.status as u16)?;
        write!(head, "Server: Firecracker API\r\nConnection: {connection}\r\n")?;
        if response.status != Status::NoContent {
            let (kind, len) = (response.content_type, response.body.len());
            write!(head, "Content-Type: {kind}\r\nContent-Length: {len}\r\n")?;
        }
        head.extend_from_slice(b"\r\n");

        let mut parts = &mut [IoSlice::new(head), IoSlice::new(&response.body)][..];
        while !parts.is_empty() {
            match self.stream.write_vectored(parts) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut parts, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Answers, and accepts no further request.
    pub fn send_last(&mut self, response: &Response) -> io::Result<()> {
        self.keep_alive = false;
        self.send(response)?;
        self.stream.shutdown(Shutdown::Write)
    }

    /// Discards what the client still sends, so that it reads its answer and not a broken pipe.
    pub fn drain(mut self) -> io::Result<()> {
        self.stream.set_read_timeout(Some(LINGER))?;
        io::copy(&mut self.stream, &mut io::sink()).map(drop)
    }

    fn read(&mut self) -> Result<(), Error> {
        match self.stream.read(&mut self.buffer[self.unread.end..]) {
            Ok(len @ 1..) => self.unread.end += len,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return Err(Error::Closed),
        }
        Ok(())
    }

    /// A new zeroed buffer takes memory only as bytes arrive, whatever Content-Length claims.
    fn replace_buffer(&mut self, size: usize) {
        let mut buffer = vec![0; size];
        buffer[..self.unread.len()].copy_from_slice(&self.buffer[self.unread.clone()]);
        (self.buffer, self.unread) = (buffer, 0..self.unread.len());
    }
}

impl Head {
    /// Parses the head at the start of `bytes`, if all of it is there.
    fn parse(bytes: &[u8], body_limit: fn(&str) -> usize) -> Result<Option<Self>, Error> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let (httparse::Status::Complete(size), Some(method), Some(target), Some(minor_version)) =
            (request.parse(bytes)?, request.method, request.path, request.version)
        else {
            return Ok(None);
        };
        let header = |name: &'static str| {
            let named = request.headers.iter().filter(move |h| h.name.eq_ignore_ascii_case(name));
            named.map(|header| header.value)
        };
        let has = |name, value: &[u8]| header(name).any(|v| v.eq_ignore_ascii_case(value));

        if header("Transfer-Encoding").any(|value| !value.eq_ignore_ascii_case(b"identity")) {
            return Err(Error::TransferEncoding);
        }
        let mut lengths = header("Content-Length").map(|v| str::from_utf8(v).ok()?.parse().ok());
        let len: u64 = match (lengths.next(), lengths.next()) {
            (None, _) => 0,
            (Some(Some(len)), None) => len,
            _ => return Err(Error::ContentLength),
        };
        let limit = body_limit(split_target(target).0);
        if len > limit as u64 {
            return Err(Error::BodyTooLarge { len, limit });
        }

        let range = |part: &str| {
            let start = part.as_ptr().addr() - bytes.as_ptr().addr();
            start..start + part.len()
        };
        Ok(Some(Self {
            method: range(method),
            target: range(target),
            body: size..size + len as usize,
            minor_version,
            expects_continue: minor_version == 1 && has("Expect", b"100-continue"),
            keep_alive: !has("Connection", b"close"),
        }))
    }
}

/// Splits a request target, which may be a whole URL, into its path and query.
fn split_target(target: &str) -> (&str, &str) {
    let target = match target.strip_prefix("http://") {
        Some(rest) => rest.find('/').map_or("/", |start| &rest[start..]),
        None => target,
    };
    target.split_once('?').unwrap_or((target, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_survive_any_split_into_writes() {
        let mut rng = fastrand::Rng::with_seed(2);
        let sizes = [0, 1, 700, BUFFER_SIZE - 50, 3, BUFFER_SIZE, MAX_KEPT_BUFFER_SIZE + 1, 9, 0];
        let bodies = sizes.map(|len| vec![rng.u8(..); len]);
        let mut bytes = Vec::new();
        for (i, body) in bodies.iter().enumerate() {
            write!(bytes, "PUT /{i}?q HTTP/1.1\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();
            bytes.extend_from_slice(body);
        }
        for _ in 0..20 {
            let (mut client, server) = UnixStream::pair().unwrap();
            let (mut rest, mut rng) = (&bytes[..], rng.fork());
            std::thread::scope(|scope| {
                scope.spawn(move || {
                    while !rest.is_empty() {
                        let len = (1 << rng.u32(..20)).min(rest.len());
                        let (now, later) = rest.split_at(rng.usize(1..=len));
                        client.write_all(now).unwrap();
                        rest = later;
                    }
                });
                let mut connection = Connection::new(server);
                for (i, body) in bodies.iter().enumerate() {
                    let request = connection.receive(|_| usize::MAX).unwrap();
                    assert_eq!((request.method, request.query), ("PUT", "q"));
                    assert_eq!(request.path, format!("/{i}"));
                    assert!(request.body == body);
                }
                assert!(matches!(connection.receive(|_| 0), Err(Error::Closed)));
            });
        }
    }

    #[test]
    fn a_body_of_uncertain_length_is_refused() {
        let parse = |headers: &str| {
            let head = format!("PUT / HTTP/1.1\r\n{headers}\r\n\r\n");
            Head::parse(head.as_bytes(), |_| 10).map(|head| head.unwrap().body.len())
        };
        assert_eq!(parse("Content-Length: 10").unwrap(), 10);
        assert!(matches!(parse("Content-Length: 11"), Err(Error::BodyTooLarge { .. })));
        assert!(matches!(parse("Transfer-Encoding: chunked"), Err(Error::TransferEncoding)));
        for length in ["-1", "ten", "", "99999999999999999999999", "1\r\nContent-Length: 2"] {
            let result = parse(&format!("Content-Length: {length}"));
            assert!(matches!(result, Err(Error::ContentLength)), "{length:?}");
        }
    }
}
