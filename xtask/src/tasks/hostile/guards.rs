//! Ten of the guest's guards against its host, and how to remove each from a copy of the source.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub struct Guard {
    pub name: &'static str,
    pub file: &'static str,
    /// Text that the file has just once, and what takes its place.
    edit: [&'static str; 2],
    /// What the test has to say.
    pub verdict: &'static str,
    pub needs_events: bool,
}

/// Those of one binary are together, so that each takes only that one's build.
pub const GUARDS: [Guard; 10] = [
    Guard {
        name: "The verifier checks each part's hash",
        file: "boot-verifier/src/main.rs",
        edit: ["!= part.sha256 {", "!= part.sha256 && mismatch == Stop::Manifest {"],
        verdict: "the guest has booted with a changed",
        needs_events: false,
    },
    Guard {
        name: "It hashes its private copy",
        file: "boot-verifier/src/main.rs",
        edit: ["from_raw_parts(part.address as", "from_raw_parts(part.staged_at as"],
        verdict: "the guest has booted with a changed",
        needs_events: false,
    },
    Guard {
        name: "The nucleus stops if PVALIDATE changes nothing",
        file: "trusted-monitor/nucleus/src/ring0.rs",
        edit: ["    test eax, eax\n    jnz terminate\n", ""],
        verdict: "back without rescinding its validation",
        needs_events: false,
    },
    Guard {
        name: "It stays stopped",
        file: "trusted-monitor/nucleus/src/ring0.rs",
        edit: ["    jmp terminate\n", "    iretq\n"],
        verdict: "gone on after it asked for the VM's end",
        needs_events: false,
    },
    Guard {
        name: "It stops at a trap in the monitor",
        file: "trusted-monitor/nucleus/src/ring0.rs",
        edit: ["    je unexpected\n", "    jne 2f\n    mov rsp, {trapped}\n    iretq\n2:\n"],
        verdict: "trusted code has gone on after an injected event",
        needs_events: true,
    },
    Guard {
        name: "The monitor checks each block's hash",
        file: "trusted-monitor/monitor/src/image.rs",
        edit: ["if hasher.finalize() != block.hash {", "if false {"],
        verdict: "a wrong result has a good receipt",
        needs_events: false,
    },
    Guard {
        name: "It signs a trap that it cannot confirm only as an abort",
        file: "trusted-monitor/monitor/src/verdict.rs",
        edit: [
            "Ending::Segfault(_))",
            "Ending::Segfault(_) | Ending::Abort(Abort::Unconfirmed(_)))",
        ],
        verdict: "a wrong result has a good receipt: Crashed",
        needs_events: false,
    },
    Guard {
        name: "It seals each reply",
        file: "trusted-monitor/monitor/src/call.rs",
        edit: [
            "gate.seal_reply(ticket, (status, draft), idle, &mut self.machine)",
            "draft.parts_mut().0.to_vec()",
        ],
        verdict: "a call's output has reached shared memory",
        needs_events: false,
    },
    Guard {
        name: "Its nonces are fresh",
        file: "trusted-monitor/monitor/src/bare/machine.rs",
        edit: ["Ok(word)", "Ok(7)"],
        verdict: "two replies are sealed under one key",
        needs_events: false,
    },
    Guard {
        name: "A session takes only the call that is due",
        file: "src/protocol/trust/session.rs",
        edit: ["if number != self.next {", "if false {"],
        verdict: "a call in a session has run twice",
        needs_events: false,
    },
];

impl Guard {
    /// The text of its file under `root`, without it.
    pub fn remove(&self, root: &Path) -> Result<String> {
        let (Self { name, file, edit: [old, new], .. }, path) = (self, root.join(self.file));
        let source = fs::read_to_string(path).with_context(|| format!("cannot read {file}"))?;
        let count = source.matches(old).count();
        ensure!(count == 1, "{file} has {old:?} {count} times: mend {name:?} in {}", file!());
        Ok(source.replace(old, new))
    }
}

#[test]
fn each_guard_is_still_where_it_was() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    GUARDS.iter().for_each(|guard| drop(guard.remove(&root).unwrap()));
}
