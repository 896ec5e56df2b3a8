//! Resource limits.

use std::str::FromStr;

use crate::error::{Context, Error};
use crate::sys;

const FILE_SIZE: Resource = Resource { name: "fsize", number: libc::RLIMIT_FSIZE };
const OPEN_FILES: Resource = Resource { name: "no-file", number: libc::RLIMIT_NOFILE };
const DEFAULT: Limit = Limit { resource: OPEN_FILES, value: 2048 };

#[derive(Clone, Copy, PartialEq)]
struct Resource {
    name: &'static str,
    number: libc::__rlimit_resource_t,
}

/// One `--resource-limit`.
#[derive(Clone, Copy)]
pub struct Limit {
    resource: Resource,
    value: u64,
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let limit = text.split_once('=').and_then(|(name, value)| {
            let resource = [FILE_SIZE, OPEN_FILES].into_iter().find(|it| it.name == name)?;
            Some(Self { resource, value: value.parse().ok()? })
        });
        limit.ok_or("a limit is `fsize=NUMBER` or `no-file=NUMBER`")
    }
}

/// Sets both the soft and the hard limit of each resource, to the last value given for it.
pub fn apply(given: &[Limit]) -> Result<(), Error> {
    let last = |resource| given.iter().rfind(|limit| limit.resource == resource);
    let limits = [last(FILE_SIZE), last(OPEN_FILES).or(Some(&DEFAULT))];
    limits.into_iter().flatten().try_for_each(|Limit { resource, value }| {
        sys::set_limit(resource.number, *value)
            .cannot(|| format!("set the limit {}={value}", resource.name))
    })
}
