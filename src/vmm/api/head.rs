//! What comes before a request's body.

use std::ops::Range;

use super::http::Error;

const MAX_HEADERS: usize = 64;

/// A request's line and headers. The ranges lie in the connection's buffer.
pub struct Head {
    pub method: Range<usize>,
    pub target: Range<usize>,
    pub size: usize,
    pub body_len: u64,
    pub minor_version: u8,
    pub expects_continue: bool,
    pub keep_alive: bool,
}

impl Head {
    /// Parses the head at the start of `bytes`, if all of it is there.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Error> {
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
        let body_len = match (lengths.next(), lengths.next()) {
            (None, _) => 0,
            (Some(Some(len)), None) => len,
            _ => return Err(Error::ContentLength),
        };

        let range = |part: &str| {
            let start = part.as_ptr().addr() - bytes.as_ptr().addr();
            start..start + part.len()
        };
        Ok(Some(Self {
            method: range(method),
            target: range(target),
            size,
            body_len,
            minor_version,
            expects_continue: minor_version == 1 && has("Expect", b"100-continue"),
            keep_alive: !has("Connection", b"close"),
        }))
    }
}

/// Splits a request target, which may be a whole URL, into its path and query.
pub fn split_target(target: &str) -> (&str, &str) {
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
    fn a_body_of_uncertain_length_is_refused() {
        let parse = |headers: &str| {
            let head = format!("PUT / HTTP/1.1\r\n{headers}\r\n\r\n");
            Head::parse(head.as_bytes()).map(|head| head.unwrap().body_len)
        };
        assert_eq!(parse("Content-Length: 10").unwrap(), 10);
        assert!(matches!(parse("Transfer-Encoding: chunked"), Err(Error::TransferEncoding)));
        for length in ["-1", "ten", "", "99999999999999999999999", "1\r\nContent-Length: 2"] {
            let result = parse(&format!("Content-Length: {length}"));
            assert!(matches!(result, Err(Error::ContentLength)), "{length:?}");
        }
    }
}
