//! A driver that breaks the rules must stop at most its own device, until a reset.

use fastrand::Rng;
use virtio_bindings::virtio_blk::{VIRTIO_BLK_T_FLUSH, VIRTIO_BLK_T_IN};
use virtio_bindings::virtio_config::{VIRTIO_CONFIG_S_FEATURES_OK, VIRTIO_F_VERSION_1};
use virtio_bindings::virtio_mmio::*;
use zerocopy::IntoBytes;

use super::driver::*;
use super::{balloon, block, net, vsock};
use crate::Device;
use crate::entropy::{Entropy, EntropyConfig};

fn entropy() -> Driver<Entropy> {
    Driver::new(Entropy::new(&EntropyConfig::default()))
}

#[test]
fn a_broken_chain_stops_the_device_until_it_is_reset() {
    let mut driver = entropy();
    for (buffer, flags, next, head) in [
        ((HEAP, 8), WRITE | NEXT, 0, 0),
        ((HEAP, 8), WRITE | NEXT, QUEUE_SIZE, 0),
        ((HEAP, 8), WRITE, 0, QUEUE_SIZE),
        ((HEAP, 8), WRITE | NEXT, 1, 0),
        ((MEMORY_SIZE - 4, 8), WRITE, 0, 0),
        ((u64::MAX, 8), WRITE, 0, 0),
        ((HEAP, u32::MAX), WRITE, 0, 0),
        ((areas(0)[0], 16), INDIRECT, 0, 0),
        ((HEAP, 8), 0, 0, 0),
    ] {
        driver.describe(0, 0, buffer, flags, next);
        driver.offer_head(0, head);
        assert!(driver.used(0).is_none() && driver.needs_reset(), "{buffer:?} {flags} {next}");
        assert_eq!(driver.interrupt(), Some(VIRTIO_MMIO_INT_CONFIG));

        driver.restart(0, QUEUE_SIZE.into());
        driver.offer(0, &[], &[1 << 20]);
        let bytes = driver.written(0).unwrap();
        assert!(bytes.len() == 64 << 10 && (0..=255).all(|byte| bytes.contains(&byte)));
        driver.restart(0, QUEUE_SIZE.into());
    }
}

#[test]
fn a_bad_queue_size_or_feature_is_refused() {
    let mut driver = entropy();
    for size in [0, 3, 512, 0x1_0100] {
        driver.restart(0, size);
        assert!(driver.needs_reset(), "{size}");
    }
    for flipped in [1 << VIRTIO_F_VERSION_1, 1 << 5, 1 << 63] {
        driver.restart(flipped, QUEUE_SIZE.into());
        assert_eq!(driver.get(VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_FEATURES_OK, 0);
        driver.offer(0, &[], &[8]);
        assert!(driver.used(0).is_none());
    }
}

#[test]
fn a_ring_that_refills_itself_cannot_keep_its_turn() {
    // Reading sector n puts n + 1 in the available index, and in the header as the next sector.
    let disk = block::disk();
    let sectors = (1..=1000u16).flat_map(|next| [next + 1, next].into_iter().chain([0; 254]));
    std::fs::write(&disk, sectors.collect::<Vec<_>>().as_bytes()).unwrap();
    let mut driver = block::drives(block::config(disk.path())).next().unwrap();
    driver.settle();
    driver.describe(0, 0, (HEAP, 16), NEXT, 1);
    driver.describe(0, 1, (areas(0)[1] + 2, 2), WRITE | NEXT, 2);
    driver.describe(0, 2, (HEAP + 8, 2), WRITE | NEXT, 3);
    driver.describe(0, 3, (HEAP + 16, 509), WRITE, 0);
    driver.offer_head(0, 0);
    driver.step(0);
    assert!((1..1000).contains(&driver.peek::<u16>(areas(0)[2] + 2)));
    driver.settle();
    assert_eq!(driver.peek::<u16>(areas(0)[2] + 2), 1001);
}

#[test]
fn nothing_is_written_after_a_reset_in_mid_request() {
    let disk = block::disk();
    for mut driver in block::drives(block::config(disk.path())) {
        for _ in 0..40 {
            driver.offer(0, &[&block::header(VIRTIO_BLK_T_FLUSH, 0)], &[1]);
            driver.offer(0, &[&block::header(VIRTIO_BLK_T_IN, 0)], &[4097]);
        }
        driver.step(0);
        driver.restart(0, QUEUE_SIZE.into());
        driver.poke(HEAP, &[0x55; 1 << 18]);
        driver.step(20);
        assert!(driver.used(0).is_none() && !driver.needs_reset());
        assert!((0..1 << 18).step_by(8).all(|at| driver.peek::<[u8; 8]>(HEAP + at) == [0x55; 8]));
    }
}

/// Mixes plausible requests with random rings and register writes, and then resets the device.
fn torment<D: Device>(driver: &mut Driver<D>, mut request: impl FnMut(&mut Rng) -> Vec<u8>) {
    let mut rng = Rng::with_seed(1);
    for _ in 0..200 {
        driver.restart(0, if rng.bool() { 256 } else { 1 << rng.u32(..8) });
        for _ in 0..40 {
            let queue = rng.usize(..3);
            match rng.u8(..40) {
                0 => driver.set(rng.u32(..0x44) * 4, rng.u32(..) >> rng.u32(..32)),
                1 => driver.poke(areas(queue)[rng.usize(..3)] + rng.u64(..64), &[rng.u8(..)]),
                2 => {
                    let buffer = (rng.u64(..) >> rng.u32(..64), rng.u32(..) >> rng.u32(..32));
                    driver.describe(queue, rng.u16(..8), buffer, rng.u16(..8), rng.u16(..8));
                    driver.offer_head(queue, rng.u16(..8));
                }
                _ => {
                    let room = [rng.usize(..5000), 513, 1][rng.usize(..3)];
                    driver.offer(queue, &[&request(&mut rng)], &[room]);
                }
            }
            driver.now += std::time::Duration::from_millis(rng.u64(..500));
            driver.settle();
        }
    }
    driver.restart(0, QUEUE_SIZE.into());
    driver.settle();
    assert!(!driver.needs_reset());
}

#[test]
fn every_device_outlasts_a_random_driver() {
    let noise = |rng: &mut Rng| (0..rng.usize(..80)).map(|_| rng.u8(..3)).collect();
    torment(&mut entropy(), noise);
    torment(&mut balloon::balloon(), noise);

    let (mut interface, host) = net::interface();
    torment(&mut interface, |rng| {
        let _ = (host.send(&vec![0; rng.usize(1..9000)]), host.recv(&mut [0]));
        noise(rng)
    });

    let disk = block::disk();
    for mut drive in block::drives(block::config(disk.path())) {
        torment(&mut drive, |rng| {
            [block::header(rng.u32(..9), rng.u64(..70)), vec![0; rng.usize(..2) * 512]].concat()
        });
    }
    assert_eq!(disk.as_file().metadata().unwrap().len() / 512, block::SECTORS);

    let mut guest = vsock::Guest::new();
    torment(&mut guest.driver, |rng| {
        let mut header = vsock::packet(rng.u16(..9), vsock::HOST_PORT, rng.u32(..3));
        (header.len, header.flags) = (rng.u32(..40).into(), rng.u32(..).into());
        (header.buffer_size, header.forwarded) = (rng.u32(..).into(), rng.u32(..).into());
        [header.as_bytes(), &noise(rng)].concat()
    });
}
