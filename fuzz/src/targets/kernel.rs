//! A plain VM's kernel file. The initrd must arrive whole, in RAM and clear of the kernel.

use std::fs;

use hushfire_vmm::config::BootSource;
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use crate::support::kernels;

const MEMORY_SIZE: usize = 32 << 20;
const INITRD: [u8; 5000] = [0x1d; _];

pub fn seeds() -> Vec<Vec<u8>> {
    let mut linux = kernels::linux();
    // Its `initrd_addr_max`.
    linux[0x22c..0x230].fill(0xff);
    vec![linux, kernels::vmlinux()]
}

pub fn run(input: &[u8]) -> bool {
    let directory = tempfile::tempdir().unwrap();
    let [kernel_image_path, initrd] =
        [("kernel", input), ("initrd", &INITRD[..])].map(|(name, bytes)| {
            let path = directory.path().join(name);
            fs::write(&path, bytes).map(|()| path).unwrap()
        });
    let source = BootSource { kernel_image_path, initrd_path: Some(initrd), boot_args: None };
    let memory = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), MEMORY_SIZE)]).unwrap();
    let Some((end, initrd)) = hushfire_vmm::fuzzing::load_kernel(&memory, &source) else {
        return false;
    };
    let mut loaded = vec![0; (initrd.end - initrd.start) as usize];
    memory.read_slice(&mut loaded, GuestAddress(initrd.start)).unwrap();
    assert!(end <= initrd.start && loaded == INITRD);
    true
}
