//! The jail's `/dev` and `/run`.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, lchown};
use std::path::Path;

use libc::{dev_t, makedev};

use crate::arguments::Owner;
use crate::error::{Context, Error};
use crate::{root, sys};

const DIRECTORIES: [&str; 3] = ["/dev", "/dev/net", "/run"];
/// Devices whose numbers are the same on every Linux.
const FIXED: [(&str, dev_t); 3] = [
    ("/dev/kvm", makedev(10, 232)),
    ("/dev/net/tun", makedev(10, 200)),
    ("/dev/urandom", makedev(1, 9)),
];
/// Devices that not every host has, and that are numbered as it boots.
const OPTIONAL: [&str; 2] = ["/dev/sev", "/dev/userfaultfd"];

/// The character devices that a jail gets.
pub struct Devices(Vec<(&'static str, dev_t)>);

impl Devices {
    /// Looks at the host's.
    pub fn survey() -> Self {
        let present = OPTIONAL.into_iter().filter_map(|path| {
            let node = fs::metadata(path).ok()?;
            node.file_type().is_char_device().then(|| (path, node.rdev()))
        });
        Self(FIXED.into_iter().chain(present).collect())
    }

    /// Creates them under the present root.
    pub fn create(self, owner: Owner) -> Result<(), Error> {
        let action = |path| move || format!("create {path} in the jail");
        for path in DIRECTORIES {
            root::make_directory(Path::new(path), owner).cannot(action(path))?;
        }
        self.0.into_iter().try_for_each(|(path, number)| {
            sys::make_character_device(Path::new(path), number)
                .and_then(|()| lchown(path, Some(owner.uid), Some(owner.gid)))
                .cannot(action(path))
        })
    }
}
