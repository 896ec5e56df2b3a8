//! `sev-config`: what makes a VM confidential.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use hex::FromHex;
use hushfire_protocol::{Digest, layout};
use hushfire_sev::check_policy;
use serde::{Deserialize, Serialize};

use super::Error;
use crate::input::{self, Input};

/// The most bytes in a confidential VM's kernel or initrd: all that can be staged.
pub const MAX_BOOT_FILE_SIZE: u64 = layout::WINDOW.end - layout::STAGING;

/// The SEV-SNP settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct SevConfig {
    /// Whether the VM is confidential. If not, no other field may be set.
    pub snp: bool,
    /// The guest policy.
    pub policy: Option<u64>,
    /// 32 bytes, in hex, that every attestation report repeats.
    pub host_data: Option<String>,
    /// A boot verifier to use in place of the embedded one.
    pub firmware_path: Option<PathBuf>,
    /// A file with the kernel's SHA-256, which the VMM then need not compute.
    pub kernel_hash_path: Option<PathBuf>,
    /// The same for the initrd.
    pub initrd_hash_path: Option<PathBuf>,
    /// Whether the VMM plays the hardware's part, which protects nothing.
    #[serde(default)]
    pub simulate: bool,
}

impl SevConfig {
    pub(super) const FIELDS: [&str; 7] = [
        "firmware_path",
        "host_data",
        "initrd_hash_path",
        "kernel_hash_path",
        "policy",
        "simulate",
        "snp",
    ];

    pub(crate) fn check(&self) -> Result<(), Error> {
        if !self.snp && *self != Self::default() {
            return Err(Error::SettingsWithoutSnp);
        }
        self.policy.map(check_policy).transpose()?;
        self.host_data().map(drop)
    }

    pub(crate) fn verifier(&self) -> Result<Cow<'static, [u8]>, Error> {
        let Some(path) = &self.firmware_path else { return Ok(hushfire_images::VERIFIER.into()) };
        let image = Input::new("firmware", path).read(layout::VERIFIER_MAX_SIZE);
        Ok(image.map_err(Error::Firmware)?.into())
    }

    /// The host data, which is zeros if it is not given.
    pub fn host_data(&self) -> Result<[u8; 32], Error> {
        let bytes = self.host_data.as_ref().map_or(Ok([0; 32]), FromHex::from_hex);
        bytes.map_err(|_| Error::HostData)
    }

    pub(crate) fn kernel_hash(&self) -> Result<Option<Digest>, Error> {
        self.kernel_hash_path
            .as_deref()
            .map(|path| read_hash("kernel's hash file", path))
            .transpose()
    }

    pub(crate) fn initrd_hash(&self) -> Result<Option<Digest>, Error> {
        self.initrd_hash_path
            .as_deref()
            .map(|path| read_hash("initrd's hash file", path))
            .transpose()
    }
}

/// Reads a hash file.
pub fn read_hash(role: &'static str, path: &Path) -> Result<Digest, Error> {
    let file = Input::new(role, path);
    let expected = "it must hold one SHA-256, as 32 bytes or as 64 hex digits";
    Ok(parse_hash(&file.read(1 << 16)?).ok_or_else(|| file.invalid(expected))?)
}

/// Reads a raw hash, or one line of hex as `sha256sum` and `openssl dgst` write it.
pub(super) fn parse_hash(bytes: &[u8]) -> Option<Digest> {
    if let Ok(raw) = bytes.try_into() {
        return Some(raw);
    }
    let text = input::text(bytes)?;
    // `sha256sum` starts the line with a backslash if the file's name needed escaping.
    let line = text.trim().trim_start_matches('\\');
    if line.contains('\n') {
        return None;
    }
    let words = line.split_whitespace();
    [words.clone().next()?, words.last()?].into_iter().find_map(|word| Digest::from_hex(word).ok())
}
