//! The table of system calls. Each module beside it answers one family.

mod attributes;
mod connections;
mod control;
mod execute;
mod io;
mod locks;
mod mappings;
mod messages;
mod names;
mod open;
mod poll;
mod processes;
mod scheduling;
mod signals;
mod sockets;
mod system;
mod threads;
mod time;

use core::mem;

use hushfire_protocol::trustlet::{Call, OBJECTS};
use linux_raw_sys::general::{
    AT_EMPTY_PATH, AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, CLOCK_MONOTONIC, O_CREAT, O_TRUNC,
    O_WRONLY, RWF_DSYNC, RWF_SYNC, SCHED_NORMAL,
};

use self::open::Path;
use self::poll::milliseconds;
use self::scheduling::priorities;
use self::system::keep_identity;
use self::threads::SHARING_VFORK;
use crate::abi::{Buffer, Timespec, Timeval, USER_ID};
use crate::step::{CHANNEL, MAP_OBJECTS};
use crate::{Context, Errno, Registers, Result, Sysno, System};

impl System {
    #[rustfmt::skip]
    pub(crate) fn dispatch(&mut self, context: &mut Context) -> Result {
        use Sysno::*;

        let Registers { rax, rdi: a, rsi: b, rdx: c, r10: d, r8: e, r9: f, .. } = context.registers;
        let Some(call) = Sysno::new(rax as u32 as usize) else { return self.missing(rax as u32) };
        let buffer = Buffer { address: b, len: c };
        let offset = |done| (d != u64::MAX).then(|| d.saturating_add(done));
        let at = |directory, address, flags: u64| Path { directory, address, flags: flags as u32 };
        let path = |address| at(AT_FDCWD as u64, address, 0);
        let link_itself = |address| at(AT_FDCWD as u64, address, AT_SYMLINK_NOFOLLOW.into());
        let descriptor = |number| at(number, 0, AT_EMPTY_PATH.into());

        match call {
            readv if a == CHANNEL => self.exchange(b, c),
            read if a == CHANNEL => self.read_input(b, c),
            ftruncate if a == CHANNEL => self.create_object(b),
            preadv | preadv2 if a == CHANNEL => self.use_store(Call::Fetch, b),
            pwritev | pwritev2 if a == CHANNEL => self.use_store(Call::Store, b),
            mmap if d as u32 & MAP_OBJECTS != 0 => Ok(OBJECTS.start),

            read => self.read(a, buffer, None),
            pread64 => self.read(a, buffer, Some(d)),
            readv => self.vectored(b, c, |it, part, _| it.read(a, part, None)),
            preadv | preadv2 => self.vectored(b, c, |it, part, n| it.read(a, part, offset(n))),
            write => self.write_through(a, false, |it| it.write(a, buffer, None)),
            pwrite64 => self.write_through(a, false, |it| it.write(a, buffer, Some(d))),
            writev | pwritev | pwritev2 => {
                let must_save = call == pwritev2 && f as u32 & (RWF_DSYNC | RWF_SYNC) != 0;
                let write_part = |it: &mut Self, part, n| it.write(a, part, offset(n).filter(|_| call != writev));
                self.write_through(a, must_save, |it| it.vectored(b, c, write_part))
            }
            lseek => self.seek(a, b as i64, c as u32),

            open => self.open(path(a), b as u32, c as u32),
            openat => self.open(at(a, b, 0), c as u32, d as u32),
            creat => self.open(path(a), O_CREAT | O_TRUNC | O_WRONLY, b as u32),
            memfd_create => self.open_anonymous(b as u32),
            getdents64 => self.read_directory(a, buffer),
            getcwd => self.working_directory(Buffer { address: a, len: b }),
            chdir => self.change_directory(path(a)),
            fchdir => self.change_directory(descriptor(a)),

            close => self.close(a),
            close_range => self.close_range(a as u32, b as u32, c),
            dup => self.duplicate(a, 0, false),
            dup2 => self.duplicate_onto(a, b as u32, None),
            dup3 => self.duplicate_onto(a, b as u32, Some(c as u32)),
            fcntl => self.control(a, b as u32, c),
            ioctl => self.control_device(a, b as u32, c),
            flock => self.lock_file(a, b as u32),
            fsync | fdatasync | syncfs => self.synchronise(self.descriptors.file(a)?.node()),
            sync => self.await_save(0),
            fadvise64 | sync_file_range => self.descriptors.file(a).map(|_| 0),

            stat => self.stat(path(a), b),
            lstat => self.stat(link_itself(a), b),
            fstat => self.stat(descriptor(a), b),
            newfstatat => self.stat(at(a, b, d), c),
            statfs => self.stat_file_system(path(a), b),
            fstatfs => self.stat_file_system(descriptor(a), b),
            access => self.access(path(a), b as u32),
            faccessat => self.access(at(a, b, 0), c as u32),
            faccessat2 => self.access(at(a, b, d), c as u32),
            readlink => self.read_link(path(a), buffer),
            readlinkat => self.read_link(at(a, b, 0), Buffer { address: c, len: d }),
            chmod => self.change_mode(path(a), b as u32),
            fchmod => self.change_mode(descriptor(a), b as u32),
            fchmodat => self.change_mode(at(a, b, 0), c as u32),
            chown => self.change_owner(path(a), [b, c]),
            lchown => self.change_owner(link_itself(a), [b, c]),
            fchown => self.change_owner(descriptor(a), [b, c]),
            fchownat => self.change_owner(at(a, b, e), [c, d]),
            utimensat => self.change_times(if b == 0 { descriptor(a) } else { at(a, b, d) }, c),
            truncate => self.truncate(path(a), b),
            ftruncate => self.truncate_open(a, b),
            umask => Ok(mem::replace(&mut self.files.bearings.umask, a as u32 & 0o777).into()),

            mkdir => self.make_directory(path(a), b as u32),
            mkdirat => self.make_directory(at(a, b, 0), c as u32),
            symlink => self.make_symbolic_link(a, path(b)),
            symlinkat => self.make_symbolic_link(a, at(b, c, 0)),
            link => self.link(path(a), path(b)),
            linkat => self.link(at(a, b, e), at(c, d, 0)),
            unlink => self.remove(path(a), false),
            rmdir => self.remove(path(a), true),
            unlinkat => self.remove(at(a, b, 0), c as u32 & AT_REMOVEDIR != 0),
            rename => self.rename(path(a), path(b), 0),
            renameat => self.rename(at(a, b, 0), at(c, d, 0), 0),
            renameat2 => self.rename(at(a, b, 0), at(c, d, 0), e as u32),

            brk => self.memory.set_break(a),
            mmap => self.map(a, b, c, d as u32, e, f),
            munmap => self.unmap(a, b),
            mprotect => self.protect(a, b, c),
            mremap => self.remap(a, b, c, d as u32),
            madvise => self.advise(a, b, c as u32),
            msync => self.synchronise_mapping(a, b, c as u32),

            pipe => self.pipe(a, 0),
            pipe2 => self.pipe(a, b as u32),
            eventfd => self.event(a as u32, 0),
            eventfd2 => self.event(a as u32, b as u32),
            socketpair => self.socket_pair(a as u32, b as u32, d),
            sendto => self.send(a, buffer, d as u32),
            recvfrom => self.receive(a, buffer, d as u32, f),
            sendmsg => self.send_message(a, b, c as u32),
            recvmsg => self.receive_message(a, b, c as u32),
            shutdown => self.shut_down(a, b as u32),
            getsockname | getpeername => self.socket_name(a, call == getpeername, b, c),
            getsockopt => self.socket_option(a, b as u32, c as u32, d, e),
            setsockopt => self.socket(a, |_, _| Ok(0)),
            socket => self.open_socket(a as u32, b as u32),
            connect => self.connect(a, buffer),
            bind => self.bind(a, buffer),
            listen => self.listen(a),
            accept => self.accept_connection(a, [b, c], 0),
            accept4 => self.accept_connection(a, [b, c], d as u32),

            poll => self.poll(a, b, milliseconds(c)),
            ppoll => self.masked(d, |it| it.poll(a, b, it.timeout::<1>(c)?)),
            select => self.select(a as u32, [b, c, d], self.timeout::<1000>(e)?),
            pselect6 => {
                let mask = self.memory.read_optional(f)?.unwrap_or(0);
                self.masked(mask, |it| it.select(a as u32, [b, c, d], it.timeout::<1>(e)?))
            }
            epoll_create => self.epoll_create(0),
            epoll_create1 => self.epoll_create(a as u32),
            epoll_ctl => self.epoll_control(a, b as u32, c, d),
            epoll_wait => self.epoll_wait(a, b, c as i32, milliseconds(d)),
            epoll_pwait => self.masked(e, |it| it.epoll_wait(a, b, c as i32, milliseconds(d))),

            clock_gettime => self.memory.write(b, &Timespec::from_nanos(self.time_on(a as u32)?)),
            clock_getres => self.resolution(a as u32, b),
            gettimeofday => self.memory.write_optional(a, &Timeval::from_nanos(self.clock.unix())),
            time => self.seconds(a),
            times => self.times(a),
            getrusage => self.usage(a as i32, b),
            nanosleep => self.sleep(CLOCK_MONOTONIC, 0, a, b),
            clock_nanosleep => self.sleep(a as u32, b as u32, c, d),

            clone => self.start_task(context, a as u32, [b, c, d, e]),
            fork => self.start_task(context, 0, [0; 4]),
            vfork => self.start_task(context, SHARING_VFORK, [0; 4]),
            execve => self.execute(context, path(a), [b, c]),
            execveat => self.execute(context, at(a, b, e), [c, d]),
            wait4 => self.wait_for_status(a as i32, b, c as u32, d),
            waitid => self.wait_for_info((a as u32, b as i32), c, d as u32, e),
            futex => self.futex(a, b as u32, c as u32, d, f as u32),
            exit => self.exit_thread(a as u8),
            exit_group => self.exit_process(a as u8),
            sched_yield => self.yield_turn(),
            set_tid_address => self.set_exit_futex(a),
            gettid => Ok(self.threads.current.id.into()),
            arch_prctl => self.thread_pointer(context, a as u32, b),

            rt_sigaction => self.set_action(a, b, c),
            rt_sigprocmask => self.set_blocked(a as u32, b, c),
            rt_sigpending => self.memory.write(a, &self.pending_signals()),
            rt_sigtimedwait => self.wait_for_signal(a, b, self.timeout::<1>(c)?),
            rt_sigreturn => self.return_from_handler(context),
            sigaltstack => self.set_signal_stack(context.registers.rsp, a, b),
            rt_sigsuspend => self.masked(a, |it| it.wait(None).map(|()| 0)),
            pause => self.wait(None).map(|()| 0),
            kill => self.kill(a as i32, b),
            tkill => self.kill_thread(a as u32, b),
            tgkill => self.kill_thread(b as u32, c),
            alarm => self.alarm(a as u32),
            getitimer => self.set_timer(a as u32, 0, b),
            setitimer => self.set_timer(a as u32, b, c),

            getpid => Ok(self.identity.pid.into()),
            getppid => Ok(self.identity.parent.into()),
            getpgrp => Ok(self.identity.group.into()),
            getpgid => Ok(self.process(a)?.group.into()),
            getsid => Ok(self.process(a)?.session.into()),
            setpgid => self.set_group(a, b as u32),
            setsid => self.start_session(),
            getuid | geteuid | getgid | getegid => Ok(USER_ID.into()),
            getresuid | getresgid => [a, b, c].into_iter().try_fold(0, |_, to| self.memory.write(to, &USER_ID)),
            setuid | setgid => keep_identity(&[a]),
            setreuid | setregid => keep_identity(&[a, b]),
            setresuid | setresgid => keep_identity(&[a, b, c]),
            getrandom => self.fill_random(a, b),
            uname => self.name_system(a),
            sysinfo => self.describe_system(a),
            getrlimit => self.limit(a as u32, 0, b),
            setrlimit => self.limit(a as u32, b, 0),
            prlimit64 => self.named(a)?.limit(b as u32, c, d),
            getcpu => self.cpu_and_node(a, b),
            // Linux returns 20 less the nice value.
            getpriority => Ok(20),

            sched_getaffinity => self.named(a)?.affinity(b, c),
            sched_setaffinity => self.named(a)?.set_affinity(b, c),
            sched_getscheduler => self.named(a).map(|_| SCHED_NORMAL.into()),
            sched_setscheduler => self.named(a)?.set_policy(b as u32, c),
            sched_getparam => self.named(a)?.memory.write(b, &0u32),
            sched_setparam => self.named(a)?.set_policy(SCHED_NORMAL, b),
            sched_get_priority_min => priorities(a as u32).map(|[lowest, _]| lowest),
            sched_get_priority_max => priorities(a as u32).map(|[_, highest]| highest),

            // True as they stand, or with nothing to do in a system that never swaps.
            getgroups | set_robust_list | mlock | munlock | mbind => Ok(0),
            setgroups | chroot | mknod | mknodat | clock_settime | settimeofday => Err(Errno::EPERM),
            getxattr | lgetxattr | fgetxattr | setxattr | lsetxattr | fsetxattr | listxattr
            | llistxattr | flistxattr | fallocate => Err(Errno::EOPNOTSUPP),
            prctl => Err(Errno::EINVAL),
            // Their callers fall back on calls above, so they are not worth a line in the log.
            clone3 | statx | rseq | sendfile | copy_file_range | fchmodat2
            | pidfd_open => Err(Errno::ENOSYS),

            _ => self.missing(rax as u32),
        }
    }
}
