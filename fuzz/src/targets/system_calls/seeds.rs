//! Short programs whose calls all succeed.

use hushfire_protocol::tunnel::{self, Kind};
use hushfire_protocol::volume::CATALOGUE;
use syscalls::Sysno::{self, *};
use zerocopy::IntoBytes;

use super::{ANSWER, HEAP, PORT, PROGRAM, RUNTIME, SERVICE};
use crate::support::{join, kernels, tagged};

type Operand = [u8; 4];

const ZERO: Operand = number(0);
const PAGE: Operand = number(4096);
/// `O_CREAT | O_RDWR`
const CREATE: Operand = number(0o102);
const CHANNEL: Operand = [0, 30, 1, 0];
const MAPPED: Operand = [7, 0, 0, 0];
/// The call's own data, and room after it.
const DATA: Operand = heap(0);
const ROOM: Operand = heap(2048);
/// The first descriptors that a program opens.
const FIRST: Operand = number(3);
const SECOND: Operand = number(4);

const fn number(value: i16) -> Operand {
    [0, 0, value as u8, (value >> 8) as u8]
}

const fn heap(offset: i16) -> Operand {
    [1, 0, offset as u8, (offset >> 8) as u8]
}

fn call(which: Sysno, operands: &[Operand], data: &[u8]) -> Vec<u8> {
    let mut all = [ZERO; 6];
    all[..operands.len()].copy_from_slice(operands);
    [&(which.id() as u16).to_le_bytes(), all.as_flattened(), data].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let programs = [
        (RUNTIME, steps()),
        (PROGRAM, files()),
        (PROGRAM, mappings()),
        (PROGRAM, processes()),
        (PROGRAM, signals()),
        (PROGRAM, sockets()),
        (PROGRAM, outside()),
        (SERVICE, service()),
    ];
    programs.map(|(kind, calls)| join(&[vec![vec![kind]], calls].concat())).into()
}

fn steps() -> Vec<Vec<u8>> {
    vec![call(readv, &[CHANNEL, DATA, number(2)], [HEAP + 2048, 256, HEAP, 2].as_bytes()); 3]
}

fn files() -> Vec<Vec<u8>> {
    vec![
        call(mkdir, &[DATA, number(0o700)], b"a\0"),
        call(open, &[DATA, CREATE], b"a/b\0"),
        call(writev, &[FIRST, DATA, number(1)], [HEAP, 9].as_bytes()),
        call(symlink, &[DATA, heap(2)], b"a\0c\0"),
        call(rename, &[DATA, heap(4)], b"c/b\0/t/d\0"),
        call(fcntl, &[FIRST, number(6), DATA], [1_u64, 0, 9, 0].as_bytes()),
        call(open, &[DATA, ZERO], b"../t\0"),
        call(getdents64, &[SECOND, ROOM, PAGE], b""),
        call(open, &[DATA, ZERO], b"/m\0"),
        call(read, &[number(5), ROOM, PAGE], b""),
    ]
}

fn mappings() -> Vec<Vec<u8>> {
    vec![
        call(open, &[DATA, CREATE], b"a\0"),
        call(ftruncate, &[FIRST, PAGE], b""),
        call(mmap, &[ZERO, PAGE, number(3), number(1), FIRST], b""),
        call(msync, &[MAPPED, PAGE, number(4)], b"changed"),
        call(mmap, &[ZERO, PAGE, ZERO, number(0x22)], b""),
        call(mprotect, &[MAPPED, PAGE, number(3)], b""),
        call(madvise, &[MAPPED, PAGE, number(18)], b""),
        call(mremap, &[MAPPED, PAGE, number(8192), number(1)], b""),
        call(munmap, &[MAPPED, PAGE], b""),
    ]
}

fn processes() -> Vec<Vec<u8>> {
    let program = kernels::program(Some("/p"));
    vec![
        call(open, &[DATA, CREATE, number(0o700)], b"a\0"),
        call(write, &[FIRST, DATA, number(program.len() as i16)], &program),
        call(fork, &[], b""),
        call(wait4, &[number(-1), ROOM], b""),
        call(vfork, &[], b""),
        call(execve, &[heap(16), DATA], [HEAP + 16, 0, b'a'.into()].as_bytes()),
        call(exit_group, &[], b""),
    ]
}

fn signals() -> Vec<Vec<u8>> {
    vec![
        // A thread, as the C library starts one.
        call(clone, &[[0, 8, 0x0f, 0x3d], heap(8192), ROOM, ROOM], b""),
        call(futex, &[DATA, number(1), number(1)], b""),
        call(rt_sigaction, &[number(10), DATA, ZERO, number(8)], [HEAP, 4 << 24, HEAP].as_bytes()),
        call(kill, &[ZERO, number(10)], b""),
        call(nanosleep, &[DATA], [1_u64, 0].as_bytes()),
    ]
}

fn sockets() -> Vec<Vec<u8>> {
    let message = [0, 0, HEAP + 56, 1, 0, 0, 0, HEAP, 9];
    vec![
        call(socketpair, &[number(1), number(1), ZERO, ROOM], b""),
        call(epoll_create1, &[], b""),
        call(epoll_ctl, &[number(5), number(1), SECOND, DATA], &[1, 0, 0, 0]),
        call(sendmsg, &[FIRST, DATA], message.as_bytes()),
        call(epoll_wait, &[number(5), ROOM, number(1), number(1)], b""),
        call(poll, &[DATA, number(1), number(1)], [4_u32, 1].as_bytes()),
        call(recvmsg, &[SECOND, DATA], message.as_bytes()),
    ]
}

fn outside() -> Vec<Vec<u8>> {
    vec![
        call(socket, &[number(2), number(1)], b""),
        call(connect, &[FIRST, DATA, number(16)], &[2, 0, 0, 80, 192, 0, 2, 1]),
        vec![ANSWER, 0],
        tagged(&[ANSWER, 1], b"hello"),
        call(read, &[FIRST, ROOM, PAGE], b""),
        call(write, &[FIRST, DATA, number(3)], b"bye"),
    ]
}

fn service() -> Vec<Vec<u8>> {
    // A file of one block.
    let catalogue = [1, 1, 0, 1, b'a', 0xc0, 3, 0, 0, 0, 5, 1, 0, 1, 1];
    let mut turn = vec![0; 8];
    tunnel::append(&mut turn, 1, Kind::Open, b"");
    tunnel::append(&mut turn, 1, Kind::Data, b"hello");
    vec![
        tagged(&[ANSWER, 0], [1, CATALOGUE].as_bytes()),
        tagged(&[ANSWER, 0], &catalogue),
        call(open, &[DATA, CREATE], b"a\0"),
        call(write, &[FIRST, DATA, number(3)], b"new"),
        call(fsync, &[FIRST], b""),
        call(socket, &[number(2), number(1)], b""),
        call(bind, &[SECOND, DATA, number(16)], &[2, 0, 0, PORT as u8, 0, 0, 0, 0]),
        call(listen, &[SECOND, number(1)], b""),
        call(accept, &[SECOND], &turn),
        call(write, &[number(5), DATA, number(3)], b""),
        call(exit_group, &[], b""),
    ]
}
