//! The launch digest (SEV-SNP firmware ABI, section 8.17.2).

use sha2::{Digest as _, Sha384};
use zerocopy::{Immutable, IntoBytes};

use super::{LaunchPage, PageKind, VcpuState};

/// The SHA-384 chain over a VM's launch pages and vCPU states.
pub type LaunchDigest = [u8; 48];

const VMSA_KIND: u8 = 2;
/// The address at which KVM has every VMSA measured.
const VMSA_ADDRESS: u64 = 0xffff_ffff_f000;

/// One link of the chain: the firmware's `PAGE_INFO`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct PageInfo {
    previous: LaunchDigest,
    contents: [u8; 48],
    size: u16,
    kind: u8,
    /// The IMI flag and the permissions of VMPL 1 to 3, none of which KVM sets.
    unused: [u8; 5],
    address: u64,
}

pub fn of(pages: &[LaunchPage], vcpus: &[VcpuState]) -> LaunchDigest {
    let hash = |bytes: &[u8]| Sha384::digest(bytes).into();
    let pages = pages.iter().map(|page| {
        let contents = if page.kind == PageKind::Normal { hash(&*page.contents) } else { [0; 48] };
        (page.kind as u8, page.address, contents)
    });
    let vmsas = vcpus.iter().map(|vcpu| (VMSA_KIND, VMSA_ADDRESS, hash(&vcpu.vmsa())));

    pages.chain(vmsas).fold([0; 48], |previous, (kind, address, contents)| {
        let size = size_of::<PageInfo>() as u16;
        hash(PageInfo { previous, contents, size, kind, unused: [0; 5], address }.as_bytes())
    })
}
