//! The bytes of one connection to the VMM's API. A request that is refused must change nothing.

use crate::support::connection;

/// Any other `PUT` opens the files, taps or sockets that its body names. `config` has those bodies.
const ROUTES: [&str; 6] = ["balloon", "entropy", "machine-config", "mmds", "monitor", "sev-config"];

pub fn seeds() -> Vec<Vec<u8>> {
    let request = |(line, body): &(&str, &str)| {
        let len = body.len();
        format!("{line} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {len}\r\n\r\n{body}")
    };
    let machine = r#"{"vcpu_count":2,"mem_size_mib":128,"smt":true,"huge_pages":"2M"}"#;
    let limiter = r#"{"rate_limiter":{"ops":{"size":1,"one_time_burst":2,"refill_time":3}}}"#;
    let conversations: [&[_]; _] = [
        &[("GET /", ""), ("GET http://host/version?a=b", "")],
        &[("PUT /machine-config", machine), ("PATCH /machine-config", r#"{"vcpu_count":4}"#)],
        &[("PUT /mmds", r#"{"a":{"b":[1]}}"#), ("PATCH /mmds", r#"{"a":null}"#), ("GET /mmds", "")],
        &[("PUT /balloon", r#"{"amount_mib":1,"deflate_on_oom":true}"#), ("GET /balloon", "")],
        &[("PUT /entropy", limiter), ("GET /vm/config", "")],
        &[("PUT /sev-config", r#"{"snp":true,"policy":196608,"host_data":null}"#)],
        &[
            ("PATCH /monitor/maintenance", r#"{"brokers":["a"],"cpu_percent":50}"#),
            ("PUT /monitor/tenants/00", r#"{"memory_mib":64}"#),
            ("PUT /monitor/zygotes?timeout_ms=1", r#"{"path":"a"}"#),
            ("DELETE /monitor/sessions/00", ""),
        ],
        &[
            ("GET /monitor/maintenance", ""),
            ("PATCH /vm", r#"{"state":"Paused"}"#),
            ("PATCH /drives/a", r#"{"drive_id":"a","path_on_host":"b"}"#),
            ("PATCH /network-interfaces/a", r#"{"iface_id":"a","rx_rate_limiter":{}}"#),
        ],
    ];
    conversations.map(|it| it.iter().map(request).collect::<String>().into()).into()
}

/// It is accepted if each request is, or lacks only a running VM.
pub fn run(input: &[u8]) -> bool {
    let (_client, server) = connection(input);
    let outcomes = hushfire_vmm::fuzzing::serve(server, &ROUTES);
    !outcomes.is_empty() && !outcomes.contains(&false)
}
