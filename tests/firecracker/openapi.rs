//! The server against its description in docs/openapi.json.

use std::collections::BTreeSet;
use std::fs;

use hushfire_protocol::layout::MONITOR_VERSION_PREFIX;
use hushfire_protocol::zygote::Header;
use serde_json::{Value, json};
use zerocopy::IntoBytes;

use crate::guests;
use crate::harness::{Answer, Client, Directory, enter_network_with_tap, require_kvm, skip};
use crate::schema::{DOCUMENT, allows, entries, items, resolve};

struct Operation {
    /// The method and the target, with the parameters' examples filled in.
    line: String,
    description: &'static Value,
}

impl Operation {
    fn all() -> impl Iterator<Item = Self> {
        entries(&DOCUMENT["paths"]).flat_map(|(path, methods)| {
            entries(methods).map(move |(method, description)| {
                let mut line = format!("{} {path}", method.to_uppercase());
                for parameter in items(&description["parameters"]).map(resolve) {
                    let name = parameter["name"].as_str().unwrap();
                    line = match &parameter["example"] {
                        Value::String(id) => line.replace(&format!("{{{name}}}"), id),
                        number => format!("{line}?{name}={number}"),
                    };
                }
                Self { line, description }
            })
        })
    }

    fn tagged(tag: &str) -> Vec<Self> {
        let all: Vec<_> = Self::all().filter(|it| it.description["tags"][0] == tag).collect();
        assert!(!all.is_empty(), "nothing is tagged {tag:?}");
        all
    }

    fn json_body(&self) -> Option<&'static Value> {
        self.description["requestBody"]["content"].get("application/json")
    }

    /// Sends `body`, and checks the answer against the description.
    fn ask(&self, client: &mut Client, body: impl AsRef<[u8]>) -> Answer {
        let answer = client.ask(&self.line, body);
        let key = if answer.status < 400 { answer.status.to_string() } else { "default".into() };
        let response = self.description["responses"].get(&key);
        let response = response.unwrap_or_else(|| panic!("{} answers {key}", self.line));
        match entries(&resolve(response)["content"]).next() {
            Some((kind, content)) if kind == "application/json" => {
                let body = answer.json(answer.status);
                assert!(allows(&content["schema"], &body), "{} answers {body}", self.line);
            }
            Some((kind, _)) => assert!(answer.head.contains(kind), "{}", self.line),
            None => assert!(answer.body.is_empty(), "{}", self.line),
        }
        answer
    }

    fn run_example(&self, client: &mut Client) {
        let body = match self.json_body() {
            Some(body) => body["example"].to_string().into_bytes(),
            // The stand-in for the monitor takes any message, so an image serves for them all.
            None if self.description.get("requestBody").is_some() => empty_zygote(),
            None => Vec::new(),
        };
        let Answer { status, body, .. } = self.ask(client, body);
        assert!(status < 400, "{}: {}", self.line, String::from_utf8_lossy(&body));
    }

    /// Checks the object at `pointer` in `example`, and those inside it, against the server.
    fn check_fields(&self, client: &mut Client, example: &Value, pointer: &str, schema: &Value) {
        let schema = resolve(schema.pointer("/anyOf/0").unwrap_or(schema));
        let Some(Value::Object(fields)) = example.pointer(pointer) else { return };
        if schema.get("properties").is_none() {
            return;
        }
        let mut refusal = |name: &str, value: Option<Value>| {
            let (mut body, mut fields) = (example.clone(), fields.clone());
            fields.remove(name);
            fields.extend(value.map(|value| (name.to_owned(), value)));
            *body.pointer_mut(pointer).unwrap() = fields.into();
            self.ask(client, body.to_string()).json(400)["fault_message"].to_string()
        };

        // The refusal of an unknown field quotes it, and then each field that the server knows.
        let message = refusal("undocumented", Some(json!(1)));
        let known: BTreeSet<_> = message.split('`').skip(3).step_by(2).collect();
        let documented = entries(&schema["properties"]).map(|(name, _)| name.as_str()).collect();
        assert_eq!(known, documented, "{}: {message}", self.line);

        for name in items(&schema["required"]).filter_map(Value::as_str) {
            let message = refusal(name, None);
            assert!(message.contains(name), "{} without {name}: {message}", self.line);
        }
        for (name, field) in entries(&schema["properties"]) {
            let samples = [json!(true), json!(0.5), json!("text"), json!(-1)];
            for wrong in samples.into_iter().filter(|sample| !allows(field, sample)) {
                let message = refusal(name, Some(wrong.clone()));
                assert!(message.contains(name), "{} with {name} {wrong}: {message}", self.line);
            }
        }
        for (name, field) in entries(&schema["properties"]) {
            self.check_fields(client, example, &format!("{pointer}/{name}"), field);
        }
    }
}

fn empty_zygote() -> Vec<u8> {
    let header = Header::new(1).unwrap();
    let mut image = header.as_bytes().to_vec();
    image.resize(header.block_offset(header.blocks()) as usize, 0);
    image
}

fn directory(kernel: Vec<u8>) -> Directory {
    Directory::new().with("kernel", kernel).with("disk", [0; 512]).with("zygote", empty_zygote())
}

fn run_examples(client: &mut Client, tags: &[&str]) {
    tags.iter().flat_map(|tag| Operation::tagged(tag)).for_each(|it| it.run_example(client));
}

#[test]
fn the_examples_run_a_plain_vm() {
    require_kvm!();
    if let Err(why) = enter_network_with_tap() {
        return skip(format!("cannot make a tap in a network namespace: {why}"));
    }
    let vmm = directory(guests::elf(&[guests::halt()])).spawn(&[]);
    let tags =
        ["before start", "metadata", "any time", "start", "any time", "after start", "any time"];
    run_examples(&mut vmm.connect(), &tags);
    run_examples(&mut vmm.connect(), &["paused"]);

    let copy = Directory::new();
    for name in ["disk", "vm.state", "vm.mem"] {
        fs::rename(vmm.directory.path(name), copy.path(name)).unwrap();
    }
    drop(vmm);
    let copy = copy.spawn(&[]);
    run_examples(&mut copy.connect(), &["restore", "any time"]);
}

#[test]
fn the_examples_reach_the_monitor() {
    require_kvm!();
    let code = [guests::open_ghcb(), guests::serve_mailbox()];
    let vmm = directory(guests::bz_image(MONITOR_VERSION_PREFIX, &code)).spawn(&[]);
    let mut client = vmm.connect();
    client.put("/boot-source", &json!({"kernel_image_path": "kernel"})).assert_done();
    run_examples(&mut client, &["confidential", "start", "monitor"]);
    // A connection that attaches a tenant is no longer the operator's.
    let tenants = Operation::tagged("tenants");
    for method in ["PUT", "PATCH", "GET", "DELETE"] {
        let operation = tenants.iter().find(|it| it.line.starts_with(method)).unwrap();
        operation.run_example(&mut vmm.connect());
    }
    // It has no balloon to read.
    for operation in Operation::tagged("any time") {
        operation.ask(&mut client, "");
    }
}

#[test]
fn a_body_has_exactly_the_documented_fields() {
    let vmm = directory(Vec::new()).spawn(&[]);
    let mut client = vmm.connect();
    for operation in Operation::all() {
        let Some(body) = operation.json_body() else { continue };
        assert!(allows(&body["schema"], &body["example"]), "{}", operation.line);
        operation.check_fields(&mut client, &body["example"], "", &body["schema"]);
    }
}

#[test]
fn a_path_has_exactly_the_documented_methods() {
    let vmm = Directory::new().spawn(&[]);
    let mut client = vmm.connect();
    for (path, methods) in entries(&DOCUMENT["paths"]) {
        for (method, body) in
            [("GET", ""), ("DELETE", ""), ("PUT", "{}"), ("PATCH", "{}"), ("POST", "{}")]
        {
            let answer = client.ask(&format!("{method} {}", path.replace("{id}", "00")), body);
            let text = String::from_utf8_lossy(&answer.body);
            let absent = text.contains("method and/or path") || text.contains("by this release");
            let documented = methods.get(method.to_lowercase()).is_some();
            assert_eq!(!absent, documented, "{method} {path}: {text}");
        }
    }
}
