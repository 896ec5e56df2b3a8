//! Block, net and vsock, as a Linux guest uses them in the lab.

mod guest;
mod shell;

use std::env;
use std::io::{self, Read, Write};
use std::time::Duration;

use anyhow::{Result, ensure};

use self::guest::Guest;
use self::shell::Shell;
use crate::firecracker;
use crate::report::{Row, Unit};
use crate::sample::Schedule;

const SCHEDULE: Schedule = Schedule { turns: 9, samples: 1 };
const GIB: u32 = 1 << 30;
const MIB: u32 = 1 << 20;
/// How much one sample moves, or how many requests it makes.
const DRIVE_MIB: u32 = 128;
const STREAM_MIB: u32 = 16;
const REQUESTS: u32 = 500;
const CHUNK_SIZE: u32 = 64 << 10;

type Work = fn(&mut Guest) -> Result<Duration>;

const CASES: [(&str, Work); 10] = [
    ("block, 1 GiB in", |guest| drive_gib(guest, "if=/dev/vda of=/dev/null iflag=direct")),
    ("block, 1 GiB out", |guest| drive_gib(guest, "if=/dev/zero of=/dev/vda oflag=direct")),
    ("block, a read", |guest| drive_request(guest, "if=/dev/vda of=/dev/null iflag=direct")),
    ("block, a write", |guest| drive_request(guest, "if=/dev/zero of=/dev/vda oflag=direct")),
    ("net, 1 GiB in", |guest| gib_in(&mut guest.tcp)),
    ("net, 1 GiB out", |guest| gib_out(&mut guest.tcp)),
    ("net, an echo", |guest| echo(&mut guest.tcp)),
    ("vsock, 1 GiB in", |guest| gib_in(&mut guest.vsock)),
    ("vsock, 1 GiB out", |guest| gib_out(&mut guest.vsock)),
    ("vsock, an echo", |guest| echo(&mut guest.vsock)),
];

pub fn run() -> Result<Vec<Row>> {
    // SAFETY: The call takes no pointer. It moves only this thread and the processes it starts.
    ensure!(unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0, io::Error::last_os_error());
    let mut ours = Guest::boot(&env::current_exe()?.with_file_name("firecracker"), 0)?;
    let mut stock = firecracker::stock_program().map(|it| Guest::boot(&it, 1)).transpose()?;
    let peer_name = firecracker::peer_name(&stock);
    let rows = CASES.into_iter().map(|(case, work)| {
        let stock = stock.as_mut().map(|stock| || work(stock));
        let row = Row::timing(SCHEDULE.run(|| work(&mut ours), stock)?, peer_name);
        Ok(Row { case: Some(case.to_owned()), unit: Unit::Milliseconds, ..row })
    });
    rows.collect()
}

fn drive_gib(guest: &mut Guest, ends: &str) -> Result<Duration> {
    let time = guest.vsock.time(&format!("dd {ends} bs={MIB} count={DRIVE_MIB}"), |_| Ok(()))?;
    Ok(time * (GIB / MIB / DRIVE_MIB))
}

fn drive_request(guest: &mut Guest, ends: &str) -> Result<Duration> {
    Ok(guest.vsock.time(&format!("dd {ends} bs=4096 count={REQUESTS}"), |_| Ok(()))? / REQUESTS)
}

fn gib_in(shell: &mut Shell<impl Read + Write>) -> Result<Duration> {
    stream_gib(shell, "of=/dev/null iflag=fullblock", |stream, chunk| stream.write_all(chunk))
}

fn gib_out(shell: &mut Shell<impl Read + Write>) -> Result<Duration> {
    stream_gib(shell, "if=/dev/zero", |stream, chunk| stream.read_exact(chunk))
}

fn stream_gib<S: Read + Write>(
    shell: &mut Shell<S>,
    end: &str,
    transfer: fn(&mut S, &mut [u8]) -> io::Result<()>,
) -> Result<Duration> {
    let (mut chunk, count) = (vec![0; CHUNK_SIZE as usize], STREAM_MIB * MIB / CHUNK_SIZE);
    let time = shell.time(&format!("dd {end} bs={CHUNK_SIZE} count={count}"), |stream| {
        Ok((0..count).try_for_each(|_| transfer(stream, &mut chunk))?)
    })?;
    Ok(time * (GIB / MIB / STREAM_MIB))
}

fn echo(shell: &mut Shell<impl Read + Write>) -> Result<Duration> {
    let time = shell.time(&format!("dd bs=1 count={REQUESTS}"), |stream| {
        (0..REQUESTS).try_for_each(|request| {
            stream.write_all(&[request as u8])?;
            shell::expect(stream, request as u8)
        })
    })?;
    Ok(time / REQUESTS)
}
