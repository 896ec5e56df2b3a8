//! Writes a draft as an image, a block at a time.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hushfire_protocol::Digest;
use hushfire_protocol::zygote::{BLOCK_SIZE, Header, Index};
use sha2::{Digest as _, Sha256};
use zerocopy::IntoBytes;

use super::ZygoteError;
use super::draft::Draft;
use crate::files::{Content, Plan, at};

/// Unbuffered (`-u`), so that what was printed before a crash reaches the log.
const OPTIONS: [&str; 5] = ["-I", "-S", "-B", "-u", "-Xutf8"];
/// These hide a draft's variables of the same names.
const ENVIRONMENT: [&str; 5] = [
    "HOME=/tmp",
    "USER=function",
    "TZ=UTC0",
    // Unless this is below the number of CPUs, scikit-learn tries to run `lscpu`, and warns.
    "LOKY_MAX_CPU_COUNT=0",
    // Mapping and unmapping cost a monitor call each, so malloc keeps to one heap and holds on.
    "GLIBC_TUNABLES=glibc.malloc.arena_max=1:glibc.malloc.mmap_threshold=0x1000000:\
     glibc.malloc.trim_threshold=0x1000000",
];

/// Writes the image to `path`, and returns its digest.
pub fn write(draft: &Draft, imports: &[String], path: &Path) -> Result<Digest, ZygoteError> {
    let (program, shim) = (draft.program.to_string_lossy(), draft.shim_bytecode());
    if !draft.files.contains_key(&shim) {
        let path = draft.interpreter.executable.clone();
        return Err(ZygoteError::Failed { path, reason: "it cannot compile the shim".into() });
    }
    let directories = draft.package_directories.iter().map(|path| path.to_string_lossy());
    let (shim, directories) = (shim.to_string_lossy(), directories.collect::<Vec<_>>().join(":"));
    let mut arguments = [&[&*program], &OPTIONS[..], &[&shim, &directories]].concat();
    arguments.extend(imports.iter().map(String::as_str));
    // The shim ignores these. They are for a Python that the function starts.
    let for_children = [format!("PYTHONPATH={directories}"), "PYTHONUTF8=1".into()];
    let environment = draft.environment.iter().filter(|it| name_of(it) != Some("PYTHONPATH"));
    let for_children = for_children.iter().filter(|it| !it.ends_with('='));
    let environment: Vec<_> = environment.chain(for_children).map(String::as_str).collect();

    // The sort is stable, so directories stay in order.
    let mut entries: Vec<_> = draft.files.iter().collect();
    entries.sort_by_cached_key(|(path, content)| content.file_len().map(|_| draft.use_of(path)));
    write_files(entries, &arguments, &environment, path)
}

/// Writes an image of `entries`, in their order, and returns its digest.
pub fn write_files<'a>(
    entries: impl IntoIterator<Item = (&'a PathBuf, &'a Content)>,
    arguments: &[&str],
    environment: &[&str],
    path: &Path,
) -> Result<Digest, ZygoteError> {
    let is_ours = |it: &str| ENVIRONMENT.iter().any(|ours| name_of(ours) == name_of(it));
    let inherited = environment.iter().copied().filter(|it| !is_ours(it));
    let environment: Vec<_> = inherited.chain(ENVIRONMENT).collect();
    // The root is there from the start.
    let entries = entries.into_iter().filter(|(path, _)| path.parent().is_some());
    let plan = Plan::new(entries, arguments, &environment);
    let header = Header::new(plan.size().div_ceil(BLOCK_SIZE))?;
    Ok(write_blocks(&plan, header, path).map_err(at(path))?)
}

fn name_of(variable: &str) -> Option<&str> {
    variable.split('=').next()
}

fn write_blocks(plan: &Plan, header: Header, path: &Path) -> io::Result<Digest> {
    let mut file = File::create(path)?;
    file.seek(SeekFrom::Start(header.block_offset(0)))?;
    let mut blocks = Blocks { file, block: Vec::with_capacity(BLOCK_SIZE), hashes: Vec::new() };
    plan.write(&mut blocks)?;
    blocks.write_all(&vec![0; header.blocks() * BLOCK_SIZE - plan.size()])?;

    let Blocks { file, hashes, .. } = blocks;
    file.write_all_at(&[header.as_bytes(), hashes.as_flattened()].concat(), 0)?;
    file.sync_data()?;
    Ok(Index { header, hashes: &hashes }.digest())
}

/// Hashes each block on its way to the file.
struct Blocks {
    file: File,
    block: Vec<u8>,
    hashes: Vec<Digest>,
}

impl Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = bytes.len().min(BLOCK_SIZE - self.block.len());
        self.block.extend_from_slice(&bytes[..len]);
        if self.block.len() == BLOCK_SIZE {
            self.file.write_all(&self.block)?;
            self.hashes.push(Sha256::digest(&self.block).into());
            self.block.clear();
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The digest of the image at `path`.
pub fn digest_of(path: &Path) -> io::Result<Digest> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let (mut file, mut index) = (File::open(path)?, Vec::new());
    Read::by_ref(&mut file).take(size_of::<Header>() as u64).read_to_end(&mut index)?;
    let header = Header::parse(&index).map_err(io::Error::other)?;
    if file.metadata()?.len() != header.block_offset(header.blocks()) {
        return Err(io::Error::other("the zygote image is cut short or too long"));
    }
    file.take((header.index_len() - index.len()) as u64).read_to_end(&mut index)?;
    Ok(Index::parse(&index).map_err(io::Error::other)?.digest())
}
