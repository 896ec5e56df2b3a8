//! A config file, which has the body of each route that configures a VM. It must survive printing.

use hushfire_vmm::config::VmConfig;
use serde_json::json;

pub fn seeds() -> Vec<Vec<u8>> {
    let limiter = json!({"bandwidth": {"size": 1, "one_time_burst": 2, "refill_time": 3}});
    let devices = json!({
        "boot-source": {"kernel_image_path": "a", "initrd_path": "b", "boot_args": "c -- d"},
        "drives": [{"drive_id": "a", "is_root_device": true, "partuuid": "0-1", "path_on_host": "c"}],
        "network-interfaces": [{
            "iface_id": "a", "host_dev_name": "b", "guest_mac": "06:00:00:00:00:01",
            "rx_rate_limiter": limiter,
        }],
        "mmds-config": {"network_interfaces": ["a"], "version": "V2", "ipv4_address": "169.254.1.1"},
        "vsock": {"guest_cid": 3, "uds_path": "a"},
        "balloon": {"amount_mib": 1, "deflate_on_oom": true},
        "logger": {"log_path": "a", "level": "Info"},
        "metrics": {"metrics_path": "a"},
        "entropy": {},
        "other": [{"key": 1}],
    });
    vec![
        devices.to_string().into(),
        include_bytes!("../../../configs/linux-verity.json").into(),
        include_bytes!("../../../configs/monitor.json").into(),
    ]
}

pub fn run(input: &[u8]) -> bool {
    let Ok(config) = VmConfig::from_json(input) else { return false };
    let printed = serde_json::to_string(&config).unwrap();
    let again = VmConfig::from_json(printed.as_bytes()).unwrap();
    assert_eq!(serde_json::to_string(&again).unwrap(), printed);
    assert_eq!(again.snp(), config.snp());
    true
}
