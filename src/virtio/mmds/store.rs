//! The data, which the API writes and the guest reads.

use std::sync::{Mutex, MutexGuard};

use hushfire_host::sync::lock;
use serde_json::Value;

use super::Error;

/// One JSON value of limited size. After an error, it is as it was.
pub struct Store {
    limit: usize,
    data: Mutex<Option<Value>>,
}

impl Store {
    /// An empty store for at most `limit` bytes of JSON without white space.
    pub fn new(limit: usize) -> Self {
        Self { limit, data: Mutex::new(None) }
    }

    /// The data. Where there is none, clients expect an empty object.
    pub fn get(&self) -> Value {
        let data = self.lock().clone().filter(|data| !data.is_null());
        data.unwrap_or_else(|| Value::Object(Default::default()))
    }

    /// Replaces the data.
    pub fn put(&self, new: Value) -> Result<(), Error> {
        *self.lock() = Some(self.fitting(new)?);
        Ok(())
    }

    /// Applies a merge patch (RFC 7396).
    pub fn patch(&self, patch: &Value) -> Result<(), Error> {
        let mut data = self.lock();
        let mut new = data.clone().ok_or(Error::Empty)?;
        json_patch::merge(&mut new, patch);
        *data = Some(self.fitting(new)?);
        Ok(())
    }

    /// Looks at the part that a JSON pointer (RFC 6901) names, if there is one.
    pub(super) fn read<T>(&self, pointer: &str, look: impl FnOnce(&Value) -> T) -> Option<T> {
        self.lock().as_ref()?.pointer(pointer).map(look)
    }

    fn fitting(&self, data: Value) -> Result<Value, Error> {
        let size = data.to_string().len();
        if size <= self.limit { Ok(data) } else { Err(Error::Full(size, self.limit)) }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Value>> {
        lock(&self.data)
    }
}
