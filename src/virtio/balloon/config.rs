//! The balloon, as the API spells it.

use serde::{Deserialize, Serialize};

/// The body of `PUT /balloon`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct BalloonConfig {
    /// How much memory the guest is asked to give back.
    pub amount_mib: u32,
    /// Whether the guest may take from the balloon when it runs out.
    pub deflate_on_oom: bool,
    /// How often the guest is asked for statistics. Zero turns them off.
    #[serde(default)]
    pub stats_polling_interval_s: u16,
    /// Refused if true.
    #[serde(default)]
    pub free_page_hinting: bool,
    /// Refused if true.
    #[serde(default)]
    pub free_page_reporting: bool,
}

/// The body of `PATCH /balloon`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct BalloonUpdate {
    /// How much memory the guest is asked to give back.
    pub amount_mib: u32,
}

/// The body of `PATCH /balloon/statistics`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct StatisticsUpdate {
    /// How often the guest is asked for statistics.
    pub stats_polling_interval_s: u16,
}
