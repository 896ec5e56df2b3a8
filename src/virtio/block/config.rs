//! A drive, as the API spells it.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};

use super::Error;
use super::disk::Disk;
use crate::rate_limiter::RateLimiterConfig;

/// The body of `PUT /drives/{id}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct DriveConfig {
    /// The drive's name in the API.
    pub drive_id: String,
    /// The partition that holds the root file system, if not the whole drive does.
    pub partuuid: Option<String>,
    /// Whether the guest's kernel mounts it as its root.
    pub is_root_device: bool,
    /// Whether the guest can make its writes durable.
    #[serde(default)]
    pub cache_type: CacheType,
    /// Whether writes are refused.
    #[serde(default, deserialize_with = "default_if_null")]
    pub is_read_only: bool,
    /// The file or block device that holds the contents.
    pub path_on_host: Option<PathBuf>,
    /// Limits the guest's requests.
    #[serde(serialize_with = "RateLimiterConfig::serialize_in_force")]
    pub rate_limiter: Option<RateLimiterConfig>,
    /// How the host does the I/O.
    #[serde(default, deserialize_with = "default_if_null")]
    pub io_engine: IoEngine,
    /// A vhost-user back end, which is refused.
    pub socket: Option<PathBuf>,
}

/// What a guest's flush does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum CacheType {
    /// Nothing: writes reach the host's page cache, and survive the VMM but not the host.
    #[default]
    Unsafe,
    /// It waits for the host's storage.
    Writeback,
}

/// How the host does a drive's I/O.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum IoEngine {
    /// One blocking system call at a time.
    #[default]
    Sync,
    /// Many requests at once, through io_uring.
    Async,
}

/// The body of `PATCH /drives/{id}`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct DriveUpdate {
    /// The drive to change.
    pub drive_id: String,
    /// New contents, or the same file with a new size.
    pub path_on_host: Option<PathBuf>,
    /// The buckets to replace.
    pub rate_limiter: Option<RateLimiterConfig>,
}

impl DriveConfig {
    /// Checks that the contents can be opened.
    pub fn check_file(&self) -> Result<(), Error> {
        self.open().map(drop)
    }

    /// Records an update that the device has taken.
    pub fn apply(&mut self, update: DriveUpdate) {
        self.path_on_host = update.path_on_host.or(self.path_on_host.take());
        RateLimiterConfig::merge(&mut self.rate_limiter, update.rate_limiter);
    }

    pub(super) fn open(&self) -> Result<Disk, Error> {
        Disk::open(self.path_on_host.as_ref().ok_or(Error::NoPath)?, self.is_read_only)
    }
}

fn default_if_null<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    value: D,
) -> Result<T, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}
