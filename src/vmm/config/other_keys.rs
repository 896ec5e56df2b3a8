//! The config file's top-level keys that configure nothing.
//!
//! Firecracker ignores a key that it does not know. Here that could boot a VM unprotected because
//! of a typing mistake, so a key that may stand for `sev-config` is an error.

use serde_json::{Map, Value};

use super::{Error, SevConfig};

/// Firecracker's lists that this release lacks. They may be empty.
const UNSUPPORTED_LISTS: [&str; 1] = ["pmem"];
/// Firecracker's sections that this release lacks. They may be null.
const UNSUPPORTED_SECTIONS: [&str; 2] = ["cpu-config", "memory-hotplug"];

/// Refuses a key that asks for something, and warns of one that means nothing.
pub(super) fn check(key: &str, value: &Value) -> Result<(), Error> {
    if UNSUPPORTED_LISTS.contains(&key) || UNSUPPORTED_SECTIONS.contains(&key) {
        let unused = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        return if unused { Ok(()) } else { Err(Error::Unsupported(key.to_owned())) };
    }
    if concerns_sev(key) || holds_sev_fields(value) {
        return Err(Error::MisspeltSevConfig(key.to_owned()));
    }
    log::warn!("Ignoring the config file's unknown key {key:?}");
    Ok(())
}

/// Each unsupported key, with the value that says that it is not in use.
pub(super) fn unused() -> Map<String, Value> {
    let lists = UNSUPPORTED_LISTS.map(|key| (key.to_owned(), Value::Array(Vec::new())));
    let sections = UNSUPPORTED_SECTIONS.map(|key| (key.to_owned(), Value::Null));
    lists.into_iter().chain(sections).collect()
}

fn concerns_sev(key: &str) -> bool {
    let key = key.to_lowercase();
    SevConfig::FIELDS.contains(&key.as_str())
        || strsim::damerau_levenshtein(&key, "sev-config") <= 2
}

fn holds_sev_fields(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.keys().any(|key| concerns_sev(key)),
        Value::Array(items) => items.iter().any(holds_sev_fields),
        _ => false,
    }
}
