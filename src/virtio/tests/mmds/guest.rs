//! A guest that speaks TCP segment by segment, to a service whose tap is a socket pair.

use std::net::Ipv4Addr;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use serde_json::json;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::*;

use crate::mmds::{Mmds, MmdsConfig, Store, Version};
use crate::net::{HEADER_SIZE, Net};
use crate::tests::driver::Driver;
use crate::tests::net;

pub const SERVICE: Ipv4Addr = Ipv4Addr::new(169, 254, 42, 1);
pub const GUEST: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
pub const GUEST_MAC: [u8; 6] = [6, 0, 10, 0, 0, 2];
pub const LONG: usize = 40_000;

pub struct Guest {
    pub driver: Driver<Net>,
    pub tap: UnixDatagram,
    pub store: Arc<Store>,
    pub last_recipient: [u8; 6],
}

/// The guest's end of a connection.
#[derive(Clone, Copy, Default)]
pub struct Stream {
    pub port: u16,
    pub sent: TcpSeqNumber,
    pub received: Option<TcpSeqNumber>,
    pub ended_by: Option<TcpControl>,
}

impl Stream {
    pub fn segment<'a>(&self, control: TcpControl, payload: &'a [u8]) -> TcpRepr<'a> {
        TcpRepr {
            src_port: self.port,
            dst_port: 80,
            control,
            seq_number: self.sent,
            ack_number: self.received,
            window_len: u16::MAX,
            window_scale: None,
            max_seg_size: Some(1460),
            sack_permitted: true,
            sack_ranges: [None; 3],
            timestamp: None,
            payload,
        }
    }
}

/// A frame to some gateway's Ethernet address. `rest` starts with its type.
pub fn frame(rest: &[&[u8]]) -> Vec<u8> {
    [&[0; HEADER_SIZE][..], &[2; 6], &GUEST_MAC, &rest.concat()].concat()
}

pub fn packet(dst_addr: Ipv4Addr, segment: &TcpRepr) -> Vec<u8> {
    let (next_header, payload_len) = (IpProtocol::Tcp, segment.buffer_len());
    let header = Ipv4Repr { src_addr: GUEST, dst_addr, next_header, payload_len, hop_limit: 64 };
    let mut packet = Ipv4Packet::new_unchecked(vec![0; header.buffer_len() + payload_len]);
    header.emit(&mut packet, &ChecksumCapabilities::default());
    // As with offloads, the segment has no checksum.
    let room = &mut TcpPacket::new_unchecked(packet.payload_mut());
    segment.emit(room, &GUEST.into(), &dst_addr.into(), &ChecksumCapabilities::ignored());
    packet.into_inner()
}

impl Guest {
    pub fn new(version: Version, imds_compat: bool) -> Self {
        let (network_interfaces, ipv4_address) = (vec![String::new()], Some(SERVICE));
        let config = MmdsConfig { version, network_interfaces, ipv4_address, imds_compat };
        let store = Arc::new(Store::new(2 * LONG));
        let data = json!({"a": {"b": "text", "c": {}, "d/e": [7]}, "long": "x".repeat(LONG)});
        store.put(data).unwrap();
        let (mut driver, tap) = net::interface_with(Some(&Mmds::new(&config, &store).unwrap()));
        driver.now = std::time::Instant::now();
        (0..64).for_each(|_| driver.offer(0, &[], &[2000]));
        Self { driver, tap, store, last_recipient: [0; 6] }
    }

    pub fn send_frame(&mut self, frame: &[u8]) {
        let (first, second) = frame.split_at(frame.len().min(43));
        self.driver.offer(1, &[first, second], &[]);
        self.driver.used(1).unwrap();
    }

    pub fn send_segment(&mut self, segment: &TcpRepr) {
        self.send_frame(&frame(&[&[8, 0], &packet(SERVICE, segment)]));
    }

    /// The payload of the next frame from the service.
    pub fn receive(&mut self) -> Option<Vec<u8>> {
        let frame = self.driver.written(0)?;
        self.driver.offer(0, &[], &[2000]);
        self.last_recipient.copy_from_slice(&frame[HEADER_SIZE..][..6]);
        Some(frame[HEADER_SIZE + ETHERNET_HEADER_LEN..].to_vec())
    }

    /// Takes what has come for `stream`, in order, and acknowledges nothing.
    pub fn take(&mut self, stream: &mut Stream) -> Vec<u8> {
        let mut data = Vec::new();
        while let Some(bytes) = self.receive() {
            let packet = Ipv4Packet::new_checked(&bytes[..]).unwrap();
            assert!(packet.verify_checksum());
            let segment = TcpPacket::new_checked(packet.payload()).unwrap();
            let segment =
                TcpRepr::parse(&segment, &SERVICE.into(), &GUEST.into(), &Default::default());
            let Some(segment) = segment.ok().filter(|it| it.dst_port == stream.port) else {
                continue;
            };
            assert!(segment.payload.is_empty() || packet.hop_limit() == 1);
            if stream.received.is_none_or(|next| next == segment.seq_number) {
                stream.received = Some(segment.seq_number + segment.segment_len());
                data.extend(segment.payload);
            }
            if matches!(segment.control, TcpControl::Fin | TcpControl::Rst) {
                stream.ended_by = Some(segment.control);
            }
        }
        data
    }

    pub fn connect(&mut self, port: u16) -> Stream {
        let mut stream = Stream { port, sent: TcpSeqNumber(i32::MAX - 9), ..Stream::default() };
        self.send(&mut stream, TcpControl::Syn, b"");
        self.take(&mut stream);
        stream
    }

    pub fn send(&mut self, stream: &mut Stream, control: TcpControl, data: &[u8]) {
        let segment = stream.segment(control, data);
        self.send_segment(&segment);
        stream.sent += segment.segment_len();
    }

    /// Sends `text`, and gives all that comes back.
    pub fn exchange(&mut self, stream: &mut Stream, text: &str) -> String {
        self.send(stream, TcpControl::Psh, text.as_bytes());
        let mut answer = Vec::new();
        while let data @ [_, ..] = &self.take(stream)[..] {
            answer.extend(data);
            self.send(stream, TcpControl::None, b"");
        }
        String::from_utf8(answer).unwrap()
    }

    /// The status and the body that answer a request such as `"GET /"`, on a new connection.
    pub fn ask(&mut self, request: &str, headers: &[&str]) -> (u16, String) {
        let mut stream = self.connect(u16::MAX);
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let answer = self.exchange(&mut stream, &format!("{request} HTTP/1.1\r\n{headers}\r\n"));
        self.send(&mut stream, TcpControl::Rst, b"");
        assert_eq!(self.last_recipient, GUEST_MAC);
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert!(head.ends_with(&format!("Content-Length: {}", body.len())), "{head}");
        (head[9..12].parse().unwrap(), body.to_owned())
    }
}
