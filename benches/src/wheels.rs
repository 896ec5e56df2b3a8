//! Functions that use real wheels, against the same interpreter and the same wheels outside a VM.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use hushfire_client::zygote::{self, Source, Spec, Zygote};

use crate::peer::Peer;
use crate::report::Row;
use crate::sample::Schedule;
use crate::workload::{self, Workload};
use crate::{compute, starts};

pub const REQUIREMENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/requirements.txt");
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

pub fn compute() -> Result<Vec<Row>> {
    let (python, zygote) = environment()?;
    let peer = Peer::start(Command::new(python).args(["-I", COMPUTE]))?;
    compute::compare(&FUNCTIONS, &Workload::of_file(COMPUTE, zygote)?, peer, NATIVE)
}
