//! Pausing devices, and moving their state to new ones.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use virtio_bindings::virtio_blk::VIRTIO_BLK_T_IN;
use virtio_bindings::virtio_mmio::*;
use vm_memory::{Bytes, GuestAddress};
use zerocopy::IntoBytes;

use super::driver::{Driver, HEAP, MEMORY_SIZE, areas};
use super::{balloon, block, net};
use crate::balloon::{Balloon, BalloonConfig};
use crate::block::Block;
use crate::entropy::{Entropy, EntropyConfig};
use crate::rate_limiter::{RateLimiterConfig, TokenBucketConfig};
use crate::{Device, RestoreError};

/// Runs `action`, and checks that every page which it changed is marked.
fn assert_marks_its_writes<D: Device>(driver: &mut Driver<D>, action: impl FnOnce(&mut Driver<D>)) {
    let pages = |driver: &Driver<D>| -> Vec<Vec<[u64; 32]>> {
        let page = |start| (start..start + 4096).step_by(256).map(|at| driver.peek(at)).collect();
        (0..MEMORY_SIZE).step_by(4096).map(page).collect()
    };
    driver.dirty_pages.reset();
    driver.control().mark_held_pages();
    let before = pages(driver);
    action(driver);
    let changed = pages(driver).into_iter().zip(before).map(|(new, old)| new != old);
    let changed: Vec<_> = (0..).zip(changed).filter_map(|(page, is)| is.then_some(page)).collect();
    assert!(changed.len() > 2 && changed.iter().all(|&page| driver.dirty_pages.is_bit_set(page)));
    assert!(!driver.dirty_pages.is_addr_set(MEMORY_SIZE as usize - 1));
}

#[test]
fn a_pause_finishes_a_drive_s_requests_and_a_restored_drive_goes_on() {
    let disk = block::disk();
    for mut driver in block::drives(block::config(disk.path())) {
        let read = |driver: &mut Driver<Block>| {
            driver.offer(0, &[&block::header(VIRTIO_BLK_T_IN, 0)], &[16 << 10, 1]);
        };
        (0..20).for_each(|_| read(&mut driver));
        assert_marks_its_writes(&mut driver, |driver| {
            driver.step(0);
            driver.control().pause();
        });
        assert_eq!(driver.peek::<u16>(areas(0)[2] + 2), 20);

        read(&mut driver);
        let larger = block::disk();
        larger.as_file().set_len(1 << 20).unwrap();
        driver.move_to(Block::new(&block::config(larger.path())).unwrap()).unwrap();
        assert_eq!(driver.interrupt(), Some(VIRTIO_MMIO_INT_VRING | VIRTIO_MMIO_INT_CONFIG));
        assert_eq!(std::iter::from_fn(|| driver.used(0)).count(), 21);
    }
}

#[test]
fn the_buffers_that_an_interface_holds_stay_marked_and_are_not_lost() {
    let (mut driver, host) = net::interface();
    (0..64).for_each(|_| driver.offer(0, &[], &[4096]));
    driver.settle();
    assert_marks_its_writes(&mut driver, |driver| {
        host.send(&[7; 3 * 4096]).unwrap();
        assert_eq!(std::iter::from_fn(|| driver.written(0)).count(), 3);
    });

    let (device, host) = net::device();
    driver.move_to(device).unwrap();
    host.send(&[9; 60]).unwrap();
    assert_eq!(driver.written(0).unwrap().len(), 60);
    assert_eq!(driver.peek::<u8>(HEAP + 3 * 4097), 9, "the fourth buffer is the next");
}

#[test]
fn a_balloon_keeps_its_size_its_report_and_its_buffer() {
    let mut driver = balloon::balloon();
    driver.set(VIRTIO_MMIO_CONFIG + 4, 256);
    driver.offer(2, &[&[4, 0], 7u64.as_bytes()], &[]);
    driver.settle();
    let config = BalloonConfig { stats_polling_interval_s: 5, ..Default::default() };
    driver.move_to(Balloon::new(&config)).unwrap();
    let statistics = driver.device.with(|balloon| balloon.statistics()).unwrap();
    assert_eq!((statistics["free_memory"], statistics["actual_mib"]), (7, 1));
    assert!(driver.used(2).is_none());
    driver.now += Duration::from_secs(5);
    assert!(driver.used(2).is_some());

    let without_statistics = Balloon::new(&BalloonConfig::default());
    assert!(matches!(driver.move_to(without_statistics), Err(RestoreError::Mismatch)));
}

#[test]
fn spent_tokens_stay_spent() {
    let ops = Some(TokenBucketConfig { size: 2, one_time_burst: Some(1), refill_time: 2_000_000 });
    let config = EntropyConfig { rate_limiter: Some(RateLimiterConfig { ops, bandwidth: None }) };
    let mut driver = Driver::new(Entropy::new(&config));
    (0..2).for_each(|_| driver.offer(0, &[], &[8]));
    assert_eq!(std::iter::from_fn(|| driver.used(0)).count(), 2);
    driver.move_to(Entropy::new(&config)).unwrap();
    (0..5).for_each(|_| driver.offer(0, &[], &[8]));
    assert_eq!(std::iter::from_fn(|| driver.used(0)).count(), 1);
    driver.now = Instant::now() + Duration::from_secs(1000);
    assert_eq!(std::iter::from_fn(|| driver.used(0)).count(), 1);
}

#[test]
fn a_request_waits_for_the_end_of_a_pause() {
    let mut driver = Driver::new(Entropy::new(&EntropyConfig::default()));
    let (control, memory) = (Arc::clone(driver.control()), driver.memory.clone());
    let used = || memory.read_obj::<u16>(GuestAddress(areas(0)[2] + 2)).unwrap();
    control.pause();
    driver.offer(0, &[], &[8]);
    let thread = thread::spawn(move || driver.step(0));
    thread::sleep(Duration::from_millis(50));
    assert_eq!(used(), 0);
    control.resume();
    thread.join().unwrap();
    assert_eq!(used(), 1);
}
