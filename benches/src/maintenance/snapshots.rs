//! Making a sealed snapshot, and starting from one.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use hushfire_client::read_function;
use hushfire_client::zygote::{self, Source, Spec};
use hushfire_host::testing::lay_out_embedding_example;
use serde_json::{Value, json};

use super::fleet::{Fleet, result};
use crate::report::Row;
use crate::sample::{Schedule, timed};
use crate::starts;
use crate::workload::FUNCTION;

const GIB: f64 = (1 << 30) as f64;
const HOLD_RANDOM_DATA: &str = "import os\nkept = [os.urandom(1 << 20) for _ in range(1024)]\ndef handler(_): return len(kept)";
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/embed");
const TEXTS: &str = r#"{"texts":["The patient has a fever."]}"#;

/// `PUT /snapshot/create` for a template of 1 GiB, to memory and to the disk.
pub fn seal() -> Result<Vec<Row>> {
    let fleet = Fleet::of_source(HOLD_RANDOM_DATA)?;
    let (mut vmm, caller) = fleet.deploy("vmm", (2048, 1))?;
    result(&caller.call(&mut vmm.api, FUNCTION, "0")?)?;
    let mut row = |case: &str, directory: &Path| {
        let ours = || {
            let files = tempfile::tempdir_in(directory)?;
            let [state, memory] = ["state", "memory"].map(|name| files.path().join(name));
            let body = json!({"snapshot_path": state, "mem_file_path": memory});
            Ok(timed(|| vmm.ask("PUT", "/snapshot/create", &body))?.1)
        };
        let summaries = Schedule { turns: 7, samples: 1 }.run(ours, Some(openssl_per_gib))?;
        Ok(Row { case: Some(case.into()), ..Row::timing(summaries, "openssl speed aes-256-gcm") })
    };
    [row("to tmpfs", "/dev/shm".as_ref()), row("to the disk", &fleet.path(""))]
        .into_iter()
        .collect()
}

fn openssl_per_gib() -> Result<Duration> {
    let arguments = "speed -mr -evp aes-256-gcm -bytes 16384 -seconds 1".split(' ');
    let output = Command::new("openssl").args(arguments).output().context("cannot run openssl")?;
    let text = String::from_utf8(output.stdout)?;
    let rate = text.lines().find_map(|line| line.strip_prefix("+F:")?.rsplit(':').next());
    Ok(Duration::from_secs_f64(GIB / rate.context("openssl gave no rate")?.parse::<f64>()?))
}

/// From `exec` to the embedding example's first checked result, with a snapshot and without.
pub fn restore() -> Result<Row> {
    const SIZE: (u32, u8) = (1024, 1);
    let folder = tempfile::tempdir()?;
    lay_out_embedding_example(EXAMPLE.as_ref(), folder.path())?;
    let source = Source::Requirements(Path::new(EXAMPLE).join("requirements.txt"));
    let zygote = zygote::for_spec(&Spec { source, ..Spec::default() }, |_| {})?;
    let fleet = Fleet::new(read_function(FUNCTION, folder.path())?, zygote.clone())?;
    let (mut first, caller) = fleet.deploy("first", SIZE)?;
    let expected = result(&caller.call(&mut first.api, FUNCTION, TEXTS)?)?;
    first.ask(
        "PUT",
        "/snapshot/create",
        &json!({"snapshot_path": "state", "mem_file_path": "memory"}),
    )?;
    drop(first);

    let check = |found: Value| (found == expected).then_some(()).context("the result differs");
    let ours = || {
        let backend = json!({"backend_type": "File", "backend_path": "memory"});
        let body = json!({"snapshot_path": "state", "mem_backend": backend, "resume_vm": true});
        let ((_vmm, reply), time) = timed(|| {
            let mut vmm = fleet.spawn("restored")?;
            vmm.ask("PUT", "/snapshot/load", &body)?;
            let reply = fleet.attest(&mut vmm, SIZE)?.call(&mut vmm.api, FUNCTION, TEXTS)?;
            Ok((vmm, reply))
        })?;
        check(result(&reply)?).map(|()| time)
    };
    let peer = || {
        let arguments = [folder.path().as_os_str(), "--zygote".as_ref(), zygote.path.as_os_str()];
        let (output, time) = starts::hushfire_run_on(TEXTS, &arguments)?;
        check(serde_json::from_slice(&output)?).map(|()| time)
    };
    let summaries = Schedule { turns: 15, samples: 1 }.run(ours, Some(peer))?;
    Ok(Row::timing(summaries, "its cold start"))
}
