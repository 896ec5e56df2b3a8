use alloc::vec;
use alloc::vec::Vec;

use linux_raw_sys::general::{O_CREAT, O_RDWR, O_WRONLY};

use super::Program;
use crate::Errno;
use crate::Sysno::*;

pub const CREATE: [u64; 2] = [(O_CREAT | O_RDWR) as u64, 0o600];

#[test]
fn the_image_is_read_through_links_and_never_written() {
    let mut program = Program::new();
    let file = program.on_paths(open, &["../usr/./link"], &[]).unwrap();
    let buffer = program.put(&[0u8; 16]);
    assert_eq!(program.call(read, &[file, buffer, 16]), Ok(5));
    assert_eq!(program.get(buffer, 5), b"hello");
    assert_eq!(program.call(pread64, &[file, 8, 16]), Err(Errno::EFAULT));

    assert_eq!(program.on_paths(open, &["/usr/hello"], &[O_WRONLY.into()]), Err(Errno::EROFS));
    assert_eq!(program.on_paths(open, &["/usr/new"], &CREATE), Err(Errno::EROFS));
    assert_eq!(program.on_paths(unlink, &["/usr/hello"], &[]), Err(Errno::EROFS));
    assert_eq!(program.on_paths(open, &["/usr/hello/"], &[]), Err(Errno::ENOTDIR));
}

#[test]
fn names_change_as_on_linux() {
    let mut program = Program::new();
    for (call, paths, expected) in [
        (mkdir, &["a"][..], Ok(0)),
        (mkdir, &["/tmp/a/b"], Ok(0)),
        (mkdir, &["a/b"], Err(Errno::EEXIST)),
        (rmdir, &["a"], Err(Errno::ENOTEMPTY)),
        (unlink, &["a"], Err(Errno::EISDIR)),
        (rename, &["a", "a/b/c"], Err(Errno::EINVAL)),
        (rename, &["a/b", "c"], Ok(0)),
        (chdir, &["c/../a"], Ok(0)),
        (symlink, &["loop", "loop"], Ok(0)),
        (chdir, &["loop"], Err(Errno::ELOOP)),
        (unlink, &["loop"], Ok(0)),
        (rmdir, &["/tmp/a"], Ok(0)),
        (mkdir, &["orphan"], Err(Errno::ENOENT)),
    ] {
        assert_eq!(program.on_paths(call, paths, &[0o700]), expected, "{call} {paths:?}");
    }
}

#[test]
fn a_scratch_file_behaves_as_a_vector_of_bytes() {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut program = Program::new();
    let file = program.on_paths(open, &["file"], &CREATE).unwrap();
    let buffer = program.put(&[0u8; 30_000]);
    let mut model = Vec::new();
    for _ in 0..300 {
        let offset = rng.usize(..20_000);
        if rng.u8(..4) == 0 {
            program.call(ftruncate, &[file, offset as u64]).unwrap();
            model.resize(offset, 0);
        } else {
            let bytes = vec![rng.u8(1..); rng.usize(1..9000)];
            let address = program.put(&bytes[..]);
            program.call(pwrite64, &[file, address, bytes.len() as u64, offset as u64]).unwrap();
            model.resize(model.len().max(offset + bytes.len()), 0);
            model[offset..][..bytes.len()].copy_from_slice(&bytes);
        }
        let len = program.call(pread64, &[file, buffer, 30_000]).unwrap();
        assert!(program.get(buffer, len) == model);
    }
}
