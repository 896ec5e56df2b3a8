//! `hushfire store`: sealed files, on nodes or in a directory.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use hushfire_client::remote::stored;
use hushfire_node::Store;

use crate::failure::Failure;
use crate::nodes::ManagedNodeArgs;
use crate::terminal;

/// Manage the sealed files that functions read and write
#[derive(Subcommand)]
pub enum StoreCommand {
    /// Seal a file or a folder, store it, and print its name, which is as secret as its contents
    Put {
        path: PathBuf,
        #[command(flatten)]
        place: Place,
    },
    /// Check a stored file, and print its contents. A folder is a tar archive
    Get {
        name: String,
        #[command(flatten)]
        place: Place,
    },
    /// Remove a stored file
    Remove {
        name: String,
        #[command(flatten)]
        place: Place,
    },
}

#[derive(Args)]
pub struct Place {
    /// Use this directory, as `hushfire run --store` does, and no node
    #[arg(long, value_name = "DIRECTORY")]
    store: Option<PathBuf>,
    #[command(flatten)]
    nodes: ManagedNodeArgs,
}

impl StoreCommand {
    pub fn execute(self) -> Result<(), Failure> {
        match self {
            Self::Put { path, place } => terminal::result(place.put(&path)?.as_bytes()),
            Self::Get { name, place } => terminal::raw_result(&place.get(&name)?),
            Self::Remove { name, place } => place.remove(&name),
        }
    }
}

impl Place {
    fn put(&self, path: &Path) -> Result<String, Failure> {
        let file = stored::seal_path(path)?;
        let Some(directory) = &self.store else {
            return Ok(stored::put(&self.nodes.nodes()?, file)?);
        };
        with(directory, |store| {
            let mut upload = store.upload(Store::UPLOADS)?;
            upload.write_all(&file.bytes)?;
            upload.commit(&file.id).map(|()| file.name)
        })
    }

    fn get(&self, name: &str) -> Result<Vec<u8>, Failure> {
        let Some(directory) = &self.store else {
            return Ok(stored::fetch(&self.nodes.nodes.nodes()?, name)?);
        };
        let (reference, mut sealed) = (stored::reference(name)?, Vec::new());
        let limit = reference.sealed_bound() as u64;
        with(directory, |store| store.get(&reference.id())?.take(limit).read_to_end(&mut sealed))?;
        Ok(reference.open(&mut sealed)?.into())
    }

    fn remove(&self, name: &str) -> Result<(), Failure> {
        let id = stored::reference(name)?.id();
        match &self.store {
            Some(directory) => with(directory, |store| store.remove(&id)),
            None => Ok(stored::remove(&self.nodes.nodes()?, name)?),
        }
    }
}

pub fn open(directory: &Path) -> Result<Store, Failure> {
    with(directory, Ok)
}

fn with<T>(directory: &Path, work: impl FnOnce(Store) -> io::Result<T>) -> Result<T, Failure> {
    let done = Store::open(directory, u64::MAX).and_then(work);
    done.map_err(|error| Failure::Usage(format!("in the store {directory:?}: {error}")))
}
