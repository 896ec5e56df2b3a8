//! A deployment as an OCI artifact. Its configuration is the signed deployment, and its layers are
//! the sealed functions and then the zygote images, each in the order that the deployment lists.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use hushfire_protocol::Digest;
use hushfire_protocol::trust::Deployment;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::{MANIFEST, Registry, digest};
use crate::zygote::Zygote;
use crate::{Error, Provider};

const DEPLOYMENT: &str = "application/vnd.hushfire.deployment.v1";
const FUNCTION: &str = "application/vnd.hushfire.function.v1";
const ZYGOTE: &str = "application/vnd.hushfire.zygote.v1";
/// The most that the specification expects a registry to take.
const MAX_MANIFEST_SIZE: u64 = 4 << 20;

/// What names a blob.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    media_type: String,
    #[serde(with = "digest")]
    pub(super) digest: Digest,
    /// In bytes.
    pub size: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    schema_version: u32,
    media_type: String,
    config: Descriptor,
    layers: Vec<Descriptor>,
}

/// The blobs of one deployment.
pub struct Artifact {
    /// One for each of its functions.
    pub functions: Vec<Descriptor>,
    /// One for each of its zygotes.
    pub zygotes: Vec<Descriptor>,
}

impl Descriptor {
    fn of(media_type: &str, bytes: &[u8]) -> Self {
        let (digest, size) = (digest::of(bytes), bytes.len() as u64);
        Self { media_type: media_type.into(), digest, size }
    }

    fn of_zygote(zygote: &Zygote) -> io::Result<Self> {
        let mut file = BufReader::with_capacity(1 << 20, File::open(&zygote.path)?);
        let (mut hasher, mut size) = (Sha256::new(), 0);
        while let len @ 1.. = file.fill_buf().inspect(|part| hasher.update(part))?.len() {
            file.consume(len);
            size += len as u64;
        }
        Ok(Self { media_type: ZYGOTE.into(), digest: hasher.finalize().into(), size })
    }
}

impl Registry {
    /// Pushes `provider`'s deployment under its hash as a tag, and gives the manifest's digest.
    pub(crate) fn publish(&self, provider: &Provider, zygotes: &[Zygote]) -> Result<Digest, Error> {
        let (deployment, mut layers) = (provider.deployment(), Vec::new());
        let push = |media_type, bytes: &[u8]| {
            let blob = Descriptor::of(media_type, bytes);
            self.push(&blob, || Ok(bytes)).map(|()| blob).map_err(Error::Registry)
        };
        let config = push(DEPLOYMENT, deployment.as_bytes())?;
        for sealed in provider.seal_functions() {
            layers.push(push(FUNCTION, &sealed?)?);
        }
        for digest in &deployment.policy().zygotes {
            let zygote = zygotes.iter().find(|it| it.digest == *digest);
            let zygote = zygote.expect("the deployment lists only its functions' zygotes");
            let blob = Descriptor::of_zygote(zygote).map_err(crate::files::at(&zygote.path));
            let blob = blob.map_err(Error::input)?;
            self.push(&blob, || File::open(&zygote.path)).map_err(Error::Registry)?;
            layers.push(blob);
        }
        let manifest = Manifest { schema_version: 2, media_type: MANIFEST.into(), config, layers };
        let json = serde_json::to_vec(&manifest).expect("it has only numbers and strings");
        self.push_manifest(&hex::encode(deployment.hash()), &json).map_err(Error::Registry)?;
        Ok(digest::of(&json))
    }

    /// The artifact with this digest, which has to have the layers of `deployment`.
    pub fn artifact(&self, digest: &Digest, deployment: &Deployment) -> io::Result<Artifact> {
        let json = self.checked("manifests", digest, MAX_MANIFEST_SIZE)?;
        let Manifest { layers: mut functions, .. } = serde_json::from_slice(&json)?;
        let expected = deployment.functions.iter().map(|_| FUNCTION);
        let expected = expected.chain(deployment.zygotes.iter().map(|_| ZYGOTE));
        if !functions.iter().map(|it| &*it.media_type).eq(expected) {
            return Err(self.failure("the artifact's layers are not those of its deployment"));
        }
        let zygotes = functions.split_off(deployment.functions.len());
        Ok(Artifact { functions, zygotes })
    }
}
