//! Reads an OCI image layout (OCI Image Format Specification 1.1).

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::StreamingDecoder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest as _, Sha256};

use super::archive::for_each_entry;

pub const INDEX: &str = "index.json";
const MAX_JSON_SIZE: u64 = 4 << 20;
const BUFFER_SIZE: usize = 256 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

#[derive(Deserialize)]
pub struct Descriptor {
    digest: String,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
}

impl Platform {
    fn is_ours(&self) -> bool {
        self.os == "linux" && self.architecture == "amd64"
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it has a manifest that is neither an index nor an image's")]
enum Manifest {
    Index { manifests: Vec<Descriptor> },
    Image { config: Descriptor, layers: Vec<Descriptor> },
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Defaults>,
}

#[derive(Deserialize)]
struct Defaults {
    #[serde(rename = "Env")]
    environment: Option<Vec<String>>,
}

pub struct Image {
    /// From the lowest up.
    pub layers: Vec<Descriptor>,
    pub environment: Vec<String>,
}

pub struct Layout(PathBuf);

impl Layout {
    /// Opens a directory, or an archive, which is unpacked in `scratch`.
    pub fn open(path: &Path, scratch: &Path) -> io::Result<Self> {
        let mut directory = path.to_owned();
        let mut unpacked = Ok(());
        if !path.is_dir() {
            directory = scratch.join("layout");
            fs::create_dir(&directory)?;
            // A directory's mode could forbid the files in it, which make their own directories.
            unpacked = for_each_entry(decompress(File::open(path)?)?, |entry| {
                let is_directory = entry.header().entry_type().is_dir();
                if is_directory { Ok(()) } else { entry.unpack_in(&directory).map(drop) }
            });
        }
        if !directory.join("oci-layout").exists() && !directory.join("blobs").exists() {
            return Err(io::Error::other(
                "it is not an OCI layout or archive: make one with `docker save` (25 or later), \
                 `podman save --format oci-archive` or `skopeo copy`",
            ));
        }
        unpacked.map(|()| Self(directory))
    }

    /// Its one image for x86-64 Linux.
    pub fn image(&self) -> io::Result<Image> {
        // Each blob is named by its hash, so this cannot go round in a circle.
        let mut manifest = parse(File::open(self.0.join(INDEX))?)?;
        let (config, layers) = loop {
            let mut manifests = match manifest {
                Manifest::Index { manifests } => manifests,
                Manifest::Image { config, layers } => break (config, layers),
            };
            manifests.retain(|it| it.platform.as_ref().is_none_or(Platform::is_ours));
            // An image is listed once for each of its tags.
            manifests.dedup_by(|a, b| a.digest == b.digest);
            let [only] = &manifests[..] else {
                let count = manifests.len();
                return Err(io::Error::other(format!("it has {count} images for linux/amd64")));
            };
            manifest = parse(self.blob(only)?)?;
        };
        let Configuration { platform, config } = parse(self.blob(&config)?)?;
        if !platform.is_ours() {
            let Platform { os, architecture } = platform;
            return Err(io::Error::other(format!(
                "it is for {os}/{architecture}, not linux/amd64"
            )));
        }
        Ok(Image { layers, environment: config.and_then(|it| it.environment).unwrap_or_default() })
    }

    /// Opens a blob, and checks it against its name.
    pub fn blob(&self, descriptor: &Descriptor) -> io::Result<File> {
        let refuse = |why| io::Error::other(format!("its blob {:?} {why}", descriptor.digest));
        let name = descriptor.digest.strip_prefix("sha256:").and_then(|it| hex::decode(it).ok());
        let expected = name.ok_or_else(|| refuse("is not named by a SHA-256"))?;
        let path = self.0.join("blobs/sha256").join(hex::encode(&expected));
        if !path.is_file() {
            return Err(refuse("is missing"));
        }
        let (mut file, mut hasher) = (File::open(path)?, Sha256::new());
        let mut buffer = vec![0; BUFFER_SIZE];
        while let len @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..len]);
        }
        if hasher.finalize()[..] != expected {
            return Err(refuse("does not have that hash"));
        }
        file.rewind()?;
        Ok(file)
    }
}

fn parse<T: DeserializeOwned>(file: File) -> io::Result<T> {
    Ok(serde_json::from_reader(BufReader::new(file.take(MAX_JSON_SIZE)))?)
}

/// Goes by the first bytes, since an archive has no media type and Docker's are often wrong.
pub fn decompress(file: File) -> io::Result<Box<dyn Read>> {
    let mut reader = BufReader::with_capacity(BUFFER_SIZE, file);
    let start = reader.fill_buf()?;
    Ok(if start.starts_with(&GZIP_MAGIC) {
        Box::new(MultiGzDecoder::new(reader))
    } else if start.starts_with(&ZSTD_MAGIC) {
        Box::new(StreamingDecoder::new(reader).map_err(io::Error::other)?)
    } else {
        Box::new(reader)
    })
}
