use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use tempfile::TempDir;
use zerocopy::{FromBytes, IntoBytes};

use super::driver::Driver;
use crate::vsock::packet::{HEADER_SIZE, Header, done, op};
use crate::vsock::{Vsock, VsockConfig};

pub const HOST_PORT: u32 = 80;
const GUEST_PORT: u32 = 52;

pub fn packet(op: u16, host_port: u32, guest_port: u32) -> Header {
    Header {
        source_cid: 3.into(),
        destination_cid: 2.into(),
        source_port: guest_port.into(),
        destination_port: host_port.into(),
        buffer_size: 10.into(),
        ..Header::new(op)
    }
}

pub struct Guest {
    pub driver: Driver<Vsock>,
    listener: UnixListener,
    directory: TempDir,
}

impl Guest {
    pub fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let config =
            VsockConfig { guest_cid: 3, uds_path: directory.path().join("v"), vsock_id: None };
        let listener = UnixListener::bind(directory.path().join(format!("v_{HOST_PORT}"))).unwrap();
        let mut driver = Driver::new(Vsock::new(&config).unwrap());
        (0..8).for_each(|_| driver.offer(0, &[], &[4096]));
        Self { driver, listener, directory }
    }

    fn send(&mut self, header: Header, data: &[u8]) {
        let header = Header { len: (data.len() as u32).into(), ..header };
        let (first, second) = data.split_at(data.len() / 2);
        self.driver.offer(1, &[header.as_bytes(), first, second], &[]);
        assert!(self.driver.used(1).is_some());
    }

    fn receive(&mut self) -> Option<(Header, Vec<u8>)> {
        let bytes = self.driver.written(0)?;
        self.driver.offer(0, &[], &[4096]);
        Some((Header::read_from_prefix(&bytes).unwrap().0, bytes[HEADER_SIZE..].to_vec()))
    }

    #[track_caller]
    fn expect(&mut self, op: u16) -> (Header, Vec<u8>) {
        self.receive().inspect(|(header, _)| assert_eq!(header.op, op)).unwrap()
    }

    fn call(&self, greeting: &str) -> UnixStream {
        let mut stream = UnixStream::connect(self.directory.path().join("v")).unwrap();
        stream.write_all(greeting.as_bytes()).map(|()| stream).unwrap()
    }

    fn connect(&mut self) -> UnixStream {
        self.send(own(op::REQUEST), &[]);
        self.expect(op::RESPONSE);
        self.listener.accept().unwrap().0
    }
}

fn own(op: u16) -> Header {
    packet(op, HOST_PORT, GUEST_PORT)
}

#[test]
fn the_host_calls_the_guest_and_keeps_to_its_credit() {
    let mut guest = Guest::new();
    let mut stream = guest.call("conn");
    assert!(guest.receive().is_none());
    stream.write_all(b"ect 52\r\nfifteen letters").unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    let (request, _) = guest.expect(op::REQUEST);
    assert_eq!((request.source_port.get(), request.destination_port.get()), (1 << 30, GUEST_PORT));
    let reply = |op| packet(op, 1 << 30, GUEST_PORT);

    guest.send(reply(op::RESPONSE), &[]);
    assert_eq!(guest.expect(op::DATA).1, b"fifteen le");
    assert!(guest.receive().is_none());
    guest.send(Header { forwarded: 10.into(), ..reply(op::DATA) }, b"thanks");
    assert_eq!(guest.expect(op::DATA).1, b"tters");
    assert_eq!(guest.expect(op::SHUTDOWN).0.flags, done::SENDING);
    guest.send(Header { flags: done::BOTH.into(), ..reply(op::SHUTDOWN) }, &[]);
    guest.expect(op::RESET);
    assert_eq!(std::io::read_to_string(stream).unwrap(), "OK 1073741824\nthanks");
}

#[test]
fn a_call_that_is_malformed_or_unanswered_is_closed() {
    let mut guest = Guest::new();
    let bad = ["CONNECT\n", "CONNECT 4294967296\n", "HELLO 52\n", &"x".repeat(32)];
    let streams = bad.map(|greeting| guest.call(greeting));
    let unanswered = guest.call("CONNECT 52\n");
    guest.expect(op::REQUEST);
    assert!(guest.receive().is_none());
    guest.driver.now += Duration::from_secs(2);
    guest.expect(op::RESET);
    for mut stream in streams.into_iter().chain([unanswered]) {
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_full_backlog_or_no_listener_resets_at_once() {
    let mut guest = Guest::new();
    socket2::SockRef::from(&guest.listener).listen(0).unwrap();
    for (host_port, guest_port, answer) in
        [(HOST_PORT, 1, op::RESPONSE), (HOST_PORT, 2, op::RESET), (81, 3, op::RESET)]
    {
        guest.send(packet(op::REQUEST, host_port, guest_port), &[]);
        assert_eq!(guest.expect(answer).0.destination_port, guest_port);
    }
}

#[test]
fn a_reset_has_its_packet_s_type_or_its_connection_s_credit() {
    let mut guest = Guest::new();
    let _stream = guest.connect();
    guest.send(Header { socket_type: 9.into(), ..own(op::DATA) }, b"other");
    assert_eq!(guest.expect(op::RESET).0.socket_type, 9);

    guest.send(own(op::DATA), b"four");
    guest.send(Header { flags: done::BOTH.into(), ..own(op::SHUTDOWN) }, &[]);
    let (reset, _) = guest.expect(op::RESET);
    assert_eq!((reset.buffer_size.get(), reset.forwarded.get()), (64 << 10, 4));
}

#[test]
fn a_closed_peer_raises_no_sigpipe() {
    // Blocked, the signal stays pending, although a Rust program ignores it.
    vmm_sys_util::signal::block_signal(libc::SIGPIPE).unwrap();
    let mut guest = Guest::new();
    guest.connect().write_all(b"more than ten").unwrap();
    assert_eq!(guest.expect(op::DATA).1, b"more than ");
    guest.send(own(op::DATA), b"anyone?");
    assert_eq!(guest.expect(op::SHUTDOWN).0.flags, done::RECEIVING);
    guest.send(Header { forwarded: 10.into(), ..own(op::CREDIT_UPDATE) }, &[]);
    assert_eq!(guest.expect(op::DATA).1, b"ten");
    assert_eq!(guest.expect(op::SHUTDOWN).0.flags, done::BOTH);
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    assert!(status.contains("SigPnd:\t0000000000000000"));
}

#[test]
fn a_slow_reader_loses_nothing_and_a_guest_past_its_credit_is_reset() {
    for keeps_to_credit in [true, false] {
        let mut guest = Guest::new();
        let mut stream = guest.connect();
        let (mut sent, mut limit, mut was_reset) = (Vec::new(), 64 << 10, false);
        while !was_reset && (!keeps_to_credit || sent.len() + 4096 <= limit) {
            let data = [(sent.len() / 4096) as u8; 4096];
            guest.send(own(op::DATA), &data);
            sent.extend(data);
            if let Some((header, _)) = guest.receive() {
                limit = (header.forwarded.get() + header.buffer_size.get()) as usize;
                was_reset = header.op == op::RESET;
            }
            assert!(sent.len() < 64 << 20);
        }
        assert_eq!(was_reset, !keeps_to_credit);
        if keeps_to_credit {
            guest.send(own(op::RESET), &[]);
            guest.send(own(op::REQUEST), &[]);
            guest.expect(op::RESET);
            stream.set_nonblocking(true).unwrap();
            let mut received = Vec::new();
            assert!((0..100).any(|_| {
                guest.driver.settle();
                stream.read_to_end(&mut received).is_ok()
            }));
            assert!(received == sent);
        }
    }
}

#[test]
fn a_restored_guest_hears_of_the_reset_before_any_new_call() {
    let mut guest = Guest::new();
    (0..8).for_each(|_| guest.driver.offer(2, &[], &[4]));
    let _old = guest.call("CONNECT 52\n");
    guest.expect(op::REQUEST);

    guest.directory = TempDir::new().unwrap();
    let uds_path = guest.directory.path().join("v");
    let device = Vsock::new(&VsockConfig { guest_cid: 3, uds_path, vsock_id: None }).unwrap();
    guest.driver.move_to(device).unwrap();
    let _new = guest.call("CONNECT 52\n");
    assert_eq!(guest.driver.written(2).unwrap(), [0; 4]);
    assert!(guest.receive().is_none());
    guest.driver.offer(2, &[], &[4]);
    assert_eq!(guest.expect(op::REQUEST).0.source_port, (1 << 30) + 1);
    assert!(guest.driver.used(2).is_none());
}
