//! One repository of an OCI registry (OCI Distribution Specification 1.1). It is not trusted: all
//! that is read from it is asked for by a digest that the provider has signed.

mod artifact;
mod digest;
mod login;

use std::fmt::{self, Display};
use std::io::{self, Read};
use std::sync::Mutex;
use std::time::Duration;

use hushfire_host::sync::lock;
use hushfire_protocol::Digest;
use ureq::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use ureq::http::request::Builder;
use ureq::http::{Request, Response, StatusCode, Uri};
use ureq::{Agent, AsSendBody, Body, ResponseExt};

pub use self::artifact::{Artifact, Descriptor};
pub use self::login::Logins;
use crate::{Error, web};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long it may be silent. It may have to move a large upload before it answers.
const SILENCE: Duration = Duration::from_secs(120);
/// In bytes a second. One that trickles would hold up the withdrawals that come after it.
const SLOWEST: u64 = 1 << 20;
const MAX_COMPLAINT: u64 = 1024;

/// The way to a repository.
pub struct Registry {
    /// The scheme and the host.
    origin: String,
    repository: String,
    agent: Agent,
    /// The user's name and password, as a header's value.
    login: Option<String>,
    /// What answered its last challenge.
    authorization: Mutex<Option<String>>,
}

impl Registry {
    /// The repository at `url`, which is HTTPS unless it says otherwise.
    pub fn new(url: &str, logins: &Logins) -> Result<Self, Error> {
        let whole = if url.contains("://") { url.into() } else { format!("https://{url}") };
        let wrong = || Error::input("a registry is named like registry.example.org/team/functions");
        let (uri, host) = web::parse(&whole).ok_or_else(wrong)?;
        let repository = uri.path().trim_matches('/');
        let is_allowed = |it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-' | b'/');
        if repository.is_empty() || !repository.bytes().all(is_allowed) {
            return Err(wrong());
        } else if host.as_str().contains('@') {
            return Err(Error::input("a registry's password goes in a file, and not in its URL"));
        }
        let origin = format!("{}://{host}", uri.scheme_str().unwrap_or_default());
        let login = logins.of(&format!("{host}/{repository}"));
        if login.is_some() && web::is_exposed(&uri) {
            return Err(Error::input(format!("the password would reach {origin} in the clear")));
        }
        let config = web::config(&origin).map_err(Error::input)?.http_status_as_error(false);
        let config = config.timeout_connect(Some(CONNECT_TIMEOUT));
        let config = config.timeout_recv_response(Some(SILENCE)).timeout_recv_body(Some(SILENCE));
        let config = config.timeout_per_read(Some(SILENCE)).timeout_per_write(Some(SILENCE));
        let (agent, authorization) = (config.build().into(), Mutex::default());
        Ok(Self { origin, repository: repository.into(), agent, login, authorization })
    }

    /// A blob's contents, which are checked.
    pub fn blob(&self, blob: &Descriptor) -> io::Result<Vec<u8>> {
        self.checked("blobs", &blob.digest, blob.size)
    }

    /// The same as they arrive, and unchecked: for a zygote image, which has hashes of its own.
    pub fn stream(&self, blob: &Descriptor) -> io::Result<impl Read + use<>> {
        self.get("blobs", &blob.digest, blob.size)
    }

    fn checked(&self, kind: &str, wanted: &Digest, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.get(kind, wanted, limit)?.read_to_end(&mut bytes).map_err(|why| self.failure(why))?;
        let altered = || self.failure(format_args!("{} has been altered", digest::name(wanted)));
        (digest::of(&bytes) == *wanted).then_some(bytes).ok_or_else(altered)
    }

    fn get(&self, kind: &str, wanted: &Digest, limit: u64) -> io::Result<impl Read + use<>> {
        let url = self.url(kind, wanted);
        let request = || Ok((Request::get(&url).header(ACCEPT, format!("{MANIFEST}, */*")), ()));
        Ok(self.accepted(self.send(limit, request)?)?.into_body().into_reader().take(limit))
    }

    /// Uploads what `open` gives, unless the repository has it.
    fn push<B: AsSendBody>(
        &self,
        blob: &Descriptor,
        open: impl Fn() -> io::Result<B>,
    ) -> io::Result<()> {
        let url = self.url("blobs", &blob.digest);
        if self.send(0, || Ok((Request::head(&url), ())))?.status().is_success() {
            return Ok(());
        }
        let uploads = format!("{}/v2/{}/blobs/uploads/", self.origin, self.repository);
        let begun = self.accepted(self.send(0, || Ok((Request::post(&uploads), &[][..])))?)?;
        let place = begun.headers().get(LOCATION).and_then(|it| it.to_str().ok());
        let place = place.ok_or_else(|| self.failure("it names no place for an upload"))?;
        let origin = if place.starts_with('/') { &self.origin } else { "" };
        let separator = if place.contains('?') { '&' } else { '?' };
        let url = format!("{origin}{place}{separator}digest={}", digest::name(&blob.digest));
        let request = || Request::put(&url).header(CONTENT_TYPE, "application/octet-stream");
        self.accepted(self.send(0, || Ok((request(), open()?)))?).map(drop)
    }

    fn push_manifest(&self, tag: &str, json: &[u8]) -> io::Result<()> {
        let url = format!("{}/v2/{}/manifests/{tag}", self.origin, self.repository);
        let request = || Ok((Request::put(&url).header(CONTENT_TYPE, MANIFEST), json));
        self.accepted(self.send(0, request)?).map(drop)
    }

    fn url(&self, kind: &str, digest: &Digest) -> String {
        format!("{}/v2/{}/{kind}/{}", self.origin, self.repository, digest::name(digest))
    }

    /// Sends a request whose answer has about `size` bytes, and once more if it is challenged.
    fn send<B: AsSendBody>(
        &self,
        size: u64,
        request: impl Fn() -> io::Result<(Builder, B)>,
    ) -> io::Result<Response<Body>> {
        let remembered = || lock(&self.authorization);
        let attempt = || {
            let (mut head, body) = request()?;
            // An upload may be sent to another host, which is not to have the credential.
            let is_ours = head.uri_ref().is_some_and(|uri| self.is_at(uri));
            if let Some(value) = remembered().as_ref().filter(|_| is_ours) {
                head = head.header(AUTHORIZATION, value);
            }
            let request = head.body(body).map_err(|error| self.failure(error))?;
            let limit = Some(SILENCE + Duration::from_secs(size / SLOWEST));
            let request = self.agent.configure_request(request).timeout_recv_body(limit).build();
            self.agent.run(request).map_err(|error| self.failure(error))
        };
        let answer = attempt()?;
        let challenge = answer.headers().get(WWW_AUTHENTICATE).and_then(|it| it.to_str().ok());
        // Another host could name itself as the service that takes the password.
        let is_ours = answer.status() == StatusCode::UNAUTHORIZED && self.is_at(answer.get_uri());
        let Some(challenge) = challenge.filter(|_| is_ours) else {
            return Ok(answer);
        };
        let value = login::respond(&self.agent, challenge, self.login.as_deref());
        *remembered() = Some(value.map_err(|why| self.failure(why))?);
        attempt()
    }

    fn is_at(&self, uri: &Uri) -> bool {
        uri.to_string().strip_prefix(&self.origin).is_some_and(|it| it.starts_with('/'))
    }

    fn accepted(&self, answer: Response<Body>) -> io::Result<Response<Body>> {
        let (status, mut said) = (answer.status(), Vec::new());
        if status.is_success() {
            return Ok(answer);
        }
        // The status says enough without it.
        let _ = answer.into_body().into_reader().take(MAX_COMPLAINT).read_to_end(&mut said);
        Err(self.failure(format_args!("{status}: {:?}", String::from_utf8_lossy(&said).trim())))
    }

    fn failure(&self, why: impl Display) -> io::Error {
        io::Error::other(format!("{self}: {why}"))
    }
}

impl Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the registry {}/{}", self.origin, self.repository)
    }
}
