use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::Duration;

use virtio_bindings::virtio_mmio::{VIRTIO_MMIO_QUEUE_READY, VIRTIO_MMIO_QUEUE_SEL};
use virtio_bindings::virtio_net::*;

use super::driver::{Driver, HEAP, QUEUE_SIZE};
use crate::mmds::Mmds;
use crate::net::{InterfaceConfig, InterfaceUpdate, Net};
use crate::rate_limiter::{RateLimiterConfig, TokenBucketConfig};

/// An interface, and the other end of what stands in for its tap.
pub fn interface() -> (Driver<Net>, UnixDatagram) {
    interface_with(None)
}

pub fn interface_with(mmds: Option<&Arc<Mmds>>) -> (Driver<Net>, UnixDatagram) {
    let (device, host) = device();
    (Driver::new(device.offering(mmds)), host)
}

pub fn device() -> (Net, UnixDatagram) {
    device_with(&InterfaceConfig::default())
}

fn device_with(config: &InterfaceConfig) -> (Net, UnixDatagram) {
    let (tap, host) = UnixDatagram::pair().unwrap();
    tap.set_nonblocking(true).unwrap();
    host.set_nonblocking(true).unwrap();
    (Net::on(OwnedFd::from(tap).into(), config), host)
}

#[test]
fn a_frame_spans_as_many_buffers_as_it_needs() {
    let ((mut driver, host), mut rng) = (interface(), fastrand::Rng::with_seed(1));
    host.send(&[7; 60]).unwrap();
    assert_eq!(driver.written(0), None);
    (0..64).for_each(|_| driver.offer(0, &[], &[1500]));
    assert_eq!(driver.written(0).unwrap().len(), 60);

    for len in [12, 1500, 1501, 3000, 65_562, 100] {
        let mut frame: Vec<_> = (0..len).map(|_| rng.u8(..)).collect();
        host.send(&frame).unwrap();
        let parts: Vec<_> = std::iter::from_fn(|| driver.written(0)).collect();
        frame[10..12].copy_from_slice(&(usize::div_ceil(len, 1500) as u16).to_le_bytes());
        assert_eq!(parts.concat(), frame);
        parts.iter().for_each(|_| driver.offer(0, &[], &[1500]));
    }

    driver.restart(1 << VIRTIO_NET_F_MRG_RXBUF, QUEUE_SIZE.into());
    driver.offer(0, &[], &[11, 100]);
    host.send(&[7; 14]).unwrap();
    assert_eq!(driver.written(0).unwrap(), [7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 1, 0, 7, 7]);
}

#[test]
fn each_direction_has_its_own_limit() {
    let (mut driver, host) = interface();
    let limit = |size| {
        let ops = Some(TokenBucketConfig { size, one_time_burst: None, refill_time: 1000 });
        Some(RateLimiterConfig { ops, bandwidth: None })
    };
    let (rx_rate_limiter, tx_rate_limiter) = (limit(2), limit(3));
    let update = InterfaceUpdate { rx_rate_limiter, tx_rate_limiter, ..Default::default() };
    driver.device.with(|net| net.update(&update));
    driver.now = std::time::Instant::now();
    for _ in 0..8 {
        host.send(&[0; 60]).unwrap();
        driver.offer(0, &[], &[70_000]);
        driver.offer(1, &[&[0; 12], &[5; 48]], &[]);
    }
    for _ in 0..2 {
        assert_eq!(std::iter::from_fn(|| driver.written(0)).count(), 2);
        let sent: Vec<_> = std::iter::from_fn(|| host.recv(&mut [0; 100]).ok()).collect();
        assert_eq!(sent, [60; 3]);
        driver.now += Duration::from_secs(1);
    }
}

#[test]
fn a_driver_gets_only_the_frames_that_it_has_agreed_to() {
    const VALID: u32 = VIRTIO_NET_HDR_F_DATA_VALID;
    const PARTIAL: u32 = VIRTIO_NET_HDR_F_NEEDS_CSUM;
    const WHOLE: u32 = VIRTIO_NET_HDR_GSO_NONE;
    const TCP: u32 = VIRTIO_NET_HDR_GSO_TCPV4;
    let (device, host) = device_with(&InterfaceConfig { mtu: Some(1000), ..Default::default() });
    let mut driver = Driver::new(device);
    for (declined, flags, segmentation, len, expected_flags) in [
        (0, VALID, WHOLE, 1030, Some(VALID)),
        (0, VALID, WHOLE, 1031, None),
        (0, PARTIAL, TCP, 5000, Some(PARTIAL)),
        (1 << VIRTIO_NET_F_MTU, PARTIAL, WHOLE, 5000, Some(PARTIAL)),
        (1 << VIRTIO_NET_F_GUEST_TSO4, PARTIAL, TCP, 5000, None),
        (1 << VIRTIO_NET_F_GUEST_CSUM, VALID, WHOLE, 100, Some(0)),
        (1 << VIRTIO_NET_F_GUEST_CSUM, PARTIAL, WHOLE, 100, None),
    ] {
        driver.restart(declined, QUEUE_SIZE.into());
        (0..2).for_each(|_| driver.offer(0, &[], &[70_000]));
        let mut frame = vec![0; len];
        frame[..2].copy_from_slice(&[flags as u8, segmentation as u8]);
        host.send(&frame).unwrap();
        host.send(&[0; 60]).unwrap();
        let frames = std::iter::from_fn(|| driver.written(0));
        let frames = Vec::from_iter(frames.map(|frame| (frame[0].into(), frame.len())));
        let expected = expected_flags.map(|flags| (flags, len)).into_iter().chain([(0, 60)]);
        assert_eq!(frames, Vec::from_iter(expected), "{declined:#x} {flags} {segmentation} {len}");
    }
}

#[test]
fn the_buffers_of_a_stopped_queue_are_left_alone() {
    let (mut driver, host) = interface();
    driver.offer(0, &[], &[70_000]);
    driver.settle();
    driver.set(VIRTIO_MMIO_QUEUE_SEL, 0);
    driver.set(VIRTIO_MMIO_QUEUE_READY, 0);
    host.send(&[7; 60]).unwrap();
    assert!(driver.used(0).is_none() && !driver.needs_reset());
    assert_eq!(driver.peek::<u8>(HEAP), 0xee);
}
