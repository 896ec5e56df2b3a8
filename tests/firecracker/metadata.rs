//! The host's side of the metadata service. None of this needs KVM.

use serde_json::json;

use crate::harness::{Directory, enter_network_with_tap, skip};

#[test]
fn the_data_is_put_and_merged_within_its_limit() {
    let vmm = Directory::new().spawn(&["--mmds-size-limit", "30"]);
    let mut client = vmm.connect();
    assert_eq!(client.get("/mmds"), json!({}));
    client.ask("PATCH /mmds", "{}").assert_fault("`PUT /mmds` comes first");
    client.put("/mmds", &json!({"a": {"b": 1, "c": 2}, "d": [3]})).assert_done();
    client.ask("PATCH /mmds", r#"{"a": {"b": null, "e": 4}, "d": [5]}"#).assert_done();
    let merged = json!({"a": {"c": 2, "e": 4}, "d": [5]});
    for request in ["PUT /mmds", "PATCH /mmds"] {
        let refusal = client.ask(request, json!({"f": "x".repeat(23)}).to_string()).json(413);
        assert!(refusal["fault_message"].as_str().unwrap().contains("--mmds-size-limit is 30"));
        client.ask(request, "[".repeat(5000)).assert_fault("invalid JSON");
        assert_eq!(client.get("/mmds"), merged);
    }
    client.put("/mmds", &json!({"f": "x".repeat(22)})).assert_done();
}

#[test]
fn a_file_gives_the_first_data() {
    let spawn = |contents: &str| {
        let flags = ["--metadata", "data", "--http-api-max-payload-size", "9"];
        Directory::new().with("data", contents).spawn(&flags)
    };
    assert_eq!(spawn("\u{feff}{\r\n  \"a\": \"b\"\r\n}\r\n").connect().get("/mmds")["a"], "b");
    spawn(r#"{"a": "bc"}"#).wait().assert_failed(1, "\"data\": the MMDS's data would be 10 bytes");
    spawn("a: b").wait().assert_failed(1, "metadata file \"data\": invalid JSON");
    Directory::new().spawn(&["--metadata", "absent"]).wait().assert_failed(1, "No such file");
}

#[test]
fn the_settings_are_checked_and_read_back() {
    if let Err(why) = enter_network_with_tap() {
        return skip(format!("cannot make a tap in a network namespace: {why}"));
    }
    let vmm = Directory::new().spawn(&[]);
    let mut client = vmm.connect();
    let interface = json!({"iface_id": "a", "host_dev_name": "tap0"});
    client.put("/network-interfaces/a", &interface).assert_done();
    let answer = client.put("/mmds/config", &json!({"network_interfaces": ["a"]}));
    assert!(answer.status == 204 && answer.head.contains("Deprecation: true\r\n"));
    for (ids, address, cause) in [
        (&[][..], "169.254.1.0", "at least one id"),
        (&["a", "b"], "169.254.1.0", "has \"b\""),
        (&["a"], "10.0.0.1", "link-local"),
        (&["a"], "169.254.255.1", "link-local"),
    ] {
        let body = json!({"network_interfaces": ids, "ipv4_address": address});
        client.put("/mmds/config", &body).assert_fault(cause);
    }
    let defaults = json!({
        "network_interfaces": ["a"], "version": "V1",
        "ipv4_address": "169.254.169.254", "imds_compat": false,
    });
    assert_eq!(client.get("/vm/config")["mmds-config"], defaults);
    let answer = client.put("/mmds/config", &json!({"network_interfaces": ["a"], "version": "V2"}));
    assert!(answer.status == 204 && !answer.head.contains("Deprecation"));
}
