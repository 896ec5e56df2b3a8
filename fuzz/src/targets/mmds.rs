//! A guest's frames, segments and requests to the metadata service, which must go on answering.

use std::time::Duration;

use hushfire_virtio::mmds::Version;
use smoltcp::wire::{IPV4_HEADER_LEN, TcpControl};

use crate::support::drivers::guest::{GUEST, GUEST_MAC, Guest, SERVICE, frame, packet};
use crate::support::{join, parts, tagged};

const SEND: u8 = 0;
/// Sends an empty segment, changed by XOR with the step's bytes.
const CHANGE: u8 = 1;
const FRAME: u8 = 2;
const CONNECT: u8 = 3;
const WAIT: u8 = 4;

pub fn seeds() -> Vec<Vec<u8>> {
    let token = b"PUT /latest/api/token HTTP/1.1\r\nX-metadata-token-ttl-seconds: 5\r\n\r\n";
    let read = b"GET http://a/a/d~1e HTTP/1.1\r\nAccept: application/json\r\n\
        X-metadata-token: 00\r\nContent-Length: 1\r\n\r\n1";
    let arp = [FRAME, 8, 6, 0, 1, 8, 0, 6, 4, 0, 1];
    let arp = [&arp[..], &GUEST_MAC, &GUEST.octets(), &[0; 6], &SERVICE.octets()].concat();
    let steps = [tagged(&[CHANGE], &[0; 24]), tagged(&[SEND], read), arp, vec![WAIT, 1]];
    vec![tagged(&[1], &join(&steps)), tagged(&[2, SEND], token)]
}

pub fn run(input: &[u8]) -> bool {
    let (version, status, steps) = match input {
        [1, steps @ ..] => (Version::V1, 200, steps),
        [2, steps @ ..] => (Version::V2, 401, steps),
        _ => return false,
    };
    let mut guest = Guest::new(version, false);
    let (mut stream, mut was_answered) = (guest.connect(1), false);
    for step in parts(steps) {
        match *step {
            [SEND, ref data @ ..] => guest.send(&mut stream, TcpControl::Psh, data),
            [CHANGE, ref mask @ ..] => {
                let data = vec![b'x'; mask.len().saturating_sub(28)];
                let mut packet = packet(SERVICE, &stream.segment(TcpControl::None, &data));
                // The ports stay, so that the last request has one to itself.
                let rest = packet[IPV4_HEADER_LEN + 4..].iter_mut();
                rest.zip(mask).for_each(|(byte, mask)| *byte ^= mask);
                guest.send_frame(&frame(&[&[8, 0], &packet]));
            }
            [FRAME, ref bytes @ ..] => {
                guest.send_frame(&frame(&[bytes]));
                while guest.receive().is_some() || guest.tap.recv(&mut [0]).is_ok() {}
            }
            [CONNECT, port, ..] => stream = guest.connect(u16::from(port) + 1),
            [WAIT, tenths, ..] => {
                guest.driver.now += Duration::from_millis(100) * u32::from(tenths)
            }
            _ => {}
        }
        let answer = guest.take(&mut stream);
        was_answered |= answer.starts_with(b"HTTP/1.1 200");
    }
    assert_eq!(guest.ask("GET /a/b", &[]).0, status);
    was_answered
}
