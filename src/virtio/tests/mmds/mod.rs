//! The metadata service, as a guest finds it.

mod guest;
mod hostile;

use std::time::Duration;

use serde_json::json;
use smoltcp::wire::TcpControl;

use self::guest::*;
use crate::mmds::Version::{V1, V2};

const JSON: &str = "Accept: application/json";
const PUT_TOKEN: &str = "PUT /latest/api/token";

#[test]
fn a_path_gives_text_or_json() {
    let mut guest = Guest::new(V1, false);
    for (request, headers, body) in [
        ("GET /", &[][..], "a/\nlong"),
        ("GET //a//", &["Accept: */*"], "b\nc/\nd/e"),
        ("GET http://service/a/b", &[], "text"),
        ("GET /a/b", &[JSON], "\"text\""),
        ("GET /a/d~1e/0", &[JSON, "X-metadata-token: false"], "7"),
        ("GET /long", &[], &"x".repeat(LONG)),
    ] {
        assert_eq!(guest.ask(request, headers), (200, body.to_owned()), "{request}");
    }
    for (request, header, status) in [
        ("GET /a/d~1e", "Accept: text/plain", 501),
        ("GET /absent", JSON, 404),
        ("PUT /a/b", JSON, 404),
        ("POST /a/b", JSON, 405),
        ("GET", JSON, 400),
        ("GET /", "Content-Length: 18446744073709551615", 400),
        ("GET /", "Transfer-Encoding: chunked", 400),
        ("GET /", &format!("Long: {}", "x".repeat(4096)), 400),
    ] {
        assert_eq!(guest.ask(request, &[header]).0, status, "{request} {header}");
    }
    guest.store.patch(&json!({"a": {"b": "new"}})).unwrap();
    assert_eq!(guest.ask("GET /a/b", &[]).1, "new");
    assert_eq!(Guest::new(V1, true).ask("GET /a/b", &[JSON]).1, "text");
}

#[test]
fn version_2_needs_a_token_of_its_own_that_has_not_expired() {
    let mut guest = Guest::new(V2, false);
    assert_eq!(guest.ask("GET /a/b", &[]).0, 401);
    for seconds in ["0", "21601", "-1", "soon"] {
        let lifetime = format!("X-metadata-token-ttl-seconds: {seconds}");
        assert_eq!(guest.ask(PUT_TOKEN, &[&lifetime]).0, 400);
    }
    assert_eq!(guest.ask(PUT_TOKEN, &[]).0, 400);
    for name in ["X-METADATA-TOKEN", "X-aws-ec2-metadata-token"] {
        let lifetime = format!("{name}-ttl-seconds: 60");
        assert_eq!(guest.ask(PUT_TOKEN, &[&lifetime, "x-forwarded-for: 10.0.0.3"]).0, 400);
        let (_, token) = guest.ask(PUT_TOKEN, &[&lifetime]);
        let read = |guest: &mut Guest, token: &str| {
            guest.ask("GET /a/b", &[&format!("{name}: {token}")]).0
        };
        assert_eq!(read(&mut Guest::new(V2, false), &token), 401);
        assert_eq!(read(&mut guest, &format!("7{}", &token[1..])), 401);
        assert_eq!(read(&mut guest, &token[..18]), 401);
        guest.driver.now += Duration::from_secs(59);
        assert_eq!(read(&mut guest, &token), 200);
        guest.driver.now += Duration::from_secs(1);
        assert_eq!(read(&mut guest, &token), 401);
    }
}

#[test]
fn a_connection_carries_requests_in_any_pieces_until_it_is_closed() {
    let mut guest = Guest::new(V1, false);
    let stream = &mut guest.connect(1);
    assert_eq!(guest.exchange(stream, "PUT /latest/api/token HTTP/1.1\r\nContent-Le"), "");
    assert_eq!(guest.exchange(stream, "ngth: 2\r\nX-metadata-token-ttl-seconds: 5\r\n\r\n{"), "");
    let answers = guest.exchange(stream, "}GET /long HTTP/1.1\r\n\r\nGET /a/b HTTP/1.1\r\n\r\n");
    assert!(answers.contains("X-metadata-token-ttl-seconds: 5\r\n") && answers.ends_with("text"));
    assert_eq!((answers.matches(" 200 OK").count(), stream.ended_by), (3, None));

    // An answer that the guest loses comes again.
    guest.send(stream, TcpControl::Psh, b"GET /a/b HTTP/1.1\r\nConnection: close\r\n\r\n");
    while guest.receive().is_some() {}
    guest.driver.now += Duration::from_secs(10);
    assert!(guest.take(stream).ends_with(b"text") && stream.ended_by == Some(TcpControl::Fin));

    let stream = &mut guest.connect(2);
    guest.send(stream, TcpControl::Fin, b"GET /a/b HTTP/1.1\r\n\r\n");
    assert!(guest.take(stream).ends_with(b"text") && stream.ended_by == Some(TcpControl::Fin));
}

#[test]
fn the_tap_gets_every_frame_but_those_for_the_address() {
    let mut guest = Guest::new(V1, false);
    let segment = Stream { port: 1, ..Stream::default() }.segment(TcpControl::Syn, &[7; 900]);
    let arp = |target: [u8; 4]| {
        [&[8, 6, 0, 1, 8, 0, 6, 4, 0, 1][..], &GUEST_MAC, &GUEST.octets(), &[0; 6], &target]
            .concat()
    };
    guest.send_frame(&frame(&[&arp(SERVICE.octets())]));
    let reply = guest.receive().unwrap();
    assert_eq!(reply[6..18], [0, 2, 0x06, 0x01, 0x23, 0x45, 0x67, 0x01, 169, 254, 42, 1]);
    for tags in 0..40 {
        let tags = [0x81, 0, 0, 0, 0x88, 0xa8, 0, 0].repeat(20)[..4 * tags].to_vec();
        guest.send_frame(&frame(&[&tags, &arp(SERVICE.octets())]));
        guest.send_frame(&frame(&[&tags, &[8, 0], &packet(SERVICE, &segment)]));
    }
    assert!(guest.tap.recv(&mut [0]).is_err());

    let other = packet([169, 254, 42, 2].into(), &segment);
    let for_tap: [&[&[u8]]; _] =
        [&[&arp([10, 0, 0, 1])], &[&[8, 0], &other], &[&[0x81, 0, 0, 5, 8, 0], &other], &[&[8]]];
    for frame in for_tap.map(frame) {
        guest.send_frame(&frame);
        let mut room = [0; 2000];
        let len = guest.tap.recv(&mut room).unwrap();
        assert_eq!(room[..len], frame);
    }
}
