//! A provider's log, as a host hands it over or as a monitor could seal it. A host's must show only
//! calls that were made, in their order, and leave none out unnoticed.

use std::sync::LazyLock;

use hushfire_client::log::LogReader;
use hushfire_protocol::trust::Status;
use hushfire_protocol::trust::log::{Entry, Standing};
use serde_json::Value;

use crate::support::parties::{self, PARTIES};
use crate::support::{join, parts, rng, tagged};

const FILE: u8 = 0;
/// Each part is a standing and entries.
const TO_SEAL: u8 = 1;
const CHALLENGE: &[u8] = b"challenge";

static BATCHES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let batch = |number| {
        let (earlier_batches, calls) = (number, number + 1);
        let standing = Standing { earlier_batches, begun: calls, calls, ..Standing::default() };
        let (function, nonce, status) = ("first".into(), [0; 32], Status::Succeeded);
        let (error, log) = (Vec::new(), b"printed".into());
        let entry = Entry { function, nonce, unix_nanos: number, status, error, log, bytes_cut: 0 };
        tagged(&postcard::to_allocvec(&standing).unwrap(), &entry.to_bytes())
    };
    join(&[0, 1].map(batch))
});
static GENUINE: LazyLock<Vec<Value>> = LazyLock::new(|| read(&seal(&BATCHES).unwrap()).unwrap());

pub fn seeds() -> Vec<Vec<u8>> {
    vec![tagged(&[FILE], &seal(&BATCHES).unwrap()), tagged(&[TO_SEAL], &BATCHES)]
}

pub fn run(input: &[u8]) -> bool {
    match input {
        [FILE, log @ ..] => read(log).inspect(|it| assert!(GENUINE.starts_with(it))).is_some(),
        [TO_SEAL, batches @ ..] => seal(batches).and_then(|it| read(&it)).is_some(),
        _ => false,
    }
}

fn seal(batches: &[u8]) -> Option<Vec<u8>> {
    let seal_one = |batch| {
        let (standing, entries) = postcard::take_from_bytes(batch).ok()?;
        let owner = (PARTIES.claim.clone(), &PARTIES.deployment);
        let sealed = PARTIES.gate.seal_log(owner, (standing, CHALLENGE), entries, &mut rng(0));
        Some(sealed.unwrap().concat())
    };
    parts(batches).map(seal_one).collect::<Option<Vec<_>>>().map(|it| it.concat())
}

/// Its lines, if nothing is found wrong with it.
fn read(mut log: &[u8]) -> Option<Vec<Value>> {
    let trust = parties::trust();
    let (mut reader, mut lines) = (LogReader::new(&PARTIES.provider, &trust), Vec::new());
    while !log.is_empty() {
        lines.extend(reader.read_batch(&mut log).ok()?);
    }
    (reader.finish(Some(CHALLENGE)).is_empty() && reader.gaps.is_empty()).then_some(lines)
}
