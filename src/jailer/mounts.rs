//! The table of mounted file systems, as the C library reads it.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub struct Mount {
    pub path: PathBuf,
    pub options: String,
}

impl Mount {
    pub fn has_option(&self, wanted: &str) -> bool {
        self.options.split(',').any(|option| option == wanted)
    }
}

/// Every mount of this kind of file system, oldest first.
pub fn of_kind(kind: &CStr) -> io::Result<Vec<Mount>> {
    // SAFETY: Both arguments are C strings that outlive the call.
    let table = unsafe { libc::setmntent(c"/proc/self/mounts".as_ptr(), c"re".as_ptr()) };
    if table.is_null() {
        return Err(io::Error::last_os_error());
    }
    let mut mounts = Vec::new();
    let mut line = vec![0; 2 * libc::PATH_MAX as usize];
    // SAFETY: `mntent` is integers and raw pointers, for which zeros are valid. The table is open
    // until `endmntent`. Each successful `getmntent_r` points the entry's fields at C strings
    // within `line`, whose length it is told, and they are copied before the next call.
    unsafe {
        let mut entry: libc::mntent = std::mem::zeroed();
        while !libc::getmntent_r(table, &mut entry, line.as_mut_ptr(), line.len() as _).is_null() {
            if CStr::from_ptr(entry.mnt_type) == kind {
                mounts.push(Mount {
                    path: OsStr::from_bytes(CStr::from_ptr(entry.mnt_dir).to_bytes()).into(),
                    options: CStr::from_ptr(entry.mnt_opts).to_string_lossy().into_owned(),
                });
            }
        }
        libc::endmntent(table);
    }
    Ok(mounts)
}
