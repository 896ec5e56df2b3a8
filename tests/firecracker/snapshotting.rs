//! The requests that pause a VM, snapshot it and restore it.

use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{Answer, Client};

impl Client {
    #[track_caller]
    pub fn set_state(&mut self, state: &str) {
        self.ask("PATCH /vm", json!({"state": state}).to_string()).assert_done();
    }

    /// Writes `name` and `name.mem`.
    pub fn snapshot(&mut self, kind: &str, name: &Path) -> Answer {
        let memory = name.with_extension("mem");
        let body = json!({"snapshot_type": kind, "snapshot_path": name, "mem_file_path": memory});
        self.put("/snapshot/create", &body)
    }

    /// Loads and resumes what [`Client::snapshot`] wrote, with some fields changed.
    pub fn restore(&mut self, name: &Path, changes: Value) -> Answer {
        let backend = json!({"backend_type": "File", "backend_path": name.with_extension("mem")});
        let mut body = json!({"snapshot_path": name, "mem_backend": backend, "resume_vm": true});
        body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.put("/snapshot/load", &body)
    }
}
