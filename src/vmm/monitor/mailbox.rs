//! The mailbox's memory. The guest can change it at any moment, so it is only ever copied.

use std::mem::offset_of;

use hushfire_protocol::layout::{INCOMING, MAILBOX_DATA, OUTGOING, VCPU_STRIDE};
use hushfire_protocol::mailbox::{CHUNK_SIZE, Incoming, Outgoing};
use vm_memory::VolatileSlice;
use zerocopy::{IntoBytes, TryFromBytes};

use super::{Fault, MonitorVcpu};

const EXPIRED: usize = offset_of!(Incoming, expired);
const IS_WANTED: usize = offset_of!(Incoming, is_wanted);

#[derive(Clone, Copy)]
pub struct Mailbox<'a> {
    pub vcpu: &'a dyn MonitorVcpu,
    pub index: usize,
}

impl<'a> Mailbox<'a> {
    pub fn post(self, incoming: &Incoming) -> Result<(), Fault> {
        self.write(INCOMING, incoming.as_bytes())
    }

    /// Sets [`Incoming::expired`] alone, which is safe wherever the guest was interrupted.
    pub fn mark_expired(self) -> Result<(), Fault> {
        self.write(INCOMING + EXPIRED as u64, 1u32.as_bytes())
    }

    /// Likewise [`Incoming::is_wanted`].
    pub fn mark_wanted(self) -> Result<(), Fault> {
        self.write(INCOMING + IS_WANTED as u64, 1u32.as_bytes())
    }

    pub fn collect(self) -> Result<Outgoing, Fault> {
        let mut bytes = [0; size_of::<Outgoing>()];
        self.slice(OUTGOING, bytes.len())?.copy_to(&mut bytes);
        Outgoing::try_read_from_bytes(&bytes).map_err(|_| Fault::Protocol("its reason is unknown"))
    }

    /// The first `len` bytes of the data.
    pub fn data(self, len: u64) -> Result<VolatileSlice<'a>, Fault> {
        if len > CHUNK_SIZE as u64 {
            return Err(Fault::Protocol("it names more than a chunk of data"));
        }
        self.slice(MAILBOX_DATA, len as usize)
    }

    /// Fills the data with the first chunk of `bytes`.
    pub fn write_chunk(self, bytes: &[u8]) -> Result<(), Fault> {
        self.write(MAILBOX_DATA, &bytes[..bytes.len().min(CHUNK_SIZE)])
    }

    fn write(self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.slice(address, bytes.len()).map(|slice| slice.copy_from(bytes))
    }

    fn slice(self, address: u64, len: usize) -> Result<VolatileSlice<'a>, Fault> {
        let address = address + self.index as u64 * VCPU_STRIDE;
        self.vcpu.shared(address, len).ok_or(Fault::Protocol("the mailbox is not shared"))
    }
}
