//! The state directory. Each file is written whole or not at all, and carries its format's version.
//!
//! ```text
//! token                     the credential
//! zygotes/DIGEST            an image
//! deployments/HASH/policy   the signed deployment, written last and removed first
//!                  key      its function key, sealed to this chip and release
//!                  0, 1, …  its sealed functions
//! store/OWNER/ID            a sealed file
//! store/OWNER/volume-NAME/  a service's sealed blocks
//! logs/PROVIDER             sealed logs, which are appended to
//! jails/                    what the running VMs see
//! ```

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use hushfire_client::{SignedDeployment, rng};
use hushfire_host::durable;
use hushfire_protocol::Digest;
use rand_core::Rng;
use sha2::{Digest as _, Sha256};

const MIN_TOKEN_LEN: usize = 16;

pub struct State {
    root: PathBuf,
    token: Digest,
    _lock: File,
}

impl State {
    pub fn open(root: &Path) -> io::Result<Self> {
        for name in ["zygotes", "deployments", "store", "logs", "jails"] {
            DirBuilder::new().recursive(true).mode(0o700).create(root.join(name))?;
        }
        let (root, lock) = (root.canonicalize()?, File::open(root)?);
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another node is using it"),
            TryLockError::Error(error) => error,
        })?;
        let state = Self { token: token(&root.join("token"))?, root, _lock: lock };
        state.sweep().map(|()| state)
    }

    /// Comparing hashes, the time that it takes says nothing of the token.
    pub fn is_token(&self, offered: &[u8]) -> bool {
        Sha256::digest(offered) == self.token
    }

    pub fn jails(&self) -> PathBuf {
        self.root.join("jails")
    }

    pub fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    pub fn store(&self) -> PathBuf {
        self.root.join("store")
    }

    pub fn zygote(&self, digest: &Digest) -> PathBuf {
        self.root.join("zygotes").join(hex::encode(digest))
    }

    /// Each stored deployment, or why it cannot be read.
    pub fn deployments(&self) -> io::Result<Vec<Result<SignedDeployment, String>>> {
        let read = |path: PathBuf| {
            let bytes = fs::read(&path).map_err(|error| format!("{path:?}: {error}"))?;
            SignedDeployment::parse(&bytes).map_err(|error| format!("{path:?}: {error}"))
        };
        let entries = fs::read_dir(self.root.join("deployments"))?;
        entries.map(|entry| Ok(read(entry?.path().join("policy")))).collect()
    }

    pub fn add_deployment(&self, deployment: &SignedDeployment, key: &[u8]) -> io::Result<()> {
        let directory = self.directory_of(deployment.hash());
        fs::create_dir_all(&directory)?;
        durable::replace(&directory.join("key"), key)?;
        durable::replace(&directory.join("policy"), deployment.as_bytes())?;
        durable::sync_directory_of(&directory)
    }

    pub fn key(&self, deployment: &Digest) -> io::Result<Vec<u8>> {
        fs::read(self.directory_of(deployment).join("key"))
    }

    pub fn add_function(&self, deployment: &Digest, index: usize, sealed: &[u8]) -> io::Result<()> {
        let directory = self.directory_of(deployment);
        fs::create_dir_all(&directory)?;
        durable::replace(&directory.join(index.to_string()), sealed)
    }

    /// `None` if this node was not given it.
    pub fn function(&self, deployment: &Digest, index: usize) -> io::Result<Option<Vec<u8>>> {
        if_present(fs::read(self.directory_of(deployment).join(index.to_string())))
    }

    pub fn remove_deployment(&self, deployment: &Digest) -> io::Result<()> {
        let directory = self.directory_of(deployment);
        if_present(fs::remove_file(directory.join("policy")))?;
        if_present(fs::remove_dir_all(&directory))?;
        durable::sync_directory_of(&directory)
    }

    fn directory_of(&self, deployment: &Digest) -> PathBuf {
        self.root.join("deployments").join(hex::encode(deployment))
    }

    /// Removes what a crash has left half done.
    fn sweep(&self) -> io::Result<()> {
        for name in ["zygotes", "store", "deployments", "jails"] {
            for entry in fs::read_dir(self.root.join(name))? {
                let (entry, is_jail) = (entry?, name == "jails");
                if entry.file_type()?.is_dir() {
                    if is_jail
                        || name == "deployments" && !entry.path().join("policy").try_exists()?
                    {
                        fs::remove_dir_all(entry.path())?;
                    }
                } else if entry.file_name().as_encoded_bytes().starts_with(b".tmp")
                    || name == "zygotes" && !entry.metadata()?.permissions().readonly()
                {
                    fs::remove_file(entry.path())?;
                }
            }
        }
        Ok(())
    }
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The hash of the token at `path`, which is made if there is none.
fn token(path: &Path) -> io::Result<Digest> {
    if !path.try_exists()? {
        let mut random = [0; 32];
        rng().fill_bytes(&mut random);
        durable::create(path, format!("{}\n", hex::encode(random)).as_bytes())?;
    }
    match fs::read_to_string(path)?.trim_start_matches('\u{feff}').trim() {
        token if token.len() >= MIN_TOKEN_LEN => Ok(Sha256::digest(token).into()),
        _ => Err(io::Error::other(format!("its token is shorter than {MIN_TOKEN_LEN} characters"))),
    }
}
