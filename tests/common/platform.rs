//! What runs a test's confidential VMs: the simulator, or under `cargo xtask test --hardware` the chip.

use std::env;
use std::ffi::OsString;

use hushfire_client::{Amd, KeyService, Root};

/// Set on hardware, to the path of the chip's certificate, or to nothing to get that from AMD.
fn hardware() -> Option<OsString> {
    env::var_os("HUSHFIRE_TEST_HARDWARE")
}

pub fn is_simulated() -> bool {
    hardware().is_none()
}

/// Who vouches for those VMs.
pub fn root() -> Root {
    let Some(certificate) = hardware() else { return Root::Simulator };
    let mut amd = Amd::default();
    if certificate.is_empty() {
        amd.fetch_certificates = Some(KeyService::new(KeyService::AMD));
    } else {
        amd.add_certificates(&std::fs::read(certificate).unwrap()).unwrap();
    }
    Root::Amd(amd.into())
}

/// The same, as options of `hushfire`. They accept any firmware.
pub fn trust_options() -> Vec<OsString> {
    let Some(certificate) = hardware() else { return vec!["--simulate".into()] };
    let source = if certificate.is_empty() {
        ["--fetch-cert".into(), "--fetch-crl".into()]
    } else {
        ["--cert".into(), certificate]
    };
    [source, ["--min-tcb".into(), "snp=0".into()]].concat()
}
