//! AMD's Key Distribution Service, and a cache of its answers.
//!
//! Neither is trusted: what comes from either is checked against the pinned roots on every use.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hushfire_sev::{
    Certificate, ClaimedKey, Endorsement, KeyKind, Product, Report, RevocationList, Roots, Tcb,
};
use tempfile::NamedTempFile;
use ureq::Agent;

use crate::{Error, web};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_SIZE: u64 = 1 << 20;

/// Why something could not be fetched.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    /// The service did not give it.
    #[error("cannot fetch {what} from {service}: {cause}")]
    Request {
        /// What was asked for.
        what: &'static str,
        /// Of whom.
        service: String,
        /// What went wrong.
        cause: ureq::Error,
    },
    /// There is nothing to ask for.
    #[error("cannot fetch the VCEK: the host has hidden its chip's ID from the report")]
    HiddenChip,
    /// Its address at the service is not known.
    #[error("cannot fetch the VCEK: the report's processor is not a Milan, a Genoa or a Turin")]
    UnknownProcessor,
}

/// A key service, and where its answers are kept.
#[derive(Clone)]
pub struct KeyService {
    /// What comes before `/vcek/v1`.
    pub url: String,
    /// A directory, which is made when it is needed.
    pub cache: Option<PathBuf>,
}

impl KeyService {
    /// AMD's own.
    pub const AMD: &str = "https://kdsintf.amd.com";

    /// The service at `url`, with the user's cache.
    pub fn new(url: &str) -> Self {
        let cache = hushfire_host::cache_directory().map(|cache| cache.join("key-service-v1"));
        Self { url: url.trim_end_matches('/').to_owned(), cache }
    }

    /// The VCEK that signed `report`.
    pub(crate) fn vcek(
        &self,
        report: &Report,
        roots: &Roots,
        now: SystemTime,
    ) -> Result<Endorsement, Error> {
        let paths: Vec<_> =
            report.products().iter().map(|&it| vcek_path(report, it)).collect::<Result<_, _>>()?;
        let read = |bytes: &[u8]| {
            let key = ClaimedKey::new(Certificate::parse_all(bytes)?.remove(0))?;
            Ok(roots.endorse(&key, &[], now)?)
        };
        if let Some(cached) = paths.iter().find_map(|path| self.cached(path, read)) {
            return Ok(cached);
        }
        // Only a key that has signed is kept, so made-up reports cannot fill the cache.
        let signer = |bytes: &[u8]| {
            let endorsement = read(bytes)?;
            report.check_signed_with(endorsement.key())?;
            Ok(endorsement)
        };
        let mut attempts = paths.iter().map(|path| self.fetch("the VCEK", path, signer));
        let first = attempts.next().ok_or(FetchError::UnknownProcessor)?;
        first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))
    }

    /// Checks the chain of a VLEK with the issuer that the service has for it.
    pub(crate) fn endorse_vlek(
        &self,
        key: &ClaimedKey,
        roots: &Roots,
        now: SystemTime,
    ) -> Result<Endorsement, Error> {
        self.get(
            "the VLEK's issuer",
            &format!("{}/cert_chain", directory(key)),
            |bytes: &[u8]| Ok(roots.endorse(key, &Certificate::parse_all(bytes)?, now)?),
        )
    }

    /// The list of the root of `endorsement`. It is kept until it expires.
    pub(crate) fn revocation_list(
        &self,
        endorsement: &Endorsement,
        now: SystemTime,
    ) -> Result<RevocationList, Error> {
        let path = format!("{}/crl", directory(endorsement.key()));
        self.get("the revocation list", &path, |bytes: &[u8]| {
            let list = RevocationList::parse_all(bytes)?.remove(0);
            list.check_genuine(endorsement, now)?;
            Ok(list)
        })
    }

    fn get<T>(&self, what: &'static str, path: &str, read: impl Check<T>) -> Result<T, Error> {
        self.cached(path, read).map_or_else(|| self.fetch(what, path, read), Ok)
    }

    fn cached<T>(&self, path: &str, read: impl Check<T>) -> Option<T> {
        read(&fs::read(self.cache.as_ref()?.join(file_name(path))).ok()?).ok()
    }

    fn fetch<T>(&self, what: &'static str, path: &str, read: impl Check<T>) -> Result<T, Error> {
        let failed = |cause| FetchError::Request { what, service: self.url.clone(), cause };
        let bytes = self.download(path).map_err(failed)?;
        let value = read(&bytes)?;
        if let Some(cache) = &self.cache {
            // A cache that cannot be written only costs another request.
            let _ = store(cache, &file_name(path), &bytes);
        }
        Ok(value)
    }

    fn download(&self, path: &str) -> Result<Vec<u8>, ureq::Error> {
        let agent: Agent = web::config(&self.url)?.timeout_global(Some(TIMEOUT)).build().into();
        let mut answer = agent.get(format!("{}/{path}", self.url)).call()?;
        answer.body_mut().with_config().limit(MAX_ANSWER_SIZE).read_to_vec()
    }
}

/// Parses and checks an answer.
trait Check<T>: Fn(&[u8]) -> Result<T, Error> + Copy {}
impl<T, F: Fn(&[u8]) -> Result<T, Error> + Copy> Check<T> for F {}

fn directory(key: &ClaimedKey) -> String {
    let kind = if key.kind() == KeyKind::Vcek { "vcek" } else { "vlek" };
    format!("{kind}/v1/{}", key.product())
}

fn vcek_path(report: &Report, product: Product) -> Result<String, FetchError> {
    let id = report.chip_id(product);
    if id.iter().all(|&byte| byte == 0) {
        return Err(FetchError::HiddenChip);
    }
    let Tcb { fmc, boot_loader, tee, snp, microcode } = report.tcb(product);
    let fmc = if product == Product::Turin { format!("fmcSPL={fmc}&") } else { String::new() };
    let versions = format!("blSPL={boot_loader}&teeSPL={tee}&snpSPL={snp}&ucodeSPL={microcode}");
    Ok(format!("vcek/v1/{product}/{}?{fmc}{versions}", hex::encode(id)))
}

fn file_name(path: &str) -> String {
    path.replace(['/', '?', '&'], "-")
}

fn store(cache: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(cache)?;
    let mut file = NamedTempFile::new_in(cache)?;
    file.write_all(bytes)?;
    file.persist(cache.join(name))?;
    Ok(())
}
