//! The guest-hypervisor communication block (GHCB specification, version 2).

/// The protocol version that we speak.
pub const VERSION: u16 = 2;

/// Requests that fit in the GHCB MSR itself (section 2.3.1). The low 12 bits name the request.
pub mod msr {
    /// The MSR's index.
    pub const INDEX: u32 = 0xc001_0130;
    /// The bits that name a request or a response. If they are zero, the rest is a GHCB's address.
    pub const CODE_MASK: u64 = 0xfff;
    /// Registers the GHCB at the address in the other bits.
    pub const REGISTER: u64 = 0x012;
    /// Confirms [`REGISTER`], with the same address.
    pub const REGISTERED: u64 = 0x013;
    /// Ends the VM, with a reason set in bits 15:12 and a reason in bits 23:16.
    pub const TERMINATE: u64 = 0x100;
}

/// Values of [`Field::ExitCode`] (section 4).
pub mod exit {
    /// Port I/O. [`Field::ExitInfo1`] describes it and [`Field::Rax`] holds the data.
    pub const PORT_IO: u64 = 0x7b;
    /// A message to the AMD-SP. The two exit infos are the request's and the response's pages.
    pub const GUEST_REQUEST: u64 = 0x8000_0011;
    /// [`super::Field::ExitInfo2`] after a [`GUEST_REQUEST`] that has to be sent again.
    pub const GUEST_REQUEST_BUSY: u64 = 2 << 32;

    /// [`super::Field::ExitInfo1`] for a one-byte write to `port`.
    pub const fn write_byte_to(port: u16) -> u64 {
        (port as u64) << 16 | 1 << 4
    }
}

/// The offset of the 16-byte bitmap that says which fields are valid.
pub const VALID_BITMAP: usize = 0x3f0;
/// The offset of the 16-bit protocol version.
pub const PROTOCOL_VERSION: usize = 0xffa;
/// The offset of the 32-bit usage, which is zero for the standard layout.
pub const USAGE: usize = 0xffc;

/// A 64-bit field of the GHCB, by its offset (section 2.6).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// RAX.
    Rax = 0x1f8,
    /// What the guest asks for.
    ExitCode = 0x390,
    /// The first argument; afterwards, zero in its low half on success.
    ExitInfo1 = 0x398,
    /// The second argument; afterwards, a result.
    ExitInfo2 = 0x3a0,
}

impl Field {
    /// This field's bit in the bitmap at [`VALID_BITMAP`], read as a little-endian number.
    pub const fn valid_bit(self) -> u128 {
        1 << (self as usize / 8)
    }
}
