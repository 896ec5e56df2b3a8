//! From `exec` to a guest's first instruction, to a checked report, and to a checked result.

use std::env;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::firecracker::{PlainVm, peer_name};
use crate::report::{Row, Unit};
use crate::sample::{Schedule, timed};
use crate::workload::{self, Event, FUNCTION_FILE, Workload};

const SCHEDULE: Schedule = Schedule { turns: 100, samples: 1 };

pub fn vmm_start() -> Result<Row> {
    beside_stock(Ok, PlainVm::time_to_first_instruction)
}

pub fn jailer_start() -> Result<Row> {
    beside_stock(Ok, PlainVm::time_through_jailer)
}

pub fn vmm_exit() -> Result<Row> {
    beside_stock(PlainVm::resetting, PlainVm::time_to_exit)
}

fn beside_stock(
    prepare: fn(PlainVm) -> Result<PlainVm>,
    time: fn(&PlainVm) -> Result<Duration>,
) -> Result<Row> {
    let ours = prepare(PlainVm::ours(256)?)?;
    let stock = PlainVm::stock(256)?.map(prepare).transpose()?;
    let summaries = SCHEDULE.run(|| time(&ours), stock.as_ref().map(|stock| || time(stock)))?;
    Ok(Row { unit: Unit::Milliseconds, ..Row::timing(summaries, peer_name(&stock)) })
}

pub fn monitor_boot(memory_mib: u32) -> Result<Row> {
    let workload = Workload::prepare()?;
    let stock = PlainVm::stock(memory_mib)?;
    let summaries = SCHEDULE.run(
        || Ok(timed(|| workload.boot(memory_mib))?.1),
        stock.as_ref().map(|stock| || stock.time_to_first_instruction()),
    )?;
    Ok(Row { case: Some(format!("{memory_mib} MiB")), ..Row::timing(summaries, peer_name(&stock)) })
}

pub fn cold() -> Result<Row> {
    // This builds the zygote image.
    Workload::prepare()?;
    let python = workload::python()?;
    let summaries = SCHEDULE.run(
        || hushfire_run(&[FUNCTION_FILE.as_ref()]),
        Some(|| to_exit(Command::new(&python).args(["-I", "-S", "-c", "pass"]))),
    )?;
    Ok(Row::timing(summaries, "python3 -I -S -c pass"))
}

/// The time until the result reaches standard output.
pub fn hushfire_run(arguments: &[&OsStr]) -> Result<Duration> {
    let event = Event::fresh();
    let (result, time) = hushfire_run_on(&event.json, arguments)?;
    event.check(&result).map(|()| time)
}

/// The same on any input, with the result.
pub fn hushfire_run_on(input: &str, arguments: &[&OsStr]) -> Result<(Vec<u8>, Duration)> {
    let mut command = Command::new(env::current_exe()?.with_file_name("hushfire"));
    command.args(["run", "--simulate", "--input", input]).args(arguments);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut result = Vec::new();
    let (child, time) = timed(|| {
        let mut child = command.spawn().context("cannot start hushfire")?;
        BufReader::new(child.stdout.as_mut().expect("it is piped"))
            .read_until(b'\n', &mut result)?;
        Ok(child)
    })?;
    let ended = child.wait_with_output()?;
    ensure!(ended.status.success(), "hushfire failed: {}", String::from_utf8_lossy(&ended.stderr));
    Ok((result, time))
}

/// The time until a command has succeeded.
pub fn to_exit(command: &mut Command) -> Result<Duration> {
    let (status, time) = timed(|| Ok(command.status()?))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(time)
}
