//! Sealed snapshots.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;

use hushfire_client::{Provider, Transport, TransportError};
use hushfire_images::MONITOR;
use serde_json::{Value, json};

use crate::common::{FUNCTION, our_path, succeeds};
use crate::fleet::{ALL, Fleet, Vmm, assert_refused, later_monitor, later_release, result};

/// What it drew while loading shows whose template a call has.
const SOURCE: &str = "import os, random, uuid\nmodel, seen = 'weights ' + os.urandom(8).hex(), []\n\
    def handler(event):\n seen.append(event)\n import json, decimal\n \
    return [model, seen, [random.random(), os.urandom(8).hex(), str(uuid.uuid4())]]";

/// The contents of its two files.
#[derive(Clone)]
struct Files {
    state: Vec<u8>,
    memory: Vec<u8>,
}

fn create(vmm: &Vmm) -> Result<Files, TransportError> {
    vmm.ask("PUT /snapshot/create", json!({"snapshot_path": "state", "mem_file_path": "memory"}))?;
    let [state, memory] = ["state", "memory"].map(|name| fs::read(vmm.path(name)).unwrap());
    Ok(Files { state, memory })
}

fn load(vmm: &Vmm, files: &Files) -> Result<Value, TransportError> {
    fs::write(vmm.path("state"), &files.state)
        .and(fs::write(vmm.path("memory"), &files.memory))
        .unwrap();
    let backend = json!({"backend_type": "File", "backend_path": "memory"});
    vmm.ask(
        "PUT /snapshot/load",
        json!({"snapshot_path": "state", "mem_backend": backend, "resume_vm": true}),
    )
}

/// A VMM whose function has loaded, and what that drew.
fn initialised(fleet: &Fleet, provider: &Provider) -> (Vmm, Value) {
    let vmm = fleet.boot(2);
    let model = result(&vmm.call(&vmm.deploy(provider), "0"))[0].clone();
    (vmm, model)
}

/// Where each frame or image lies in a memory file, with its length.
fn frames(memory: &[u8]) -> Vec<Range<usize>> {
    let at = |start: usize| {
        let len = u32::from_le_bytes(*memory.get(start..)?.first_chunk()?);
        Some(start..start + 8 + len as usize)
    };
    std::iter::successors(at(16), |frame| at(frame.end)).collect()
}

#[test]
fn one_loaded_twice_gives_fresh_monitors_with_the_template_and_nothing_else() {
    let fleet = Fleet::new();
    let provider = fleet.provide(SOURCE, ALL);
    let (first, model) = initialised(&fleet, &provider);
    let mut session = first.caller(&provider).open_session(&mut first.connect(), FUNCTION).unwrap();
    session.call(&mut first.connect(), "1").unwrap();
    let files = create(&first).unwrap();
    assert_eq!(memchr::memmem::find(&files.memory, model.as_str().unwrap().as_bytes()), None);

    let restored = [(); 2].map(|()| fleet.vmm(MONITOR));
    let (mut draws, mut keys, mut origins) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    restored.iter().for_each(|vmm| drop(load(vmm, &files).unwrap()));
    for vmm in restored.iter().chain([&first]) {
        let (caller, evidence) = (vmm.caller(&provider), vmm.connect().evidence().unwrap());
        assert!(keys.insert(evidence.keys.signing) && keys.insert(evidence.keys.sealing));
        // Enough for a pid to meet the template's, at which a runtime would not reseed.
        for _ in 0..8 {
            let reply = vmm.call(&caller, "2");
            let Value::Array(output) = result(&reply) else { panic!() };
            assert_eq!(output[..2], [model.clone(), json!([2])]);
            assert!(output[2].as_array().unwrap().iter().all(|it| draws.insert(it.to_string())));
            origins.push(reply.receipt().origin);
        }
    }
    origins.dedup();
    let [Some(origin), None] = origins[..] else { panic!("{origins:?}") };
    assert!(origin.snapshot.is_some() && origin.migrated_from.is_none());
    assert_eq!(origin.broker, provider.deployment().policy().upkeep.broker.unwrap().key);
    assert_refused(session.call(&mut restored[0].connect(), "3"), "no such session");

    // It has the zygote's image too, so it can be the source of the next.
    let again = fleet.vmm(MONITOR);
    load(&again, &create(&restored[0]).unwrap()).unwrap();
    assert_eq!(result(&again.call(&again.caller(&provider), "4"))[0], model);
}

#[test]
fn a_changed_truncated_reordered_or_spliced_one_is_refused() {
    let fleet = Fleet::new();
    let provider = fleet.provide(SOURCE, ALL);
    let (source, model) = initialised(&fleet, &provider);
    let (good, other) = (create(&source).unwrap(), create(&source).unwrap());
    let (vmm, frames) = (fleet.vmm(MONITOR), frames(&good.memory));
    let [heading, image, first, second, .., last] = &frames[..] else { panic!("{frames:?}") };
    let refuses = |cause: &str, damage: &dyn Fn(&mut Vec<u8>)| {
        let mut files = good.clone();
        damage(&mut files.memory);
        assert_refused(load(&vmm, &files), cause);
        assert_eq!(vmm.get("/")["state"], "Not started");
    };
    let changed = "snapshot was changed";
    for (cause, at) in [
        ("another snapshot", 0),
        ("not a well-formed sealed snapshot", heading.start + 8),
        ("format version 0", heading.start + 32),
        (changed, heading.start + 40),
        ("deployment was changed", heading.end - 1),
        ("zygote image is damaged", image.end - 1),
        (changed, first.start + 8),
        (changed, last.end - 1),
    ] {
        refuses(cause, &|memory| memory[at] ^= 1);
    }
    refuses("cut short", &|memory| memory.truncate(last.start));
    refuses("too long", &|memory| memory.push(0));
    refuses(changed, &|memory| memory[first.start..second.end].rotate_left(first.len()));
    refuses(changed, &|memory| {
        memory[second.clone()].copy_from_slice(&other.memory[second.clone()])
    });
    refuses(changed, &|memory| {
        memory[heading.clone()].copy_from_slice(&other.memory[heading.clone()])
    });
    // The host can make its own files agree. This hides the last frame within the image.
    refuses("cut short", &|memory| {
        memory[image.end..].rotate_right(last.len());
        memory[image.start..][..4]
            .copy_from_slice(&((image.len() - 8 + last.len()) as u32).to_le_bytes());
    });
    load(&vmm, &good).unwrap();
    assert_eq!(result(&vmm.call(&vmm.caller(&provider), "1"))[0], model);
}

#[test]
fn it_opens_in_another_release_only_while_the_current_deployment_lists_that() {
    let fleet = Fleet::new();
    let (source, model) = initialised(&fleet, &fleet.provide(SOURCE, ALL));
    let (files, later) = (create(&source).unwrap(), fleet.vmm(&later_monitor()));
    assert_refused(load(&later, &files), "current deployment does not accept this monitor");

    let upgrade = |source| {
        fleet.provide_with("test", source, ALL, |it| it.releases = vec![later_release().digest])
    };
    upgrade("def handler(event): return 'new code'");
    assert_refused(load(&later, &files), "lists none of the snapshot's functions");
    let current = upgrade(SOURCE);
    assert_refused(load(&fleet.vmm(MONITOR), &files), "does not accept this monitor");
    load(&later, &files).unwrap();
    assert_eq!(result(&later.call(&later.caller(&current), "1"))[0], model);

    fleet.provide("", &[]);
    assert_refused(load(&fleet.vmm(MONITOR), &files), "does not allow");
    assert_refused(fleet.spec.register(&current), "has a newer deployment");
}

#[test]
fn it_needs_each_deployment_s_leave_and_its_broker() {
    let (fleet, stranger) = (Fleet::new(), Fleet::new());
    let vmm = fleet.boot(1);
    assert_refused(create(&vmm), "holds no deployment");
    let providers = ["a", "b"].map(|name| fleet.provide_with(name, SOURCE, ALL, |_| {}));
    providers.iter().for_each(|provider| drop(vmm.deploy(provider)));
    let files = create(&vmm).unwrap();

    // Neither function has been loaded.
    let restored = fleet.vmm(MONITOR);
    load(&restored, &files).unwrap();
    providers.iter().for_each(|it| drop(restored.call(&restored.caller(it), "0")));
    assert_refused(load(&stranger.vmm(MONITOR), &files), "pinned another broker's key");
    assert_refused(stranger.spec.register(&providers[0]), "broker is not the one");

    let (unheard, alone) = (fleet.sign("a", SOURCE, ALL, |_| {}), fleet.boot(1));
    alone.deploy(&unheard);
    assert_refused(create(&alone), "only an earlier deployment");

    vmm.deploy(&fleet.provide_with("c", SOURCE, &["migration"], |_| {}));
    assert_refused(create(&vmm), "\"c\" does not allow the maintenance procedure `snapshot`");
    assert!(fs::read(vmm.path("memory")).unwrap() == files.memory, "a failure leaves the last one");
}

#[test]
fn a_version_that_the_provider_has_left_behind_is_left_out() {
    let fleet = Fleet::new();
    let (vmm, _) = initialised(&fleet, &fleet.provide(SOURCE, ALL));
    let current = fleet.provide("def handler(event): return 'new code'", ALL);
    vmm.deploy(&current);
    let restored = fleet.vmm(MONITOR);
    load(&restored, &create(&vmm).unwrap()).unwrap();
    assert_eq!(result(&restored.call(&restored.caller(&current), "0")), "new code");
    assert!(fs::read_to_string(restored.path("stdout")).unwrap().contains("is left out"));
}

#[test]
fn a_function_that_never_finishes_loading_holds_up_no_snapshot() {
    let fleet = Fleet::new();
    let vmm = fleet.boot(1);
    let _loading = vmm.occupy(&vmm.deploy(&fleet.provide("while True: pass", ALL)), "0");
    load(&fleet.vmm(MONITOR), &create(&vmm).unwrap()).unwrap();
}

#[test]
fn the_example_snapshots_and_migrates_with_curl() {
    let fleet = Fleet::new();
    let mut example =
        std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/maintenance.sh"));
    let address = crate::common::free_address().to_string();
    example.arg(fleet.directory.path("job")).arg(address).env("PATH", our_path());
    let output = succeeds(&mut example);
    let results: Vec<_> = output.lines().filter(|line| line.starts_with("{\"loaded")).collect();
    assert!(results.len() == 3 && results.iter().all(|it| *it == results[0]), "{output}");
    assert!(output.contains("called with Grace"), "{output}");
}
