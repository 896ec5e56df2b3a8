use serde_json::json;

use super::*;

fn parse(extra: Value) -> Result<VmConfig, Error> {
    let mut file = json!({"boot-source": {"kernel_image_path": "vmlinux"}, "drives": []});
    file.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    VmConfig::from_json(file.to_string().as_bytes())
}

fn refusal(extra: Value) -> String {
    parse(extra).unwrap_err().to_string()
}

#[test]
fn a_file_means_the_same_however_it_is_saved() {
    let text = "{\n  \"boot-source\": {\"kernel_image_path\": \"noyau-é\"}\n}\n";
    let clean = VmConfig::from_json(text.as_bytes()).unwrap();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(VmConfig::from_json(windows.as_bytes()).unwrap(), clean);
    assert_eq!(VmConfig::from_json(&utf16).unwrap(), clean);
}

#[test]
fn what_the_api_prints_is_a_config_file() {
    let config = parse(json!({"sev-config": {"snp": true, "policy": 0x30000}})).unwrap();
    let printed = serde_json::to_vec(&config.to_file()).unwrap();
    assert_eq!(VmConfig::from_json(&printed).unwrap(), config);
}

#[test]
fn a_key_within_two_edits_of_sev_config_is_refused() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let mut key = b"sev-config".to_vec();
        for _ in 0..rng.usize(0..=2) {
            let (at, letter) = (rng.usize(..key.len()), rng.alphanumeric() as u8);
            match rng.u8(..3) {
                0 => key.insert(at, letter),
                1 => drop(key.remove(at)),
                _ => key[at] = letter,
            }
        }
        key.iter_mut().filter(|_| rng.bool()).for_each(u8::make_ascii_uppercase);
        let key = String::from_utf8(key).unwrap();
        if key != "sev-config" {
            assert!(matches!(parse(json!({&key: {}})), Err(Error::MisspeltSevConfig(_))), "{key}");
        }
    }
}

#[test]
fn sev_fields_are_refused_outside_sev_config() {
    let all = serde_json::to_value(SevConfig::default()).unwrap();
    for field in all.as_object().unwrap().keys() {
        for extra in [json!({"secure": {field: 1}}), json!({"x": [{field: 1}]}), json!({field: 1})]
        {
            assert!(matches!(parse(extra), Err(Error::MisspeltSevConfig(_))), "{field}");
        }
    }
}

#[test]
fn a_second_sev_config_does_not_override_the_first() {
    let file = br#"{"sev-config": {"snp": true}, "sev-config": null}"#;
    assert!(VmConfig::from_json(file).unwrap_err().to_string().contains("duplicate"));
}

#[test]
fn keys_that_ask_for_nothing_give_a_plain_vm() {
    let harmless = json!({"comment": {"by": "me"}, "vsock": null, "pmem": [], "sev-config": null});
    assert_eq!(parse(harmless).unwrap().snp(), None);
    assert_eq!(parse(json!({"sev-config": {"snp": false}})).unwrap().snp(), None);
}

#[test]
fn a_refusal_names_its_cause() {
    let machine = |field: &str, value: Value| {
        let mut machine = json!({"vcpu_count": 3, "mem_size_mib": 64});
        machine[field] = value;
        json!({"machine-config": machine})
    };
    for (extra, cause) in [
        (json!({"pmem": [{"id": "root"}]}), "`pmem` is not supported"),
        (json!({"drives": [{"drive_id": "root"}]}), "drives[0]: missing field `is_root_device`"),
        (json!({"entropy": {}, "sev-config": {"snp": true}}), "`entropy` is not possible"),
        (json!({"boot-source": null}), "`boot-source`"),
        (json!({"sev-config": {}}), "missing field `snp`"),
        (json!({"sev-config": {"snp": true, "simulated": true}}), "`simulated`"),
        (json!({"sev-config": {"snp": false, "simulate": true}}), "`snp` is false"),
        (json!({"sev-config": {"snp": true, "host_data": "abcd"}}), "`host_data`"),
        (json!({"sev-config": {"snp": true, "policy": -1}}), "sev-config.policy"),
        (machine("vcpu_count", json!(33)), "`vcpu_count`"),
        (machine("smt", json!(true)), "`smt`"),
        (machine("mem_size_mib", json!(0)), "`mem_size_mib`"),
        (machine("cpu_template", json!("T2")), "`cpu_template` is not supported"),
        (
            json!({
                "machine-config": {"vcpu_count": 1, "mem_size_mib": 8, "track_dirty_pages": true},
                "sev-config": {"snp": true},
            }),
            "`track_dirty_pages` is not possible with `sev-config`",
        ),
        (machine("ht_enabled", json!(false)), "`ht_enabled`"),
    ] {
        let message = refusal(extra);
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
}

#[test]
fn a_hash_is_read_as_tools_write_it() {
    let hash: [u8; 32] = std::array::from_fn(|i| i as u8 * 7);
    let hex = hex::encode(hash);
    assert_eq!(sev::parse_hash(&hash), Some(hash));
    for text in [
        hex.clone(),
        format!("\u{feff}{}\r\n", hex.to_uppercase()),
        format!("{hex}  my kernel\n"),
        format!("\\{hex} *back\\\\slash\n"),
        format!("SHA256 (vmlinux) = {hex}\n"),
    ] {
        assert_eq!(sev::parse_hash(text.as_bytes()), Some(hash), "{text:?}");
    }
    for text in [String::new(), format!("{hex}00"), format!("{hex}  a\n{hex}  b\n")] {
        assert_eq!(sev::parse_hash(text.as_bytes()), None, "{text:?}");
    }
}

#[test]
fn only_a_plain_vms_command_line_is_added_to() {
    let source = |args: &str| BootSource { boot_args: Some(args.into()), ..BootSource::default() };
    let plain = |args: &str| source(args).plain_command_line(&[]);
    assert_eq!(plain("quiet -- single").unwrap(), "quiet pci=off -- single");
    assert_eq!(plain("-- single").unwrap(), "pci=off -- single");
    assert_eq!(plain("quiet --").unwrap(), "quiet pci=off");
    let with_root = source("a -- b -- c").plain_command_line(&["root=/dev/vda".into()]);
    assert_eq!(with_root.unwrap(), "a pci=off root=/dev/vda -- b -- c");
    assert_eq!(source("quiet -- single").measured_command_line(), "quiet -- single");
    assert!(BootSource::default().plain_command_line(&[]).unwrap().contains("swiotlb=noforce"));
    assert!(!BootSource::default().measured_command_line().contains("swiotlb"));
    assert_eq!(plain(&"x".repeat(2039)).unwrap().len(), 2047);
    assert!(plain(&"x".repeat(2040)).is_err());
    assert!(plain("a\0b").is_err());
}

#[test]
fn snp_takes_a_root_drive_only_if_the_guest_checks_it() {
    let verity = r#"dm-mod.create="root,,,ro,0 8 verity 1 /dev/vda /dev/vdb""#;
    let linear = r#"dm-mod.create="root,,,ro,0 8 linear /dev/vda 0""#;
    for (is_root_device, initrd, boot_args, is_accepted) in [
        (true, None, "quiet".to_owned(), false),
        (true, Some("initrd"), "quiet".to_owned(), true),
        (true, None, format!("root=/dev/dm-0 {verity}"), true),
        (true, None, format!("root=/dev/dm-0 {linear}"), false),
        (true, None, format!("root=/dev/dm-0 {verity} root=/dev/vda"), false),
        (true, None, format!("-- root=/dev/dm-0 {verity}"), false),
        (false, None, "root=/dev/vda".to_owned(), false),
        (false, None, "quiet".to_owned(), true),
    ] {
        let result = parse(json!({
            "boot-source": {"kernel_image_path": "k", "initrd_path": initrd, "boot_args": boot_args},
            "drives": [{"drive_id": "a", "path_on_host": "a", "is_root_device": is_root_device}],
            "sev-config": {"snp": true},
        }));
        let refusal = result.err().map(|error| error.to_string().contains("dm-verity"));
        assert_eq!(refusal, (!is_accepted).then_some(true), "{boot_args}");
    }
}

#[test]
fn what_snp_rules_out_is_named() {
    let machine =
        |field: &str, value: Value| json!({"vcpu_count": 2, "mem_size_mib": 64, field: value});
    for (name, key, value) in [
        ("huge_pages", "machine-config", machine("huge_pages", json!("2M"))),
        ("smt", "machine-config", machine("smt", json!(true))),
        ("track_dirty_pages", "machine-config", machine("track_dirty_pages", json!(true))),
        ("balloon", "balloon", json!({"amount_mib": 0, "deflate_on_oom": false})),
        ("acpi=off", "boot-source", json!({"kernel_image_path": "k", "boot_args": "acpi=off"})),
    ] {
        let mut config =
            json!({"sev-config": {"snp": true}, "vsock": {"guest_cid": 3, "uds_path": "v"}});
        config[key] = value;
        let error = parse(config).unwrap_err().to_string();
        assert!(error.starts_with(&format!("`{name}` is not")), "{error}");
    }
}
