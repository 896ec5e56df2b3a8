//! What the monitor needs from the machine under it. Tests stand in for it on the host.

use rand_core::CryptoRng;

use crate::memory::PageTables;
use crate::trustlet::Registers;

/// The processor, the nucleus and the shared window.
pub trait Machine: CryptoRng {
    /// Runs a trustlet until it traps. Returns the address of an access that faulted, if one did.
    ///
    /// Nothing else is known about the trap, because nothing else can be believed.
    fn run(&mut self, tables: &mut PageTables, registers: &mut Registers) -> Option<u64>;

    /// Page tables that map nothing but the nucleus.
    fn empty_tables(&self) -> Result<PageTables, crate::memory::OutOfMemory>;

    /// Whether there is memory left for one more request.
    fn has_room(&self) -> bool;

    /// Whether the CPUID page lists the SHA extensions.
    fn has_sha(&self) -> bool;

    /// Copies from the shared window, reading each byte once.
    fn read_shared(&self, address: u64, bytes: &mut [u8]);

    /// Copies to the shared window.
    fn write_shared(&mut self, address: u64, bytes: &[u8]);

    /// Hands the GHCB to the host, and returns when the host runs this vCPU again.
    fn vmgexit(&mut self);
}
