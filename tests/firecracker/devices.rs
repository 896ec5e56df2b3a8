//! Configuring virtio devices. None of this needs KVM.

use serde_json::{Value, json};

use crate::harness::Directory;

fn drive(id: &str, changes: Value) -> Value {
    let mut drive = json!({"drive_id": id, "is_root_device": false, "path_on_host": "disk"});
    drive.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    drive
}

#[test]
fn devices_are_read_back_and_a_refusal_changes_nothing() {
    let vmm = Directory::new().with("disk", [0; 512]).spawn(&[]);
    let mut client = vmm.connect();
    client.ask("GET /balloon", "").assert_fault("no balloon");
    client.put("/drives/data", &drive("data", json!({}))).assert_done();
    client.put("/drives/root", &drive("root", json!({"is_root_device": true}))).assert_done();
    client.put("/drives/data", &drive("data", json!({"io_engine": "Async"}))).assert_done();
    client.put("/vsock", &json!({"guest_cid": 3, "uds_path": "v.sock"})).assert_done();
    client.put("/entropy", &json!({})).assert_done();
    client.put("/balloon", &json!({"amount_mib": 8, "deflate_on_oom": true})).assert_done();

    let config = client.get("/vm/config");
    assert_eq!(config["drives"][0]["drive_id"], "root");
    assert_eq!(config["drives"][0]["cache_type"], "Unsafe");
    assert_eq!(config["drives"][0]["io_engine"], "Sync");
    assert_eq!(config["drives"][1]["io_engine"], "Async");
    assert_eq!(config["vsock"], json!({"guest_cid": 3, "uds_path": "v.sock"}));
    assert_eq!(config["entropy"], json!({"rate_limiter": null}));
    assert_eq!(config["balloon"], client.get("/balloon"));

    let interface = |mac| json!({"iface_id": "x", "host_dev_name": "absent0", "guest_mac": mac});
    for (request, body, cause) in [
        ("PUT /drives/x", drive("y", json!({})), "id in the path"),
        ("PUT /drives/x-1", drive("x-1", json!({})), "letters, digits and underscores"),
        ("PUT /drives/x", drive("x", json!({"is_root_device": true})), "root device already"),
        ("PUT /drives/x", drive("x", json!({"path_on_host": "absent"})), "No such file"),
        ("PUT /drives/x", drive("x", json!({"path_on_host": "/dev/null"})), "nor a block device"),
        ("PUT /drives/x", drive("x", json!({"path_on_host": null})), "needs `path_on_host`"),
        ("PUT /drives/x", drive("x", json!({"partuuid": "1 init=/x"})), "`partuuid`"),
        ("PUT /drives/x", drive("x", json!({"socket": "s"})), "`socket` is not supported"),
        ("PATCH /drives/data", json!({"drive_id": "data"}), "before starting"),
        ("PUT /network-interfaces/x", interface("06:00:AC:10:00:02"), "no tap named \"absent0\""),
        ("PUT /network-interfaces/x", interface("06:00:ac:10:00"), "not a MAC address"),
        ("PUT /vsock", json!({"guest_cid": 2, "uds_path": "v.sock"}), "`guest_cid`"),
        ("PUT /vsock", json!({"guest_cid": 3, "uds_path": "disk"}), "already in use"),
        ("PUT /balloon", json!({"amount_mib": 129, "deflate_on_oom": true}), "`mem_size_mib`"),
        ("PATCH /balloon/hinting/start", json!({}), "is not supported"),
    ] {
        client.ask(request, body.to_string()).assert_fault(cause);
    }
    assert_eq!(client.get("/vm/config"), config);
    assert!(vmm.directory.path("disk").exists());
}
