//! Lays an installation out as an image. Wherever it came from, the guest finds it under `/usr`.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hushfire_protocol::Digest;
use hushfire_protocol::tree::{Builder, Entry, Kind};
use hushfire_protocol::zygote::{BLOCK_SIZE, Header, Index};
use sha2::{Digest as _, Sha256};
use zerocopy::IntoBytes;

use super::bytecode::Bytecode;
use super::survey::Installation;
use super::{ZygoteError, at};

pub const SHIM_PATH: &str = "/usr/libexec/hushfire.py";
const SHIM_BYTECODE_PATH: &str = "/usr/libexec/hushfire.pyc";
const PROGRAM: &str = "/usr/bin/python3";

/// Unbuffered (`-u`), so that what was printed before a crash reaches the log.
const ARGUMENTS: [&str; 7] = [PROGRAM, "-I", "-S", "-B", "-u", "-Xutf8", SHIM_BYTECODE_PATH];
const ENVIRONMENT: [&str; 8] = [
    "HOME=/tmp",
    "PATH=/usr/bin",
    "USER=function",
    "LC_ALL=C",
    "TZ=UTC0",
    "PYTHONTZPATH=/usr/share/zoneinfo",
    "LD_LIBRARY_PATH=/usr/lib",
    // Mapping and unmapping cost a monitor call each, so malloc keeps to one heap and holds on.
    "GLIBC_TUNABLES=glibc.malloc.arena_max=1:glibc.malloc.mmap_threshold=0x1000000:\
     glibc.malloc.trim_threshold=0x1000000",
];

/// What the standard library expects of a system. None of it comes from the host.
const SYSTEM: [(&str, Entry); 12] = [
    ("/tmp", Entry::Empty(Kind::Scratch)),
    ("/dev/shm", Entry::Empty(Kind::Scratch)),
    ("/dev/null", Entry::Empty(Kind::Null)),
    ("/dev/zero", Entry::Empty(Kind::Zero)),
    ("/dev/random", Entry::Empty(Kind::Random)),
    ("/dev/urandom", Entry::Empty(Kind::Random)),
    ("/proc/self/exe", Entry::Link(PROGRAM.as_bytes())),
    ("/etc/passwd", Entry::File(b"function:x:1000:1000::/tmp:/bin/false\n")),
    ("/etc/group", Entry::File(b"function:x:1000:\n")),
    ("/etc/hosts", Entry::File(b"127.0.0.1 localhost trustlet\n::1 localhost\n")),
    ("/etc/nsswitch.conf", Entry::File(b"passwd: files\ngroup: files\nhosts: files\n")),
    ("/sys/devices/system/cpu/online", Entry::File(b"0\n")),
];

pub struct Image {
    pub digest: Digest,
    /// With its padding.
    pub index: Vec<u8>,
    pub blocks: Vec<u8>,
}

/// Files lie in this order. Each block costs an exit and a hash, so those read together adjoin.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    AtStart,
    Linked,
    Imported,
    Rare,
}

enum Source<'a> {
    Host(&'a Path),
    Compiled(&'a [u8]),
}

pub fn guest_library(installation: &Installation) -> PathBuf {
    Path::new("/usr").join(&installation.layout.library_in_prefix)
}

pub fn image(installation: &Installation, bytecode: &Bytecode) -> Result<Image, ZygoteError> {
    let mut files = files(installation, bytecode)?;
    files.sort_by(|a, b| a.0.cmp(&b.0));

    let mut tree = Builder::default();
    for (_, guest, source) in files {
        let guest = guest.as_os_str().as_bytes();
        match source {
            Source::Host(path) => tree.add(guest, Entry::File(&fs::read(path).map_err(at(path))?)),
            Source::Compiled(bytes) => tree.add(guest, Entry::File(bytes)),
        }
    }
    for (path, entry) in SYSTEM {
        tree.add(path.as_bytes(), entry);
    }
    index(tree.finish(&ARGUMENTS, &ENVIRONMENT))
}

fn files<'a>(
    installation: &'a Installation,
    bytecode: &'a Bytecode,
) -> Result<Vec<(Use, PathBuf, Source<'a>)>, ZygoteError> {
    let Installation { executable, layout, loader, .. } = installation;
    let shim = bytecode.get(Path::new(SHIM_PATH)).ok_or_else(|| ZygoteError::Failed {
        path: executable.clone(),
        reason: "it cannot compile the shim".into(),
    })?;
    let mut files = vec![
        (Use::AtStart, SHIM_BYTECODE_PATH.into(), Source::Compiled(shim)),
        (Use::Linked, PROGRAM.into(), Source::Host(executable)),
    ];
    files.extend(loader.iter().map(|path| (Use::AtStart, path.clone(), Source::Host(path))));
    for (name, path) in &installation.shared_libraries {
        files.push((Use::Linked, Path::new("/usr/lib").join(name), Source::Host(path)));
    }
    for (within, path) in &installation.time_zones {
        files.push((Use::Rare, Path::new("/usr/share/zoneinfo").join(within), Source::Host(path)));
    }
    let library = guest_library(installation);
    for (within, path) in &installation.library {
        let guest = library.join(within);
        let usage = if layout.first_files.contains(path) { Use::AtStart } else { Use::Imported };
        if let (Some(compiled), Some(name)) = (bytecode.get(&guest), guest.file_name()) {
            let cached = guest.with_file_name("__pycache__").join(name);
            let cached = cached.with_extension(format!("{}.pyc", layout.cache_tag));
            files.push((usage, cached, Source::Compiled(compiled)));
            files.push((Use::Rare, guest, Source::Host(path)));
        } else {
            files.push((usage, guest, Source::Host(path)));
        }
    }
    Ok(files)
}

fn index(mut blocks: Vec<u8>) -> Result<Image, ZygoteError> {
    blocks.resize(blocks.len().next_multiple_of(BLOCK_SIZE), 0);
    let header = Header::new(blocks.len() / BLOCK_SIZE)?;
    let hashes: Vec<Digest> =
        blocks.chunks(BLOCK_SIZE).map(|it| Sha256::digest(it).into()).collect();
    let mut index = [header.as_bytes(), hashes.as_flattened()].concat();
    index.resize(header.block_offset(0) as usize, 0);
    Ok(Image { digest: Index { header, hashes: &hashes }.digest(), index, blocks })
}
