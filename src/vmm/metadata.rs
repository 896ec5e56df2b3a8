//! The metadata service's data, as the command line gives it.

use std::path::Path;

use hushfire_virtio::mmds::Store;

use crate::input::{self, FileError, Input};

/// The limit does not count white space, which a file may have plenty of.
const WHITE_SPACE: u64 = 16 << 20;

/// A store for `limit` bytes, which holds the JSON in `file`.
pub fn store(limit: u32, file: Option<&Path>) -> Result<Store, FileError> {
    let store = Store::new(limit as usize);
    if let Some(file) = file.map(|path| Input::new("metadata file", path)) {
        let data = input::json(&file.read_stream(u64::from(limit) + WHITE_SPACE)?);
        store.put(data.map_err(|why| file.invalid(why))?).map_err(|why| file.invalid(why))?;
    }
    Ok(store)
}
