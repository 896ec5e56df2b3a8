use std::time::Duration;

use virtio_bindings::virtio_mmio::*;
use zerocopy::IntoBytes;

use super::driver::Driver;
use crate::balloon::{Balloon, BalloonConfig};

pub fn balloon() -> Driver<Balloon> {
    Driver::new(Balloon::new(&BalloonConfig { stats_polling_interval_s: 5, ..Default::default() }))
}

#[test]
fn exactly_the_listed_pages_are_freed() {
    let mut driver = balloon();
    driver.device.with(|balloon| balloon.resize(2));
    assert_eq!(driver.interrupt(), Some(VIRTIO_MMIO_INT_CONFIG));
    assert_eq!(driver.get(VIRTIO_MMIO_CONFIG), 512);

    driver.poke(100 * 4096, &[1; 6 * 4096]);
    driver.offer(0, &[[104, 102, u32::MAX, 101, 101].as_bytes()], &[]);
    assert!(driver.used(0).is_some());
    let pages: Vec<u8> = (100..106).map(|page| driver.peek(page * 4096)).collect();
    assert_eq!(pages, [1, 0, 0, 1, 0, 1]);
}

#[test]
fn statistics_are_asked_for_at_each_interval() {
    let mut driver = balloon();
    driver.set(VIRTIO_MMIO_CONFIG + 4, 256);
    for free in [7u64, 8] {
        driver.offer(2, &[&[4, 0], free.as_bytes(), &[0xff; 10]], &[]);
        driver.settle();
        let statistics = driver.device.with(|balloon| balloon.statistics()).unwrap();
        assert_eq!((statistics["free_memory"], statistics["actual_mib"]), (free, 1));
        driver.now += Duration::from_secs(4);
        assert!(driver.used(2).is_none());
        driver.now += Duration::from_secs(1);
        assert!(driver.used(2).is_some());
    }
    assert!(driver.device.with(|balloon| balloon.set_polling_interval(0)).is_err());
}

#[test]
fn a_device_without_a_driver_raises_no_interrupt() {
    let mut driver = balloon();
    driver.set(VIRTIO_MMIO_STATUS, 0);
    driver.device.with(|balloon| balloon.resize(2));
    assert_eq!((driver.interrupt(), driver.get(VIRTIO_MMIO_CONFIG)), (None, 512));

    let config = BalloonConfig { stats_polling_interval_s: 5, ..Default::default() };
    driver.move_to(Balloon::new(&config)).unwrap();
    assert_eq!((driver.interrupt(), driver.get(VIRTIO_MMIO_CONFIG_GENERATION)), (None, 2));
}
