//! The command to run, written as a script for the lab's shell.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::{Error, cannot};

/// A tmpfs that `init.sh` mounts. It lies in the lab's own `/dev`, so it hides no host file.
const TMPDIR: &str = "/dev/tmp";

/// A command and all that it inherits.
pub struct Job {
    program: OsString,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    directory: PathBuf,
}

impl Job {
    pub fn inheriting(program: OsString, arguments: Vec<OsString>) -> Result<Self, Error> {
        let mut environment: Vec<_> = env::vars_os().filter(|(name, _)| name != "TMPDIR").collect();
        environment.push(("TMPDIR".into(), TMPDIR.into()));
        let directory = env::current_dir().map_err(cannot("find the working directory"))?;
        Ok(Self { program, arguments, environment, directory })
    }

    /// The script that `init.sh` runs, with the command's output and errors on descriptors 4 and 5.
    pub fn script(&self) -> Result<Vec<u8>, Error> {
        // The shell stays as process 1 of the namespace: as that, the command would ignore signals.
        let before = b"mount -t proc proc /host/proc\n(exec >&4 2>&5 4>&- 5>&-; chroot /host ";
        Ok([before.as_slice(), &self.command_line()?, b")\nexit $?\n"].concat())
    }

    /// `env` sets the environment, because a shell would add variables and drop oddly named ones.
    fn command_line(&self) -> Result<Vec<u8>, Error> {
        let mut words = ["/usr/bin/env", "-i", "-C"].map(OsString::from).to_vec();
        words.extend([self.directory.clone().into(), "--".into()]);
        for (name, value) in &self.environment {
            words.push([name.as_os_str(), value].join("=".as_ref()));
        }
        if self.program.as_bytes().contains(&b'=') {
            // `env` would take the program for one more variable; this only executes it.
            words.extend(["/usr/bin/nice", "-n0", "--"].map(OsString::from));
        }
        words.push(self.program.clone());
        words.extend_from_slice(&self.arguments);
        Ok(shlex::bytes::try_join(words.iter().map(|word| word.as_bytes()))?)
    }
}
