//! Waiting for any of several descriptors.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;

use linux_raw_sys::general::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::EpollEvent;
use crate::descriptors::{Interest, MAX_DESCRIPTORS, Object};
use crate::{Errno, Result, System};

/// `struct pollfd`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    descriptor: i32,
    wanted: u16,
    found: u16,
}

/// A timeout in nanoseconds, from one in milliseconds that is negative for none.
pub fn milliseconds(argument: u64) -> Option<u64> {
    u64::try_from(argument as i32).ok().map(|milliseconds| milliseconds * 1_000_000)
}

impl System {
    /// `count`, once that is not zero or the timeout has passed.
    fn count_or_wait(&mut self, count: u64, timeout: Option<u64>) -> Result {
        if count == 0 {
            self.wait(timeout)?;
        }
        Ok(count)
    }

    pub(super) fn poll(&mut self, requests: u64, len: u64, timeout: Option<u64>) -> Result {
        if len > MAX_DESCRIPTORS {
            return Err(Errno::EINVAL);
        }
        let mut count = 0;
        for index in 0..len {
            let request: Request = self.memory.read_element(requests, index)?;
            let found = match u64::try_from(request.descriptor).map(|it| self.descriptors.file(it))
            {
                Ok(Ok(file)) => file.events_among(request.wanted.into()),
                Ok(Err(_)) => POLLNVAL,
                Err(_) => 0,
            } as u16;
            self.memory.write(
                requests + index * size_of::<Request>() as u64,
                &Request { found, ..request },
            )?;
            count += u64::from(found != 0);
        }
        self.count_or_wait(count, timeout)
    }

    pub(super) fn select(&mut self, limit: u32, sets: [u64; 3], timeout: Option<u64>) -> Result {
        const EVENTS: [u32; 3] = [POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI];
        let limit = u64::from(limit).min(MAX_DESCRIPTORS);
        let (mut count, mut answers) = (0, Vec::new());
        for (set, events) in sets.into_iter().zip(EVENTS).filter(|(set, _)| *set != 0) {
            let mut bits = self.memory.bytes(set, limit.div_ceil(8))?.to_vec();
            for descriptor in 0..limit {
                let (byte, bit) = (&mut bits[descriptor as usize / 8], 1 << (descriptor % 8));
                if *byte & bit != 0 && self.descriptors.file(descriptor)?.events() & events != 0 {
                    count += 1;
                } else {
                    *byte &= !bit;
                }
            }
            answers.push((set, bits));
        }
        // The sets are the question too, so they stay as they are until the call is over.
        self.count_or_wait(count, timeout)?;
        for (set, bits) in answers {
            self.memory.write(set, &bits[..])?;
        }
        Ok(count)
    }

    pub(super) fn epoll_create(&mut self, flags: u32) -> Result {
        self.descriptors.open(Object::Epoll(RefCell::default()), O_RDWR | flags & O_CLOEXEC)
    }

    pub(super) fn epoll_control(
        &mut self,
        epoll: u64,
        operation: u32,
        descriptor: u64,
        event: u64,
    ) -> Result {
        let (epoll, file) = (self.descriptors.file(epoll)?, self.descriptors.file(descriptor)?);
        let mut interests = match (&epoll.object, &file.object) {
            (_, Object::Node { .. }) => return Err(Errno::EPERM),
            // One within another could make a loop.
            (_, Object::Epoll(_)) => return Err(Errno::ELOOP),
            (Object::Epoll(interests), _) => interests.borrow_mut(),
            _ => return Err(Errno::EINVAL),
        };
        let (key, file) = (descriptor as u32, Rc::downgrade(&file));
        let known = interests.get(&key).is_some_and(|it| it.file.ptr_eq(&file));
        match (operation, known) {
            (EPOLL_CTL_ADD, true) => return Err(Errno::EEXIST),
            (EPOLL_CTL_MOD | EPOLL_CTL_DEL, false) => return Err(Errno::ENOENT),
            (EPOLL_CTL_ADD | EPOLL_CTL_MOD, _) => interests
                .insert(key, Interest { file, event: self.memory.read(event)?, reported: None }),
            (EPOLL_CTL_DEL, _) => interests.remove(&key),
            _ => return Err(Errno::EINVAL),
        };
        Ok(0)
    }

    pub(super) fn epoll_wait(
        &mut self,
        epoll: u64,
        address: u64,
        limit: i32,
        timeout: Option<u64>,
    ) -> Result {
        let epoll = self.descriptors.file(epoll)?;
        let (Object::Epoll(interests), 1..) = (&epoll.object, limit) else {
            return Err(Errno::EINVAL);
        };
        let mut found = Vec::new();
        for interest in interests.borrow_mut().values_mut() {
            let events = interest.ready();
            if events != 0 && found.len() < limit as usize {
                found.push(EpollEvent { events, data: interest.event.data });
                interest.mark_reported();
            }
        }
        self.memory.write(address, &found[..])?;
        self.count_or_wait(found.len() as u64, timeout)
    }
}
