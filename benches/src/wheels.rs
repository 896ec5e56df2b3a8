//! Functions that use real wheels, against the same interpreter and the same wheels outside a VM.

use std::cell::Cell;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hushfire_client::zygote::{self, Source, Spec, Zygote};
use serde_json::json;

use crate::peer::Peer;
use crate::report::Row;
use crate::sample::{Schedule, Summary, timed};
use crate::starts;
use crate::workload::{self, FUNCTION, Workload};

const REQUIREMENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/requirements.txt");
const NUMPY_FUNCTION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/numpy_function.py");
const COMPUTE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/compute.py");
const FUNCTIONS: [&str; 7] =
    ["html", "thumbnail", "compression", "pagerank", "spanning_tree", "breadth_first", "dna_walk"];
const NATIVE: &str = "the same CPython, native, on one core";

/// The interpreter of a virtual environment that has the wheels, and that environment's image.
fn environment() -> Result<(PathBuf, Zygote)> {
    let cache = hushfire_host::cache_directory().context("there is no cache directory")?;
    let (directory, base) = (cache.join("bench-environment"), workload::python()?);
    let python = directory.join("bin/python");
    if !python.canonicalize().is_ok_and(|it| it == base) {
        starts::to_exit(Command::new(base).args(["-m", "venv", "--clear"]).arg(&directory))?;
    }
    starts::to_exit(Command::new(&python).args(["-m", "pip", "install", "-qr", REQUIREMENTS]))?;
    let spec = Spec { source: Source::Directory(directory), ..Spec::default() };
    Ok((python, zygote::for_spec(&spec, |_| {})?))
}

pub fn numpy_cold() -> Result<Row> {
    hushfire_host::kvm().context("timings need /dev/kvm")?;
    let (python, zygote) = environment()?;
    let arguments = [NUMPY_FUNCTION.as_ref(), "--zygote".as_ref(), zygote.path.as_os_str()];
    let summaries = Schedule { turns: 30, samples: 1 }.run(
        || starts::hushfire_run(&arguments),
        Some(|| starts::to_exit(Command::new(&python).args(["-c", "import numpy"]))),
    )?;
    Ok(Row::timing(summaries, "python3 -c \"import numpy\""))
}

/// The geometric mean, then each function.
pub fn compute() -> Result<Vec<Row>> {
    let (python, zygote) = environment()?;
    let (mut vm, caller) = Workload::of_file(COMPUTE, zygote)?.deploy(1024)?;
    let mut peer = Peer::start(Command::new(python).args(["-I", COMPUTE]))?;
    let mut session = caller.open_session(&mut vm, FUNCTION)?;

    let mut rows = Vec::new();
    for name in FUNCTIONS {
        // Ours takes a new seed, and the peer has to get the same result from it.
        let (seed, result) = (Cell::new(0), Cell::new(Vec::new()));
        let event = || json!({ "name": name, "seed": seed.get() }).to_string();
        let ours = || {
            seed.update(|seed| seed + 1);
            let (reply, time) = timed(|| Ok(session.call(&mut vm, event().as_bytes())?))?;
            result.set(reply.output().into());
            Ok(time)
        };
        let theirs = || {
            let ([time], expected): ([Duration; 1], _) = peer.call(&event())?;
            let found = String::from_utf8(result.take())?;
            ensure!(found == expected, "{name} gave {found}, and natively {expected}");
            Ok(time)
        };
        let summaries = Schedule { turns: 30, samples: 1 }.run(ours, Some(theirs))?;
        rows.push(Row { case: Some(name.into()), ..Row::timing(summaries, NATIVE) });
    }
    let ours = Summary::geometric_mean(rows.iter().map(|row| row.ours));
    let theirs = Summary::geometric_mean(rows.iter().filter_map(|row| row.peer));
    rows.insert(0, Row::timing((ours, Some(theirs)), NATIVE));
    Ok(rows)
}
