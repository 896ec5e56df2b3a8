//! A registry in memory that gives tokens for a password, and can be made to fail or to lie.

use std::collections::HashMap;
use std::io::Read;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use oxhttp::Server;
use oxhttp::model::{Body, Request, Response};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::common::free_address;

/// "user:password".
const LOGIN: &str = "dXNlcjpwYXNzd29yZA==";

pub struct Registry {
    pub address: SocketAddr,
    contents: Arc<Mutex<Contents>>,
}

#[derive(Default)]
pub struct Contents {
    /// Manifests too, by digest.
    pub blobs: HashMap<String, Vec<u8>>,
    pub is_down: bool,
    pub uploaded: usize,
    /// The scheme and host that it sends uploads to, if not its own.
    pub upload_host: String,
    pub has_seen_password: bool,
}

impl Registry {
    pub fn start() -> Self {
        let (address, contents) = (free_address(), Arc::<Mutex<Contents>>::default());
        let shared = contents.clone();
        let server = Server::new(move |request| shared.lock().unwrap().respond(address, request));
        server.bind(address).spawn().unwrap();
        Self { address, contents }
    }

    pub fn url(&self) -> String {
        format!("http://{}/team/functions", self.address)
    }

    pub fn logins(&self) -> String {
        json!({"auths": {self.address.to_string(): {"auth": LOGIN}}}).to_string()
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }
}

impl Contents {
    fn respond(&mut self, address: SocketAddr, request: &mut Request<Body>) -> Response<Body> {
        let mut body = Vec::new();
        request.body_mut().read_to_end(&mut body).unwrap();
        let authorization = request.headers().get("authorization").map(|it| it.to_str().unwrap());
        let (head, target) =
            (Response::builder(), request.uri().path_and_query().unwrap().as_str());
        let (head, body) = match (request.method().as_str(), target.rsplit('/').next().unwrap()) {
            _ if self.is_down => (head.status(503), Vec::new()),
            ("GET", "token?service=test") if authorization == Some(&format!("Basic {LOGIN}")) => {
                self.has_seen_password = true;
                (head, br#"{"token": "granted"}"#.into())
            }
            _ if authorization != Some("Bearer granted") => {
                let challenge = format!(r#"Bearer realm="http://{address}/token",service="test""#);
                (head.status(401).header("www-authenticate", challenge), Vec::new())
            }
            ("POST", _) => {
                let place = format!("{}/upload?state=1", self.upload_host);
                (head.status(202).header("location", place), Vec::new())
            }
            ("PUT", _) => {
                let digest = format!("sha256:{}", hex::encode(Sha256::digest(&body)));
                assert!(
                    target.contains("/manifests/")
                        || target.ends_with(&format!("&digest={digest}"))
                );
                self.uploaded += body.len();
                self.blobs.insert(digest, body);
                (head.status(201), Vec::new())
            }
            (method, digest) => match self.blobs.get(digest) {
                Some(blob) => (head, if method == "GET" { blob.clone() } else { Vec::new() }),
                None => (head.status(404), Vec::new()),
            },
        };
        head.body(body.into()).unwrap()
    }
}
