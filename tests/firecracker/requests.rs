//! Generated requests on Firecracker's routes: most are valid, and the rest have one mistake.

use fastrand::Rng;
use serde_json::{Value, json};

pub const GETS: [&str; 7] =
    ["/", "/version", "/vm/config", "/machine-config", "/balloon", "/balloon/statistics", "/mmds"];

#[derive(Debug)]
pub struct Request {
    /// The method and the path.
    pub line: String,
    pub body: String,
}

impl Request {
    pub fn new(line: &str, body: &Value) -> Self {
        Self { line: line.to_owned(), body: body.to_string() }
    }

    pub fn get(path: &str) -> Self {
        Self { line: format!("GET {path}"), body: String::new() }
    }

    /// Any request but a start. It may name the files `kernel` and `disk`, and the tap `tap0`.
    pub fn generate(rng: &mut Rng) -> Self {
        Self::among(rng, routes)
    }

    /// A request for after the last `PUT` of an interface, which Firecracker takes the MMDS off.
    pub fn mmds_config(rng: &mut Rng) -> Self {
        let request = Self::among(rng, |_| {
            json!([["PUT /mmds/config", {
                "network_interfaces": [["a"], ["a"], ["a"], ["b_2"], []],
                "version": ["V1", "V2", "V2", "V3"], "imds_compat": [false, true],
                "ipv4_address": [null, "169.254.42.1", "169.254.42.1", "169.254.0.1", "10.0.0.1"],
            }]])
        });
        // Firecracker takes a `GET` or a `PATCH` of this path to be of `/mmds`.
        if request.line.starts_with("PUT") { request } else { Self::mmds_config(rng) }
    }

    fn among(rng: &mut Rng, routes: fn(&mut Rng) -> Value) -> Self {
        let routes = routes(rng);
        let (line, mut body) = plausible(rng, routes);
        let fields = body.as_object_mut().unwrap();
        let field = rng.choice(fields.keys()).unwrap().clone();
        match rng.u8(..8) {
            0 | 1 => drop(fields.remove(&field)),
            // Firecracker drops its vsock when it cannot make the socket of the next.
            2 if field == "uds_path" => fields[&field] = Value::Null,
            2 => fields[&field] = pick(rng, json!([null, null, -1, 0.5, "absent/file", [], true])),
            3 => return Self::new(&line, &body).spoilt(rng),
            _ => {}
        }
        Self::new(&line, &body)
    }

    fn spoilt(self, rng: &mut Rng) -> Self {
        let Self { mut line, mut body } = self;
        let path = line.split_once(' ').unwrap().1.to_owned();
        match rng.u8(..8) {
            0 => body.clear(),
            1 => drop(body.pop()),
            2 => body.push('x'),
            3 => body.insert_str(1, r#""unknown":1,"#),
            4 => body = pick(rng, json!([{}, null, 7])).to_string(),
            5 => line = format!("{} {path}", rng.choice(["GET", "PUT", "PATCH"]).unwrap()),
            6 => line.push('x'),
            _ => line.push('/'),
        }
        Self { line, body }
    }
}

fn pick(rng: &mut Rng, choices: Value) -> Value {
    rng.choice(choices.as_array().unwrap()).unwrap().clone()
}

/// Requests, each field of which lists the values that it may have.
fn routes(rng: &mut Rng) -> Value {
    let id = rng.choice(["a", "a", "b_2", "c-3"]).unwrap();
    let limiters = json!([
        null,
        {},
        {"ops": {"size": 10, "refill_time": 100}},
        {"bandwidth": {"size": 4096, "refill_time": 10, "one_time_burst": 5}},
        {"ops": {"size": 0, "refill_time": 0}},
    ]);
    let machine = json!({
        "vcpu_count": [1, 1, 2, 2, 3, 0, 33], "mem_size_mib": [32, 64, 65, 0], "smt": [false, true],
        "track_dirty_pages": [false, false, false, true], "huge_pages": ["None", "Transparent"],
        "cpu_template": [null, null, "None", "T2"],
    });
    json!([
        ["PUT /machine-config", machine],
        ["PATCH /machine-config", machine],
        ["PATCH /machine-config", {"vcpu_count": [1, 2, 3]}],
        ["PUT /boot-source", {
            "kernel_image_path": ["kernel"], "initrd_path": [null, "disk"],
            "boot_args": [null, "", "quiet", "quiet -- single", "x".repeat(3000)],
        }],
        ["PUT /logger", {
            "log_path": ["log"], "level": ["Info", "warning", "Warn", "OFF", "Loud"],
            "show_level": [false, true], "show_log_origin": [false, true], "module": [null, "api"],
        }],
        ["PUT /metrics", {
            "metrics_path": ["metrics"], "emit_id": [false, true], "properties": [null, {"a": "b"}],
        }],
        ["PUT /actions", {"action_type": ["FlushMetrics", "SendCtrlAltDel", "Dance"]}],
        ["PATCH /vm", {"state": ["Paused", "Resumed", "Running"]}],
        [format!("PUT /drives/{id}"), {
            "drive_id": [id], "path_on_host": ["disk"], "is_root_device": [false, true],
            "is_read_only": [false, true], "partuuid": [null, "0eaa91a0-01"],
            "cache_type": ["Unsafe", "Writeback"], "io_engine": ["Sync"], "rate_limiter": limiters,
        }],
        [format!("PATCH /drives/{id}"), {
            "drive_id": [id], "path_on_host": [null, "disk", "kernel"], "rate_limiter": limiters,
        }],
        ["PUT /network-interfaces/a", {
            "iface_id": ["a"], "host_dev_name": ["tap0"], "mtu": [null, 1400, 65536],
            "guest_mac": [null, "06:00:AC:10:00:02", "06:00"],
            "rx_rate_limiter": limiters, "tx_rate_limiter": limiters,
        }],
        [format!("PATCH /network-interfaces/{id}"), {
            "iface_id": [id], "rx_rate_limiter": limiters, "tx_rate_limiter": limiters,
        }],
        ["PUT /vsock", {"guest_cid": [3, 77, 2], "uds_path": ["v.sock"], "vsock_id": [null, "v"]}],
        ["PUT /entropy", {"rate_limiter": limiters}],
        ["PUT /balloon", {
            "amount_mib": [0, 8, 60, 999], "deflate_on_oom": [false, true],
            "stats_polling_interval_s": [0, 5], "free_page_reporting": [false, false, false, true],
        }],
        ["PATCH /balloon", {"amount_mib": [0, 16, 999]}],
        ["PATCH /balloon/statistics", {"stats_polling_interval_s": [0, 9]}],
        ["PUT /mmds", {"key": ["value", {"a": 1, "b": null}], "other": [[1], null]}],
        ["PATCH /mmds", {"key": [null, 2, {"a": null, "c": {"d": null}}]}],
    ])
}

/// A request whose fields have the right types.
fn plausible(rng: &mut Rng, routes: Value) -> (String, Value) {
    let mut route = pick(rng, routes);
    for field in route[1].as_object_mut().unwrap().values_mut() {
        *field = pick(rng, field.take());
    }
    (route[0].as_str().unwrap().to_owned(), route[1].take())
}
