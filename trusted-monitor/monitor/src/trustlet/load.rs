//! Lays out the first address space of a zygote: the library OS, and the windows that it expects.

use alloc::sync::Arc;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::trustlet::{
    IMAGE, LOG, MAX_DATA_SIZE, MAX_LOG_SIZE, Program, READ, STEP, Segment, WRITE,
};
use zerocopy::FromBytes;

use super::Trustlet;
use crate::Machine;
use crate::ending::Ending;
use crate::image::Image;
use crate::memory::{AddressSpace, Change, Source, UserAddress};

impl Trustlet {
    /// A trustlet that is about to start `libos`, the [`Program`] that is measured with the monitor.
    pub fn new(machine: &mut impl Machine, libos: &[u8], image: Image) -> Result<Self, Ending> {
        let (program, mut rest) = Program::read_from_prefix(libos).expect("the build made it");
        let image_size = image.size();
        let mut space = AddressSpace::new(machine.empty_tables()?, Arc::new(image));
        let zeros = Change::Map(READ | WRITE, Source::Zeros);

        for Segment { address, len, stored_len, permissions } in program.segments {
            let bytes = rest.split_off(..stored_len as usize).expect("the build made it");
            map(&mut space, address, len, zeros)?;
            space.write(machine, UserAddress(address), bytes)?;
            map(&mut space, address, len, Change::Protect(permissions))?;
        }
        map(&mut space, STEP, (PAGE_SIZE + MAX_DATA_SIZE) as u64, zeros)?;
        map(&mut space, LOG, (PAGE_SIZE + MAX_LOG_SIZE) as u64, zeros)?;
        map(&mut space, IMAGE, image_size, Change::Map(READ, Source::Image(0)))?;
        Ok(Self::first(space, program.entry))
    }
}

fn map(space: &mut AddressSpace, start: u64, len: u64, change: Change) -> Result<(), Ending> {
    let start = UserAddress(start);
    let changed = space.change(start, len.next_multiple_of(PAGE_SIZE as u64), change)?;
    changed.map_err(|_| Ending::Segfault(start))
}
