//! The bytes of one connection to the VMM's API. A request that is refused must change nothing.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

/// The others open the files, taps or sockets that a body names. `config` has those bodies.
const ROUTES: [&str; 8] =
    ["", "balloon", "entropy", "machine-config", "mmds", "sev-config", "version", "vm"];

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
    ];
    conversations.map(|it| it.iter().map(request).collect::<String>().into()).into()
}

pub fn run(input: &[u8]) -> bool {
    let (mut client, server) = UnixStream::pair().unwrap();
    // One thread is at both ends, so neither may wait for room.
    [&client, &server].iter().for_each(|end| end.set_nonblocking(true).unwrap());
    let _ = client.write_all(input);
    client.shutdown(Shutdown::Write).unwrap();
    let outcomes = hushfire_vmm::fuzzing::serve(server, &ROUTES);
    !outcomes.is_empty() && !outcomes.contains(&false)
}
