//! The signals that end the process with an exit code of their own.
//!
//! A handler may interrupt the allocator or the holder of a lock, so nothing that it calls
//! allocates or waits.

use std::ffi::{c_int, c_void};
use std::io::{self, Cursor, Write};
use std::{mem, ptr};

use libc::siginfo_t;
use syscalls::Sysno;

use crate::logger;
use crate::metrics::{self, Counter};

/// Each signal, its name, its exit code and its metric.
const FATAL: [(c_int, &str, c_int, Counter); 7] = [
    (libc::SIGSYS, "SIGSYS", 148, Counter::SeccompFaults),
    (libc::SIGBUS, "SIGBUS", 149, Counter::Sigbus),
    (libc::SIGSEGV, "SIGSEGV", 150, Counter::Sigsegv),
    (libc::SIGXFSZ, "SIGXFSZ", 151, Counter::Sigxfsz),
    (libc::SIGXCPU, "SIGXCPU", 154, Counter::Sigxcpu),
    (libc::SIGHUP, "SIGHUP", 156, Counter::Sighup),
    (libc::SIGILL, "SIGILL", 157, Counter::Sigill),
];
/// The `si_code` of a SIGSYS that a filter raised.
const SYS_SECCOMP: c_int = 1;

/// Installs the handlers.
pub fn install() -> io::Result<()> {
    for (signal, ..) in FATAL {
        let inherited = handle(signal, end)?;
        // Whoever started us with `nohup` wants the VM to outlive the terminal.
        if signal == libc::SIGHUP && inherited == libc::SIG_IGN {
            handle(signal, ignore)?;
        }
    }
    handle(libc::SIGPIPE, ignore)?;
    // The kernel drops a signal to the first process of a PID namespace unless it has a handler.
    if std::process::id() == 1 {
        handle(libc::SIGINT, terminate)?;
        handle(libc::SIGTERM, terminate)?;
    }
    Ok(())
}

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// Gives the previous handler.
fn handle(signal: c_int, handler: Handler) -> io::Result<libc::sighandler_t> {
    // SAFETY: `sigaction` is integers and a nullable pointer, for which zeros are valid. The calls
    // touch only the two locals. `handler` has the signature that SA_SIGINFO demands, and every
    // handler in this file is async-signal-safe.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = mem::zeroed();
        action.sa_sigaction = handler as libc::sighandler_t;
        // The alternate stack that `std` sets up is too small for `end`. So a stack overflow runs
        // no handler, and SIGSEGV itself kills the process.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigfillset(&mut action.sa_mask);
        match libc::sigaction(signal, &action, &mut previous) {
            0 => Ok(previous.sa_sigaction),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

extern "C" fn ignore(signal: c_int, _: *mut siginfo_t, _: *mut c_void) {
    if signal == libc::SIGPIPE { Counter::Sigpipe } else { Counter::Sighup }.add(1);
}

extern "C" fn terminate(signal: c_int, _: *mut siginfo_t, _: *mut c_void) {
    exit(128 + signal)
}

extern "C" fn end(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Some(&(_, name, code, counter)) = FATAL.iter().find(|it| it.0 == signal) else { return };
    // SAFETY: With SA_SIGINFO the kernel passes a whole `siginfo_t`. Its union holds integers, so
    // reading a member that does not apply gives only a number that is not used.
    let (cause, number) = unsafe { ((*info).si_code, (*info).si_syscall()) };

    let mut buffer = [0; 160];
    let mut line = Cursor::new(&mut buffer[..]);
    // The longest of these fits.
    let _ = if (signal, cause) == (libc::SIGSYS, SYS_SECCOMP) {
        // SAFETY: With SA_SIGINFO the kernel passes the interrupted registers, as a `ucontext_t`.
        let registers = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
        let [a, b, c] =
            [libc::REG_RDI, libc::REG_RSI, libc::REG_RDX].map(|it| registers[it as usize]);
        let call = Sysno::new(number as usize).map_or("unknown", |call| call.name());
        writeln!(
            line,
            "Error: seccomp forbids system call {number}, {call}({a:#x}, {b:#x}, {c:#x})"
        )
    } else {
        writeln!(line, "Error: received {name}")
    };
    let line = &line.get_ref()[..line.position() as usize];
    // SAFETY: The call only reads `line`. `io::stderr` would wait for a lock.
    unsafe { libc::write(libc::STDERR_FILENO, ptr::from_ref(line).cast(), line.len()) };
    logger::write_last_words(line);
    counter.add(1);
    metrics::flush_without_waiting();
    exit(code)
}

fn exit(code: c_int) -> ! {
    // SAFETY: The process ends at once, and runs no more of its code.
    unsafe { libc::_exit(code) }
}
