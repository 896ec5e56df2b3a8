//! Lays out the first address space of a zygote: the library OS, and the windows that it expects.

use alloc::sync::Arc;

use elf::ElfBytes;
use elf::abi::{PF_W, PF_X};
use elf::endian::LittleEndian;
use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::trustlet::{
    EXECUTE, IMAGE, LOG, MAX_DATA_SIZE, MAX_LOG_SIZE, READ, STEP, WRITE,
};

use super::{Registers, Trustlet};
use crate::Machine;
use crate::ending::Ending;
use crate::image::Image;
use crate::memory::{AddressSpace, Change, Source, UserAddress};

impl Trustlet {
    /// A trustlet that is about to start `libos`, the ELF file that is measured with the monitor.
    pub fn new(machine: &mut impl Machine, libos: &[u8], image: Image) -> Result<Self, Ending> {
        let file = ElfBytes::<LittleEndian>::minimal_parse(libos).expect("the build made the file");
        let image_size = image.size();
        let mut space = AddressSpace::new(machine.empty_tables()?, Arc::new(image));
        let zeros = Change::Map(READ | WRITE, Source::Zeros);

        for segment in file.segments().into_iter().flatten().filter(|it| it.p_memsz > 0) {
            let permission = |flag, bit| if segment.p_flags & flag == 0 { 0 } else { bit };
            let permissions = READ | permission(PF_W, WRITE) | permission(PF_X, EXECUTE);
            let bytes = file.segment_data(&segment).expect("the build made the file");
            map(&mut space, segment.p_vaddr, segment.p_memsz, zeros)?;
            space.write(machine, UserAddress(segment.p_vaddr), bytes)?;
            map(&mut space, segment.p_vaddr, segment.p_memsz, Change::Protect(permissions))?;
        }
        map(&mut space, STEP, (PAGE_SIZE + MAX_DATA_SIZE) as u64, zeros)?;
        map(&mut space, LOG, (PAGE_SIZE + MAX_LOG_SIZE) as u64, zeros)?;
        map(&mut space, IMAGE, image_size, Change::Map(READ, Source::Image(0)))?;
        Ok(Self { space, registers: Registers::new(file.ehdr.e_entry), pid: None })
    }
}

fn map(space: &mut AddressSpace, start: u64, len: u64, change: Change) -> Result<(), Ending> {
    let start = UserAddress(start);
    let changed = space.change(start, len.next_multiple_of(PAGE_SIZE as u64), change)?;
    changed.map_err(|_| Ending::Segfault(start))
}
