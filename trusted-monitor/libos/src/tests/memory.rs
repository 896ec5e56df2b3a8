use hushfire_protocol::trustlet::{Call, READ, WRITE};
use linux_raw_sys::general::{MAP_ANONYMOUS, MAP_PRIVATE, MAP_SHARED, MREMAP_MAYMOVE};

use super::Program;
use super::files::CREATE;
use crate::Errno;
use crate::Sysno::*;
use crate::memory::PAGE;

fn map(program: &mut Program, len: u64) -> u64 {
    program.call(mmap, &[0, len, READ | WRITE, (MAP_PRIVATE | MAP_ANONYMOUS).into()]).unwrap()
}

#[test]
fn what_changes_nothing_makes_no_monitor_call() {
    let mut program = Program::new();
    let address = map(&mut program, PAGE);
    program.system.memory.start_heap(1 << 24).unwrap();
    program.monitor_calls();

    assert_eq!(program.call(mprotect, &[address, PAGE, READ | WRITE]), Ok(0));
    assert_eq!(program.call(munmap, &[address + PAGE, PAGE]), Ok(0));
    assert_eq!(program.call(brk, &[1 << 30]), Ok(1 << 30));
    assert_eq!(program.monitor_calls(), []);

    assert_eq!(program.call(brk, &[1 << 29]), Ok(1 << 29));
    assert_eq!(program.monitor_calls(), [Call::Discard]);
}

#[test]
fn the_library_os_is_out_of_the_programs_reach() {
    let mut program = Program::new();
    let own = hushfire_protocol::trustlet::LIBOS;
    assert_eq!(program.call(munmap, &[own, PAGE]), Err(Errno::EINVAL));
    assert_eq!(program.call(getrandom, &[own, 8]), Err(Errno::EFAULT));
}

#[test]
fn a_mapping_grows_in_place_or_moves_with_its_bytes() {
    let mut program = Program::new();
    let address = map(&mut program, PAGE);
    program.system.memory.write(address, b"kept").unwrap();
    assert_eq!(program.call(mremap, &[address, PAGE, 2 * PAGE]), Ok(address));

    map(&mut program, PAGE);
    assert_eq!(program.call(mremap, &[address, 2 * PAGE, 3 * PAGE]), Err(Errno::ENOMEM));
    let moved =
        program.call(mremap, &[address, 2 * PAGE, 3 * PAGE, MREMAP_MAYMOVE.into()]).unwrap();
    assert_eq!(program.get(moved, 4), b"kept");
    assert!(program.system.memory.is_free(&(address..address + 2 * PAGE)));
}

#[test]
fn a_shared_mapping_and_its_file_agree() {
    let mut program = Program::new();
    let file = program.on_paths(open, &["file"], &CREATE).unwrap();
    let text = program.put("abcd");
    program.call(write, &[file, text, 4]).unwrap();
    let address = program.call(mmap, &[0, 4, READ | WRITE, MAP_SHARED.into(), file]).unwrap();

    program.system.memory.write(address, b"X").unwrap();
    program.call(pwrite64, &[file, text, 1, 3]).unwrap();
    assert_eq!(program.get(address, 4), b"Xbca");
    program.call(munmap, &[address, 4]).unwrap();
    program.call(pread64, &[file, text, 4]).unwrap();
    assert_eq!(program.get(text, 4), b"Xbca");
}

#[test]
fn two_mappings_of_a_file_lose_none_of_each_others_writes() {
    let mut program = Program::new();
    let file = program.on_paths(open, &["file"], &CREATE).unwrap();
    program.call(ftruncate, &[file, 2 * PAGE]).unwrap();
    let [short, long] = [(PAGE, READ), (2 * PAGE, READ | WRITE)].map(|(len, rights)| {
        program.call(mmap, &[0, len, rights, MAP_SHARED.into(), file]).unwrap()
    });
    program.call(mprotect, &[short, PAGE, READ | WRITE]).unwrap();
    program
        .system
        .memory
        .write(long, b"a")
        .and(program.system.memory.write(short + 1, b"b"))
        .unwrap();
    program.call(munmap, &[long, 2 * PAGE]).unwrap();
    assert_eq!(program.get(short, 2), b"ab");

    program.call(munmap, &[short, PAGE]).unwrap();
    let text = program.put("..");
    program.call(pread64, &[file, text, 2]).unwrap();
    assert_eq!(program.get(text, 2), b"ab");
}
