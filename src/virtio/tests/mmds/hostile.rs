//! A guest that abuses the service can neither stop it nor make it grow.

use std::time::Duration;

use fastrand::Rng;
use smoltcp::wire::TcpControl::{self, *};

use super::guest::*;
use crate::Count;
use crate::mmds::Version::V1;

fn open_connections(guest: &Guest) -> u64 {
    let counts = guest.driver.device.counts().read();
    counts[Count::ConnectionsOpened as usize] - counts[Count::ConnectionsEnded as usize]
}

#[test]
fn a_flood_replaces_the_silent_connections_and_piles_nothing_up() {
    let mut guest = Guest::new(V1, false);
    let (mut silent, mut lively) = (guest.connect(1), guest.connect(2));
    for port in 3..1000 {
        guest.send(&mut Stream { port, ..Stream::default() }, Syn, b"");
        guest.send(&mut Stream { port: 60_000, ..lively }, Psh, b"draws a reset");
        guest.send(&mut lively, None, b"");
    }
    assert_eq!(open_connections(&guest), 30);
    assert!(std::iter::from_fn(|| guest.receive()).count() < 250);
    assert!(guest.exchange(&mut lively, "GET /a/b HTTP/1.1\r\n\r\n").ends_with("text"));
    assert_eq!(guest.exchange(&mut silent, "GET /a/b HTTP/1.1\r\n\r\n"), "");
    assert_eq!(silent.ended_by, Some(Rst));
}

#[test]
fn a_sequence_number_from_the_far_side_is_dropped() {
    let mut guest = Guest::new(V1, false);
    let mut stream = guest.connect(1);
    // Data that fills the window and a FIN leave the window's end before its start.
    let segments = [stream.segment(Fin, &[b'x'; 4096]), stream.segment(None, b"xx")];
    for shift in 0..8 {
        let mut far = segments[1];
        far.seq_number.0 = (far.seq_number + 4092 + shift).0.wrapping_add(i32::MIN);
        for segment in [&segments[0], &far] {
            guest.driver.offer(1, &[&frame(&[&[8, 0], &packet(SERVICE, segment)])], &[]);
        }
        while guest.driver.used(1).is_some() {}
        stream = guest.connect(stream.port);
    }
    assert_eq!(guest.ask("GET /a/b", &[]).1, "text");
}

/// Mostly nothing, or else a little, or about half of the sequence numbers.
fn shift(rng: &mut Rng) -> i32 {
    let little = rng.i32(-5000..5000) >> rng.u32(..13);
    [0, 0, 0, 0, 0, 0, little, little.wrapping_add(i32::MIN), rng.i32(..)][rng.usize(..9)]
}

#[test]
fn the_service_outlasts_random_segments() {
    const CONTROLS: [TcpControl; 9] = [None, None, None, Psh, Psh, Psh, Syn, Fin, Rst];
    let (mut guest, mut rng) = (Guest::new(V1, false), Rng::with_seed(1));
    let requests = "GET /long HTTP/1.1\r\n\r\nGET /a HTTP/1.1\r\n\r\n".repeat(200);
    for _ in 0..1500 {
        let mut stream = guest.connect(rng.u16(1..40));
        for _ in 0..rng.u8(..8) {
            // Several segments arrive in one turn, with no answer between them.
            for _ in 0..rng.u8(1..4) {
                let len = [0, 22, 41, 4096, rng.usize(..5000)][rng.usize(..5)];
                let control = rng.choice(CONTROLS).unwrap();
                let mut segment = stream.segment(control, &requests.as_bytes()[..len]);
                stream.sent += segment.segment_len();
                segment.seq_number.0 = segment.seq_number.0.wrapping_add(shift(&mut rng));
                segment.ack_number = segment.ack_number.filter(|_| control != Syn);
                segment
                    .ack_number
                    .iter_mut()
                    .for_each(|it| it.0 = it.0.wrapping_add(shift(&mut rng)));
                segment.window_len = rng.u16(..) >> rng.u32(..16);
                (segment.max_seg_size, segment.window_scale) =
                    (Some(rng.u16(..9)), Some(rng.u8(..20)));
                let mut bytes = frame(&[&[8, 0], &packet(SERVICE, &segment)]);
                match rng.u8(..20) {
                    0 => bytes[rng.usize(..66)] = rng.u8(..),
                    1 => bytes.truncate(rng.usize(1..80)),
                    _ => {}
                }
                guest.driver.offer(1, &[&bytes], &[]);
            }
            guest.driver.now += Duration::from_millis(rng.u64(..3000) >> rng.u32(..12));
            while guest.driver.used(1).is_some() || guest.tap.recv(&mut [0]).is_ok() {}
            guest.take(&mut stream);
        }
        assert!(open_connections(&guest) <= 30);
    }
    assert_eq!(guest.ask("GET /a/b", &[]).1, "text");
}
