//! The command to run, written as a script for the lab's shell.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::{env, path};

use crate::{Error, cannot};

/// A tmpfs that `init.sh` mounts. It lies in the lab's own `/dev`, so it hides no host file.
const TMPDIR: &str = "/dev/tmp";

/// The script that `init.sh` runs, with the command's output and errors on descriptors 4 and 5.
pub fn script(command: &Command) -> Result<Vec<u8>, Error> {
    // The shell stays as process 1 of the namespace: as that, the command would ignore signals.
    let before = b"mount -t proc proc /host/proc\n(exec >&4 2>&5 4>&- 5>&-; chroot /host ";
    Ok([before.as_slice(), &command_line(command)?, b")\nexit $?\n"].concat())
}

/// `env` sets the environment, because a shell would add variables and drop oddly named ones.
fn command_line(command: &Command) -> Result<Vec<u8>, Error> {
    let directory = path::absolute(command.get_current_dir().unwrap_or(".".as_ref()))
        .map_err(cannot("find the working directory"))?;
    let mut words = ["/usr/bin/env", "-i", "-C"].map(OsString::from).to_vec();
    words.extend([directory.into(), "--".into()]);
    words.extend(environment(command).map(|variable| variable.join("=".as_ref())));
    if command.get_program().as_bytes().contains(&b'=') {
        // `env` would take the program for one more variable; this only executes it.
        words.extend(["/usr/bin/nice", "-n0", "--"].map(OsString::from));
    }
    words.push(command.get_program().into());
    words.extend(command.get_args().map(OsString::from));
    Ok(shlex::bytes::try_join(words.iter().map(|word| word.as_bytes()))?)
}

/// Names and values: ours, as `command` changes them.
fn environment(command: &Command) -> impl Iterator<Item = [OsString; 2]> {
    let mut variables: BTreeMap<_, _> = env::vars_os().map(|(name, it)| (name, Some(it))).collect();
    variables.extend(command.get_envs().map(|(name, it)| (name.into(), it.map(OsString::from))));
    variables.insert("TMPDIR".into(), Some(TMPDIR.into()));
    variables.into_iter().filter_map(|(name, value)| Some([name, value?]))
}
