//! HTTP/1.x on one connection, as Firecracker speaks it.
//!
//! A request that arrives whole costs one read, and its response one write.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::head::{Head, split_target};
use super::response::{Response, Status};

/// The most bytes in a request line and its headers.
const MAX_HEAD_SIZE: usize = 16 << 10;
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
    BodyTooLarge { len: u64, limit: u64 },
    #[error("cannot store the request's body in the working directory: {0}")]
    Store(io::Error),
    #[error("Too many open connections")]
    NoSeat,
}

/// A request, borrowed from its connection's buffer.
pub struct Request<'a> {
    pub method: &'a str,
    /// The path, without the query.
    pub path: &'a str,
    pub query: &'a str,
    pub body: &'a [u8],
    /// The body instead, if it was stored.
    pub file: Option<File>,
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

    /// Waits for a request's head. Its body must be received next.
    pub fn receive_head(&mut self) -> Result<Head, Error> {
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
            match Head::parse(&self.buffer[..self.unread.end.min(MAX_HEAD_SIZE)])? {
                Some(head) => break head,
                None if self.unread.end >= MAX_HEAD_SIZE => return Err(Error::HeadTooLarge),
                None => self.read()?,
            }
        };
        self.minor_version = head.minor_version;
        Ok(head)
    }

    /// The request, without its body.
    pub fn preview(&self, head: &Head) -> Request<'_> {
        // `Head::parse` took these ranges from strings.
        let text = |range| str::from_utf8(&self.buffer[range]).unwrap_or_default();
        let (path, query) = split_target(text(head.target.clone()));
        Request { method: text(head.method.clone()), path, query, body: &[], file: None }
    }

    /// Waits for a body of at most `limit` bytes.
    pub fn receive_body(&mut self, head: Head, limit: usize) -> Result<Request<'_>, Error> {
        self.invite_body(&head, limit as u64)?;
        let body = head.size..head.size + head.body_len as usize;
        if self.buffer.len() < body.end {
            self.replace_buffer(body.end);
        }
        while self.unread.end < body.end {
            self.read()?;
        }
        self.unread.start = body.end;
        self.keep_alive = head.keep_alive;
        Ok(Request { body: &self.buffer[body], ..self.preview(&head) })
    }

    /// Streams a body of at most `limit` bytes to a file that has no name.
    pub fn store_body(&mut self, head: Head, limit: u64) -> Result<Request<'_>, Error> {
        // A jail has no /tmp, and its root, where the VMM works, is the VMM's own.
        let mut file = tempfile::tempfile_in(".").map_err(Error::Store)?;
        self.invite_body(&head, limit)?;
        let mut left = head.body_len as usize;
        loop {
            let part = head.size..self.unread.end.min(head.size + left);
            file.write_all(&self.buffer[part.clone()]).map_err(Error::Store)?;
            left -= part.len();
            if left == 0 {
                self.unread.start = part.end;
                break;
            }
            self.unread.end = head.size;
            self.read()?;
        }
        self.keep_alive = head.keep_alive;
        Ok(Request { file: Some(file), ..self.preview(&head) })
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
        if response.is_deprecated {
            head.extend_from_slice(b"Deprecation: true\r\n");
        }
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

    fn invite_body(&mut self, head: &Head, limit: u64) -> Result<(), Error> {
        if head.body_len > limit {
            return Err(Error::BodyTooLarge { len: head.body_len, limit });
        }
        if head.expects_continue && ((self.unread.end - head.size) as u64) < head.body_len {
            self.stream.write_all(b"HTTP/1.1 100 \r\n\r\n").map_err(|_| Error::Closed)?;
        }
        Ok(())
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

#[cfg(test)]
mod tests {
    use std::io::Seek;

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
            let (mut rest, mut stored, mut rng) = (&bytes[..], rng.fork(), rng.fork());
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
                    let head = connection.receive_head().unwrap();
                    let request = if stored.bool() {
                        connection.store_body(head, body.len() as u64).unwrap()
                    } else {
                        connection.receive_body(head, body.len()).unwrap()
                    };
                    let mut received = request.body.to_vec();
                    if let Some(mut file) = request.file {
                        file.rewind().unwrap();
                        file.read_to_end(&mut received).unwrap();
                    }
                    assert_eq!((request.method, request.query), ("PUT", "q"));
                    assert_eq!(request.path, format!("/{i}"));
                    assert!(received == *body);
                }
                assert!(matches!(connection.receive_head(), Err(Error::Closed)));
            });
        }
    }
}
