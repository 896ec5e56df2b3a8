//! The options that say whose reports to believe. Every command that checks one has them.

use std::ffi::{c_char, c_int};
use std::path::{Path, PathBuf};

use clap::Args;
use hushfire_client::remote::Trust;
use hushfire_client::{Amd, Demands, KeyService, Root, TcbFloor};
use hushfire_sev::{CertificateError, RevocationList};
use hushfire_vmm::input::{self, Input};

use crate::failure::Failure;

#[derive(Args)]
#[command(next_help_heading = "Trust")]
pub struct TrustArgs {
    /// Accept simulated SEV-SNP, which protects nothing, and refuse the real thing
    #[arg(long, conflicts_with_all = ["cert", "fetch_cert", "crl", "fetch_crl"])]
    pub simulate: bool,
    /// The VCEK that signs the report, or a VLEK and its issuer, as PEM or DER. May be repeated
    #[arg(long, value_name = "FILE")]
    cert: Vec<PathBuf>,
    /// Get the VCEK, or a VLEK's issuer, from AMD's key service, and cache it
    #[arg(long)]
    fetch_cert: bool,
    /// AMD's revocation list, as PEM or DER. May be repeated
    #[arg(long, value_name = "FILE")]
    crl: Vec<PathBuf>,
    /// Get the revocation list from AMD's key service, and cache it until it expires
    #[arg(long)]
    fetch_crl: bool,
    /// The key service to fetch from
    #[arg(long, value_name = "URL", default_value = KeyService::AMD)]
    key_service: String,
    /// Refuse older firmware, as in snp=24,microcode=219 (also fmc, boot_loader, tee)
    #[arg(long, value_name = "VERSIONS")]
    pub min_tcb: Option<TcbFloor>,
}

impl TrustArgs {
    /// Reads the files. Nothing is fetched before there is a report.
    pub fn root(&self) -> Result<Root, Failure> {
        if self.simulate {
            return Ok(Root::Simulator);
        }
        if self.fetch_cert || self.fetch_crl {
            use_builtin_resolvers();
        }
        let service = |asked: bool| asked.then(|| KeyService::new(&self.key_service));
        let mut amd = Amd {
            fetch_certificates: service(self.fetch_cert),
            fetch_lists: service(self.fetch_crl),
            ..Amd::default()
        };
        for path in &self.cert {
            read("certificate", path, |bytes| amd.add_certificates(bytes))?;
        }
        for path in &self.crl {
            amd.lists.extend(read("revocation list", path, RevocationList::parse_all)?);
        }
        Ok(Root::Amd(amd.into()))
    }

    /// The floor of a command that hands a secret over, for which that cannot be left out.
    pub fn required_floor(&self) -> Result<TcbFloor, Failure> {
        if self.has_certificates() && self.min_tcb.is_none() {
            return Err(Failure::usage(
                "give the oldest firmware to accept with --min-tcb: \
                 AMD also certifies firmware with known flaws",
            ));
        }
        Ok(self.min_tcb.unwrap_or_default())
    }

    pub fn trust(&self) -> Result<Trust, Failure> {
        let demands = Demands { tcb_floor: self.min_tcb.unwrap_or_default(), ..Demands::default() };
        Ok(Trust { root: self.root()?, demands })
    }

    pub fn has_certificates(&self) -> bool {
        self.fetch_cert || !self.cert.is_empty()
    }

    pub fn checks_revocation(&self) -> bool {
        self.fetch_crl || !self.crl.is_empty()
    }
}

/// This program is static, and would not survive loading the host's other name services.
pub fn use_builtin_resolvers() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // SAFETY: glibc's `nss.h` declares it so, and it only reads the two strings. No lookup is under
    // way, since commands call this before they start a thread.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}

fn read<T>(
    role: &'static str,
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, CertificateError>,
) -> Result<T, Failure> {
    let file = Input::new(role, path);
    let bytes = file.read_small()?;
    let text = input::text(&bytes);
    parse(text.as_deref().map_or(&bytes, str::as_bytes)).map_err(|error| match error {
        CertificateError::Encoding(_) => file.invalid(error).into(),
        _ => Failure::Trust(format!("{path:?}: {error}")),
    })
}

/// Reads exactly `N` bytes in hex, in either case.
pub fn hex_bytes<const N: usize>(text: &str) -> Result<[u8; N], String> {
    let (text, mut bytes) = (text.trim(), [0; N]);
    hex::decode_to_slice(text.strip_prefix("0x").unwrap_or(text), &mut bytes)
        .map(|()| bytes)
        .map_err(|_| format!("it must be {} hex digits", 2 * N))
}
