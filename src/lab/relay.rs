//! Carries the command's standard streams and exit status over the lab's serial ports.
//!
//! `init.sh` sends two reports: `ready`, and `exit STATUS OUTPUT_BYTES ERROR_BYTES`. A port drops
//! what is sent before the first. It has no end of file and the second may overtake the output,
//! so the byte counts tell when all has arrived.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

/// A boot takes seconds; this allows for a very busy host.
const BOOT_LIMIT: Duration = Duration::from_secs(300);
/// How long a lost interrupt can stall the lab.
const NUDGE_PERIOD: Duration = Duration::from_millis(250);

/// Our ends of the serial ports.
pub struct Ports {
    pub stdin: UnixStream,
    pub stdout: UnixStream,
    pub stderr: UnixStream,
    pub reports: UnixStream,
}

enum Event {
    Forwarded { stream: usize, bytes: usize },
    Exited { status: u8, lengths: [usize; 2] },
    Stopped,
    Failed(io::Error),
}

/// Returns the command's exit status, or `None` if the lab stopped first.
pub fn until_exit(ports: Ports) -> io::Result<Option<u8>> {
    let Ports { mut stdin, stdout, stderr, reports } = ports;
    let mut reports = BufReader::new(reports);
    reports.get_ref().set_read_timeout(Some(BOOT_LIMIT))?;
    if next_report(&mut reports).as_deref() != Some("ready") {
        return Ok(None);
    }
    reports.get_ref().set_read_timeout(None)?;
    keep_nudging(reports.get_ref().try_clone()?);

    thread::spawn(move || {
        // Input that cannot be read, or is no longer wanted, simply ends.
        let _ = io::copy(&mut io::stdin(), &mut stdin);
        let _ = stdin.shutdown(Shutdown::Write);
        // Closing the socket would make the emulator drop what it has not yet delivered.
        let _ = stdin.read(&mut [0]);
    });
    let (events, inbox) = mpsc::channel();
    forward(0, stdout, io::stdout(), events.clone());
    forward(1, stderr, io::stderr(), events.clone());
    thread::spawn(move || {
        let exit = next_report(&mut reports).and_then(|report| parse_exit(&report));
        let _ = events.send(exit.unwrap_or(Event::Stopped));
    });

    let mut forwarded = [0; 2];
    let mut exit = None;
    for event in inbox {
        match event {
            Event::Forwarded { stream, bytes } => forwarded[stream] += bytes,
            Event::Exited { status, lengths } => exit = Some((status, lengths)),
            Event::Stopped => break,
            Event::Failed(error) => return Err(error),
        }
        if let Some((status, lengths)) = exit
            && lengths == forwarded
        {
            return Ok(Some(status));
        }
    }
    Ok(None)
}

/// QEMU 7.2 can forget an interrupt that arrives as a nested guest exits. If that was the timer's
/// and the guest then spins, the lab stands still until the next, which each byte here raises.
fn keep_nudging(mut port: UnixStream) {
    thread::spawn(move || {
        while port.write_all(&[0]).is_ok() {
            thread::sleep(NUDGE_PERIOD);
        }
    });
}

fn next_report(reports: &mut impl BufRead) -> Option<String> {
    reports.lines().next()?.ok()
}

fn parse_exit(report: &str) -> Option<Event> {
    let ["exit", status, output, errors] = report.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let lengths = [output.parse().ok()?, errors.parse().ok()?];
    Some(Event::Exited { status: status.parse().ok()?, lengths })
}

fn forward(
    stream: usize,
    mut port: UnixStream,
    mut sink: impl Write + Send + 'static,
    events: Sender<Event>,
) {
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(bytes @ 1..) = port.read(&mut buffer) {
            let written = sink.write_all(&buffer[..bytes]).and_then(|()| sink.flush());
            let event = written.map_or_else(Event::Failed, |()| Event::Forwarded { stream, bytes });
            if events.send(event).is_err() {
                break;
            }
        }
    });
}
