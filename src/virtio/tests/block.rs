use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::Path;
use std::time::Duration;

use tempfile::NamedTempFile;
use virtio_bindings::virtio_blk::*;
use virtio_bindings::virtio_mmio::*;

use super::driver::{Driver, QUEUE_SIZE, areas};
use crate::block::{Block, CacheType, DriveConfig, DriveUpdate, IoEngine};
use crate::rate_limiter::{RateLimiterConfig, TokenBucketConfig};

pub const SECTORS: u64 = 64;

pub fn disk() -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    file.as_file().set_len(SECTORS * 512 + 100).unwrap();
    file
}

pub fn config(path: &Path) -> DriveConfig {
    let path_on_host = Some(path.to_owned());
    DriveConfig { path_on_host, cache_type: CacheType::Writeback, ..DriveConfig::default() }
}

/// A drive on each engine that this host has.
pub fn drives(config: DriveConfig) -> impl Iterator<Item = Driver<Block>> {
    [IoEngine::Sync, IoEngine::Async].into_iter().filter_map(move |io_engine| {
        if io_engine == IoEngine::Async && io_uring::IoUring::new(1).is_err() {
            hushfire_host::testing::skip("the Async engine: this host has no io_uring");
            return None;
        }
        Some(Driver::new(Block::new(&DriveConfig { io_engine, ..config.clone() }).unwrap()))
    })
}

pub fn header(kind: u32, sector: u64) -> Vec<u8> {
    [u64::from(kind).to_le_bytes(), sector.to_le_bytes()].concat()
}

fn status(driver: &mut Driver<Block>, kind: u32, sector: u64, data: &[u8], room: usize) -> u32 {
    driver.offer(0, &[&header(kind, sector), data], &[room, 1]);
    driver.await_used(0).0[room].into()
}

#[test]
fn data_comes_back_however_the_driver_cuts_it() {
    let (disk, mut rng) = (disk(), fastrand::Rng::with_seed(1));
    for mut driver in drives(config(disk.path())) {
        assert_eq!(u64::from(driver.get(VIRTIO_MMIO_CONFIG)), SECTORS);
        for _ in 0..200 {
            let (sector, len) = (rng.u64(..SECTORS - 8), rng.usize(1..=8) * 512);
            let data: Vec<_> = (0..len).map(|_| rng.u8(..)).collect();
            let request = [&header(VIRTIO_BLK_T_OUT, sector), &data[..]].concat();
            let (first, second) = request.split_at(rng.usize(..40));
            driver.offer(0, &[first, second], &[1]);
            assert_eq!(driver.await_used(0), (vec![0], 1));
            assert_eq!(fs::read(&disk).unwrap()[sector as usize * 512..][..len], data);

            let cut = rng.usize(..=len);
            driver.offer(0, &[&header(VIRTIO_BLK_T_IN, sector)], &[cut, len + 1 - cut]);
            assert_eq!(driver.await_used(0), ([&data[..], &[0]].concat(), len + 1));
        }
        assert_eq!(status(&mut driver, VIRTIO_BLK_T_FLUSH, 0, &[], 0), VIRTIO_BLK_S_OK);
        assert_eq!(status(&mut driver, VIRTIO_BLK_T_GET_ID, 0, &[], 20), VIRTIO_BLK_S_OK);
    }
}

#[test]
fn a_bad_request_fails_alone() {
    let disk = disk();
    for mut driver in drives(DriveConfig { is_read_only: true, ..config(disk.path()) }) {
        for (kind, sector, data, room, expected) in [
            (VIRTIO_BLK_T_IN, SECTORS, &[][..], 512, VIRTIO_BLK_S_IOERR),
            (VIRTIO_BLK_T_IN, u64::MAX, &[], 512, VIRTIO_BLK_S_IOERR),
            (VIRTIO_BLK_T_IN, 1 << 55, &[], 512, VIRTIO_BLK_S_IOERR),
            (VIRTIO_BLK_T_IN, 0, &[], 511, VIRTIO_BLK_S_IOERR),
            (VIRTIO_BLK_T_OUT, 0, &[1; 512], 0, VIRTIO_BLK_S_IOERR),
            (VIRTIO_BLK_T_DISCARD, 0, &[0; 16], 0, VIRTIO_BLK_S_UNSUPP),
            (VIRTIO_BLK_T_IN, SECTORS - 1, &[], 512, VIRTIO_BLK_S_OK),
        ] {
            assert_eq!(status(&mut driver, kind, sector, data, room), expected, "{kind} {sector}");
        }
    }
}

#[test]
fn the_used_length_covers_only_what_was_written() {
    let disk = disk();
    for mut driver in drives(config(disk.path())) {
        for (kind, sector, room, expected) in [
            (VIRTIO_BLK_T_IN, SECTORS, 512, 0),
            (VIRTIO_BLK_T_GET_ID, 0, 20, 21),
            (VIRTIO_BLK_T_GET_ID, 0, 512, 20),
            (VIRTIO_BLK_T_DISCARD, 0, 0, 1),
        ] {
            driver.offer(0, &[&header(kind, sector)], &[room, 1]);
            assert_eq!(driver.await_used(0).1, expected, "{kind} {room}");
        }
    }
}

#[test]
fn the_hosts_errors_reach_the_guest_and_in_moderation_the_log() {
    struct Log(std::sync::Mutex<String>);
    impl log::Log for Log {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            *self.0.lock().unwrap() += &record.args().to_string();
        }
        fn flush(&self) {}
    }
    static LOG: Log = Log(std::sync::Mutex::new(String::new()));
    log::set_logger(&LOG).unwrap();
    log::set_max_level(log::LevelFilter::Error);

    // This file shrinks under its drives, and is then sealed so that it cannot grow again.
    // SAFETY: The name ends in a NUL, and nothing else owns the new descriptor.
    let file =
        unsafe { File::from_raw_fd(libc::memfd_create(c"".as_ptr(), libc::MFD_ALLOW_SEALING)) };
    file.set_len(1024).unwrap();
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let config = DriveConfig { drive_id: "full".into(), ..config(path.as_ref()) };
    let drivers: Vec<_> = drives(config).collect();
    file.set_len(512).unwrap();
    // SAFETY: The call takes no pointer.
    assert_eq!(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, libc::F_SEAL_GROW) }, 0);
    let expected_lines = 10 * drivers.len();
    for mut driver in drivers {
        for _ in 0..20 {
            assert_eq!(status(&mut driver, VIRTIO_BLK_T_OUT, 1, &[1; 512], 0), VIRTIO_BLK_S_IOERR);
        }
        assert_eq!(status(&mut driver, VIRTIO_BLK_T_IN, 0, &[], 1024), VIRTIO_BLK_S_IOERR);
        assert_eq!(status(&mut driver, VIRTIO_BLK_T_OUT, 0, &[1; 512], 0), VIRTIO_BLK_S_OK);
    }
    let line = "The drive \"full\" cannot write: Operation not permitted";
    assert_eq!(LOG.0.lock().unwrap().matches(line).count(), expected_lines);
}

#[test]
fn an_interrupt_comes_when_the_driver_has_asked_for_it() {
    let disk = disk();
    let mut driver = drives(config(disk.path())).next().unwrap();
    driver.poke(areas(0)[1] + 4 + u64::from(QUEUE_SIZE) * 2, &2u16.to_le_bytes());
    let interrupts = [(); 4].map(|()| {
        status(&mut driver, VIRTIO_BLK_T_IN, 0, &[], 512);
        driver.interrupt()
    });
    assert_eq!(interrupts, [None, None, Some(VIRTIO_MMIO_INT_VRING), None]);

    disk.as_file().set_len(512).unwrap();
    let update = DriveUpdate { path_on_host: Some(disk.path().into()), ..DriveUpdate::default() };
    driver.device.with(|drive| drive.update(&update)).unwrap();
    assert_eq!(driver.interrupt(), Some(VIRTIO_MMIO_INT_CONFIG));
    assert_eq!((driver.get(VIRTIO_MMIO_CONFIG), driver.get(VIRTIO_MMIO_CONFIG_GENERATION)), (1, 1));
}

#[test]
fn rate_limits_hold() {
    let disk = disk();
    let bucket =
        |size, burst| Some(TokenBucketConfig { size, one_time_burst: burst, refill_time: 100 });
    // In one second, a bucket gives what it held at first and ten refills.
    for (bandwidth, ops, expected) in [
        (None, bucket(10, None), 110),
        (None, bucket(10, Some(25)), 135),
        (bucket(10 * 4096, None), bucket(1000, None), 110),
        (bucket(1024, None), None, 3),
        (bucket(0, None), bucket(u64::MAX, Some(u64::MAX)), 400),
    ] {
        let rate_limiter = Some(RateLimiterConfig { bandwidth, ops });
        let mut driver =
            drives(DriveConfig { rate_limiter, ..config(disk.path()) }).next().unwrap();
        let mut served = 0;
        driver.offer(0, &[&header(VIRTIO_BLK_T_IN, 0)], &[4097]);
        for _ in 0..=1000 {
            while served < 400 && driver.used(0).is_some() {
                served += 1;
                driver.offer(0, &[&header(VIRTIO_BLK_T_IN, 0)], &[4097]);
            }
            driver.now += Duration::from_millis(1);
        }
        assert_eq!(served, expected, "{rate_limiter:?}");

        let rate_limiter =
            Some(RateLimiterConfig { bandwidth: bucket(0, None), ops: bucket(0, None) });
        let update = DriveUpdate { rate_limiter, ..DriveUpdate::default() };
        driver.device.with(|drive| drive.update(&update)).unwrap();
        assert!(driver.used(0).is_some());
    }
}
