//! A driver's requests, rings and registers, and a snapshot's state, on each device.
//!
//! The device must come to rest, survive a snapshot, and work after a reset. A disk keeps its size,
//! and a read-only one its contents.

use std::fs;
use std::io::Write;
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::time::Duration;

use hushfire_virtio::Device;
use hushfire_virtio::balloon::{Balloon, BalloonConfig};
use hushfire_virtio::block::{Block, DriveConfig};
use hushfire_virtio::entropy::Entropy;
use hushfire_virtio::vsock::{Vsock, VsockConfig};
use serde_json::json;
use virtio_bindings::virtio_mmio::VIRTIO_MMIO_STATUS;
use zerocopy::IntoBytes;

use crate::support::drivers::driver::{Driver, QUEUE_SIZE, areas};
use crate::support::drivers::net;
use crate::support::{join, parts, tagged};

const DISK: [u8; 8292] = [0xd1; _];

// A step is one of these, a queue, a 16-bit number and bytes.
const OFFER: u8 = 0;
const FROM_HOST: u8 = 1;
const SET_REGISTER: u8 = 2;
const WRITE_RINGS: u8 = 3;
const OFFER_HEAD: u8 = 4;
const WAIT: u8 = 5;
const RESTART: u8 = 6;
const MOVE: u8 = 7;
const RESTORE: u8 = 8;

pub fn seeds() -> Vec<Vec<u8>> {
    let step = |kind, queue, number: u16, bytes: &[u8]| {
        tagged(&[kind, queue, number as u8, (number >> 8) as u8], bytes)
    };
    let block =
        |kind: u64, data: &[u8], room| step(OFFER, 0, room, &tagged([kind, 1].as_bytes(), data));
    let vsock = |op: u32, data: &[u8]| {
        let header = [3, 0, 2, 0, 52, 80, data.len() as u32, op << 16 | 1, 0, 4096, 0];
        step(OFFER, 1, 0, &tagged(header.as_bytes(), data))
    };
    let (room, host) = (|| step(OFFER, 0, 100, b""), |bytes: &[u8]| step(FROM_HOST, 0, 0, bytes));
    let saved = postcard::to_allocvec(&Driver::new(entropy()).control().save()).unwrap();
    let statistics = step(OFFER, 2, 0, &[4; 20]);
    let devices = [
        (0, vec![block(0, b"", 513), block(1, &[1; 512], 1), block(4, b"", 1), block(8, b"", 21)]),
        (1, vec![block(0, b"", 513), block(1, &[1; 512], 1)]),
        (2, vec![room(), host(&[0; 60]), step(OFFER, 1, 0, &[0; 60]), step(MOVE, 0, 0, b"")]),
        (3, vec![room(), room(), vsock(1, b""), vsock(5, b"data"), host(b"CONNECT 1\n")]),
        (
            4,
            vec![
                step(OFFER, 0, 0, [300_u32, 301].as_bytes()),
                statistics,
                step(WAIT, 0, 6000, b""),
            ],
        ),
        (5, vec![step(RESTORE, 0, 0, &saved), room()]),
    ];
    devices.map(|(device, steps)| tagged(&[device], &join(&steps))).into()
}

fn entropy() -> Entropy {
    let bucket = json!({"size": 1000, "one_time_burst": 100, "refill_time": 100});
    let config = json!({"rate_limiter": {"bandwidth": bucket, "ops": bucket}});
    Entropy::new(&serde_json::from_value(config).unwrap())
}

pub fn run(input: &[u8]) -> bool {
    match *input {
        [device @ (0 | 1), ref steps @ ..] => {
            let (disk, is_read_only) = (tempfile::NamedTempFile::new().unwrap(), device == 1);
            disk.as_file().write_all(&DISK).unwrap();
            let path_on_host = Some(disk.path().into());
            let config = DriveConfig { path_on_host, is_read_only, ..DriveConfig::default() };
            let was_used = drive(steps, || Block::new(&config).unwrap(), |_| {});
            let contents = fs::read(&disk).unwrap();
            assert!(contents.len() == DISK.len() && (contents == DISK || !is_read_only));
            was_used
        }
        [2, ref steps @ ..] => {
            let (tap, host) = UnixDatagram::pair().unwrap();
            host.set_nonblocking(true).unwrap();
            drive(steps, || net::on(tap.try_clone().unwrap()), |frame| drop(host.send(frame)))
        }
        [3, ref steps @ ..] => {
            let (directory, mut numbers) = (tempfile::tempdir().unwrap(), 0..);
            let path = |name: &str| directory.path().join(name);
            let (_listener, mut callers) = (UnixListener::bind(path("0_80")).unwrap(), Vec::new());
            let new = || {
                let uds_path = path(&numbers.next().unwrap_or(0_u32).to_string());
                Vsock::new(&VsockConfig { guest_cid: 3, uds_path, vsock_id: None }).unwrap()
            };
            let call = |bytes: &[u8]| {
                let caller = UnixStream::connect(path("0"));
                callers.push(caller.and_then(|mut it| it.write_all(bytes).map(|()| it)));
            };
            drive(steps, new, call)
        }
        [4, ref steps @ ..] => {
            let config = BalloonConfig { stats_polling_interval_s: 5, ..Default::default() };
            drive(steps, || Balloon::new(&config), |_| {})
        }
        [5, ref steps @ ..] => drive(steps, entropy, |_| {}),
        _ => false,
    }
}

/// Says whether the device used a buffer.
fn drive<D: Device>(steps: &[u8], mut new: impl FnMut() -> D, mut host: impl FnMut(&[u8])) -> bool {
    let (mut driver, mut is_forged) = (Driver::new(new()), false);
    for step in parts(steps) {
        let [kind, queue, low, high, ref bytes @ ..] = *step else { continue };
        let (queue, number) = (usize::from(queue % 3), u16::from_le_bytes([low, high]));
        match kind {
            OFFER => {
                let input = Vec::from_iter(bytes.chunks(300));
                driver.offer(queue, &input, (number > 0).then_some(number.into()).as_slice());
            }
            FROM_HOST => host(bytes),
            SET_REGISTER => {
                let (offset, mut value) = (u64::from(number % 4096), [0; 4]);
                driver.device.write(offset, &bytes[..bytes.len().min(8)]);
                driver.device.read(offset, &mut value);
            }
            WRITE_RINGS => driver.poke(areas(queue)[0] + u64::from(number), bytes),
            OFFER_HEAD => driver.offer_head(queue, number),
            WAIT => driver.now += Duration::from_millis(number.into()),
            RESTART => driver.restart(1_u64.unbounded_shl(low.into()), u32::from(high) + 1),
            MOVE => assert!(driver.move_to(new()).is_ok() || is_forged),
            RESTORE if let Ok(saved) = postcard::from_bytes(bytes) => {
                driver.set(VIRTIO_MMIO_STATUS, 0);
                is_forged = true;
                if driver.control().restore(saved).is_err() {
                    return false;
                }
            }
            _ => {}
        }
        driver.settle();
    }
    let was_used = (0..3).any(|queue| driver.peek::<u16>(areas(queue)[2] + 2) > 0);
    driver.restart(0, QUEUE_SIZE.into());
    driver.settle();
    assert!(!driver.needs_reset());
    was_used
}
