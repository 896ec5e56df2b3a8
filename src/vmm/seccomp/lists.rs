//! The system calls of each role.
//!
//! Where versions of glibc and `std` choose among calls that do the same, all are listed. No thread
//! can execute a program, start a process, make memory executable or open a network socket.

use libc::{TCGETS, TCGETS2, TCSETS, TCSETS2, TIOCGPGRP};
use linux_raw_sys::general::UFFDIO;
use syscalls::Sysno::*;

use super::Role;
use super::program::Rule::{self, Allow, AllowIf, Fail};

pub fn of(role: Role) -> impl Iterator<Item = Rule> {
    let own: &[&[Rule]] = match role {
        // Its filter stays under those of the threads that it starts, so it needs all of theirs.
        Role::Api => &[VCPU, VIRTIO, WORKER, API],
        Role::Vcpu => &[VCPU],
        Role::Virtio => &[VIRTIO],
        Role::Worker => &[WORKER],
    };
    EVERY_THREAD.iter().chain(own.iter().copied().flatten()).copied()
}

const EVERY_THREAD: &[Rule] = &[
    // The allocator looks into /proc and /sys, and a backtrace into the program. Both do without.
    Fail(&[open, openat, newfstatat, statx, readlink, readlinkat, getcwd], libc::EACCES),
    Allow(&[brk, madvise, mremap, munmap]),
    AllowIf { call: mmap, argument: 2, mask: libc::PROT_EXEC as u32, values: &[0] },
    AllowIf { call: mprotect, argument: 2, mask: libc::PROT_EXEC as u32, values: &[0] },
    Allow(&[read, write, writev, close]),
    // Debug builds of `std` check a descriptor before closing it.
    AllowIf { call: fcntl, argument: 1, mask: !0, values: &[libc::F_GETFD as u32] },
    Allow(&[futex, sched_yield, sched_getaffinity, getrandom, exit, exit_group]),
    // On a host whose clock the vDSO cannot read, the first three are real calls.
    Allow(&[clock_gettime, gettimeofday, time, clock_nanosleep, nanosleep]),
    // Handling a signal, going on after a stop, and `abort`.
    Allow(&[rt_sigaction, rt_sigprocmask, rt_sigreturn, sigaltstack, restart_syscall]),
    Allow(&[getpid, gettid, tgkill]),
];

const VCPU: &[Rule] = &[
    ioctls(&[
        kvm(0x80), // KVM_RUN
        kvm(0xad), // KVM_KVMCLOCK_CTRL, after a pause
        kvm(0xd2), // KVM_SET_MEMORY_ATTRIBUTES, for a page state change under SEV-SNP
    ]),
    // The simulator's.
    ioctls(&[
        kvm(0x46), // KVM_SET_USER_MEMORY_REGION
        kvm(0x82), // KVM_SET_REGS
        kvm(0x83), // KVM_GET_SREGS
        kvm(0x84), // KVM_SET_SREGS
        kvm(0x89), // KVM_SET_MSRS
        kvm(0x98), // KVM_GET_MP_STATE
        kvm(0x99), // KVM_SET_MP_STATE
        kvm(0xa5), // KVM_SIGNAL_MSI
        kvm(0xa7), // KVM_SET_XCRS
        kvm(0xc6), // KVM_X86_SET_MSR_FILTER
    ]),
    // A driver that resets its drive waits for the requests under way.
    Allow(&[io_uring_enter]),
];

const VIRTIO: &[Rule] = &[
    Allow(&[epoll_wait, epoll_pwait, epoll_ctl]),
    // Drives. Their rings are restricted to the same three operations.
    Allow(&[preadv, preadv2, pwritev, pwritev2, fdatasync, io_uring_enter]),
    // Taps.
    Allow(&[readv]),
    ioctls(&[kind(libc::TUNSETOFFLOAD)]),
    // The host's end of vsock.
    AllowIf { call: socket, argument: 0, mask: !0, values: &[libc::AF_UNIX as u32] },
    Allow(&[accept4, connect, recvfrom, sendto, sendmsg, shutdown]),
];

const WORKER: &[Rule] = &[Allow(&[poll, ppoll])];

const API: &[Rule] = &[
    // Building a VM takes most of KVM's requests. Those of SEV-SNP go through KVM too.
    AllowIf { call: ioctl, argument: 1, mask: 0xff00, values: &[kvm(0)] },
    Allow(&[eventfd2]),
    // Files.
    Allow(&[open, openat, fstat, newfstatat, statx, lseek, pread64, fcntl, unlink, unlinkat]),
    Allow(&[getcwd]),
    // Snapshots.
    Allow(&[ftruncate, copy_file_range, fsync, rename, renameat, renameat2, readlink, readlinkat]),
    Allow(&[access, faccessat, faccessat2, sync_file_range, userfaultfd]),
    AllowIf { call: ioctl, argument: 1, mask: 0xff00, values: &[UFFDIO << 8] },
    // Making virtio devices.
    Allow(&[epoll_create1, io_uring_setup, io_uring_register]),
    ioctls(&[kind(libc::SIOCGIFINDEX), kind(libc::TUNSETIFF), kind(libc::TUNSETVNETHDRSZ)]),
    // The console's terminal.
    Allow(&[getpgrp]),
    ioctls(&[kind(TIOCGPGRP), kind(TCGETS), kind(TCGETS2), kind(TCSETS), kind(TCSETS2)]),
    // The API's socket.
    AllowIf { call: socket, argument: 0, mask: !0, values: &[libc::AF_UNIX as u32] },
    Allow(&[bind, listen, accept4, recvfrom, sendmsg, sendto, setsockopt, shutdown]),
    // Threads. A filter cannot read the flags of `clone3`, so glibc is made to use `clone`.
    Fail(&[clone3], libc::ENOSYS),
    AllowIf { call: clone, argument: 0, mask: CLONE_THREAD, values: &[CLONE_THREAD] },
    AllowIf { call: prctl, argument: 0, mask: !0, values: &[PR_SET_NAME, PR_SET_VMA] },
    Allow(&[rseq, set_robust_list, seccomp]),
    // This process's own resource limits.
    AllowIf { call: prlimit64, argument: 0, mask: !0, values: &[0] },
    // The monitor's deadlines.
    Allow(&[timer_create, timer_settime, timer_delete]),
    // Freeing its private memory.
    Allow(&[fallocate]),
];

const CLONE_THREAD: u32 = libc::CLONE_THREAD as u32;
const PR_SET_NAME: u32 = libc::PR_SET_NAME as u32;
/// Newer glibc may name its mappings.
const PR_SET_VMA: u32 = libc::PR_SET_VMA as u32;

/// Allows requests by their type and number, whatever the size of their arguments.
const fn ioctls(values: &'static [u32]) -> Rule {
    AllowIf { call: ioctl, argument: 1, mask: 0xffff, values }
}

const fn kind(request: libc::Ioctl) -> u32 {
    request as u32 & 0xffff
}

const fn kvm(number: u32) -> u32 {
    kvm_bindings::KVMIO << 8 | number
}
