//! Stands in for a kernel with SEV-SNP, by replacing libc's `ioctl` and `open64` in this program.
//!
//! Every number here is written out from Linux 6.12's `linux/kvm.h` and `asm/kvm.h`, so that none
//! of them comes from the bindings under test. Where Linux 7.2 is stricter, so is this.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int};
use std::os::fd::FromRawFd;

use kvm_ioctls::Kvm;

pub const C_BIT: u8 = 47;
const RUN_SIZE: usize = 3 * 4096;

/// Each request's number, which also holds the size of its argument.
const REQUESTS: [(u64, &str); 19] = [
    (0x0000_ae01, "KVM_CREATE_VM"),
    (0x0000_ae03, "KVM_CHECK_EXTENSION"),
    (0x0000_ae04, "KVM_GET_VCPU_MMAP_SIZE"),
    (0xc008_ae05, "KVM_GET_SUPPORTED_CPUID"),
    (0x0000_ae41, "KVM_CREATE_VCPU"),
    (0x40a0_ae49, "KVM_SET_USER_MEMORY_REGION2"),
    (0x0000_ae80, "KVM_RUN"),
    (0x4090_ae82, "KVM_SET_REGS"),
    (0x8138_ae83, "KVM_GET_SREGS"),
    (0x4138_ae84, "KVM_SET_SREGS"),
    (0x4004_ae86, "KVM_INTERRUPT"),
    (0x4008_ae90, "KVM_SET_CPUID2"),
    (0x4004_ae99, "KVM_SET_MP_STATE"),
    (0x4068_aea3, "KVM_ENABLE_CAP"),
    (0x0000_aea3, "KVM_GET_TSC_KHZ"),
    (0x4188_aea7, "KVM_SET_XCRS"),
    (0xc008_aeba, "KVM_MEMORY_ENCRYPT_OP"),
    (0x4020_aed2, "KVM_SET_MEMORY_ATTRIBUTES"),
    (0xc040_aed4, "KVM_CREATE_GUEST_MEMFD"),
];

/// The ID of each `KVM_MEMORY_ENCRYPT_OP`, and the size of its parameters.
const COMMANDS: [(u64, &str, usize); 4] = [
    (22, "KVM_SEV_INIT2", 48),
    (100, "KVM_SEV_SNP_LAUNCH_START", 64),
    (101, "KVM_SEV_SNP_LAUNCH_UPDATE", 64),
    (102, "KVM_SEV_SNP_LAUNCH_FINISH", 88),
];

/// A request as the kernel received it.
#[derive(Default)]
pub struct Call {
    pub name: &'static str,
    /// What the argument points to, or else the argument itself.
    pub bytes: Vec<u8>,
    /// The page of a `KVM_SEV_SNP_LAUNCH_UPDATE`.
    pub page: Vec<u8>,
    pub result: c_int,
}

#[derive(Default)]
pub struct Kernel {
    pub calls: Vec<Call>,
    /// How many more times a launch update is answered with EAGAIN.
    pub busy: u32,
    /// How many more times the firmware refuses the CPUID page, and corrects one bit of it.
    pub corrections: u32,
    /// A command that fails, with its error number and the firmware's status.
    pub refusal: Option<(&'static str, c_int, u32)>,
    /// Whether a memory fault is for a page whose RAM has failed.
    pub is_poisoned: bool,
    /// What each `KVM_RUN` leaves in `struct kvm_run`.
    pub exits: VecDeque<Vec<u8>>,
    /// `struct kvm_run` as each `KVM_RUN` found it.
    pub entries: Vec<Vec<u8>>,
    pub sev_device: Option<c_int>,
}

thread_local! {
    pub static KERNEL: RefCell<Kernel> = RefCell::default();
}

pub fn open() -> Kvm {
    // SAFETY: The descriptor is new, so nothing else owns it.
    unsafe { Kvm::from_raw_fd(new_file()) }
}

/// The little-endian number of `size` bytes at `offset`.
pub fn field(bytes: &[u8], offset: usize, size: usize) -> u64 {
    bytes[offset..][..size].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// A structure of `size` bytes that is zero but for these little-endian numbers, by offset.
pub fn structure(size: usize, fields: &[(usize, u64)]) -> Vec<u8> {
    let mut bytes = vec![0; size + 8];
    for &(offset, value) in fields {
        bytes[offset..].iter_mut().zip(value.to_le_bytes()).for_each(|(byte, new)| *byte |= new);
    }
    bytes[..size].to_vec()
}

impl Kernel {
    /// # Safety
    /// `argument` is what `request` calls for.
    unsafe fn serve(&mut self, fd: c_int, request: u64, argument: u64) -> Result<c_int, c_int> {
        let (_, name) = *REQUESTS.iter().find(|known| known.0 == request).ok_or(libc::ENOTTY)?;
        // SAFETY: Only used for the memory that the request's argument leads to.
        let memory =
            |address, size| unsafe { std::slice::from_raw_parts_mut(address as *mut u8, size) };
        let bytes = match (request >> 16 & 0x3fff) as usize {
            0 => argument.to_le_bytes().to_vec(),
            size => memory(argument, size).to_vec(),
        };
        let mut call = Call { name, bytes, ..Call::default() };
        let result = match name {
            "KVM_CREATE_VM" | "KVM_CREATE_VCPU" | "KVM_CREATE_GUEST_MEMFD" => Ok(new_file()),
            "KVM_GET_VCPU_MMAP_SIZE" => Ok(RUN_SIZE as c_int),
            // KVM_CAP_VM_TYPES: the default, SEV, SEV-ES and SNP.
            "KVM_CHECK_EXTENSION" if argument == 235 => Ok(0b11101),
            "KVM_GET_SUPPORTED_CPUID" => {
                let snp = [(0, 2), (8, 0x8000_001f), (20, 0x1a), (24, 0x1000 | u64::from(C_BIT))];
                let leaves = [&snp[..], &[(48, 0x4000_0001), (60, 0xffff)]].concat();
                memory(argument, 88).copy_from_slice(&structure(88, &leaves));
                Ok(0)
            }
            "KVM_SET_CPUID2" => {
                call.bytes = memory(argument, 8 + 40 * field(&call.bytes, 0, 4) as usize).to_vec();
                Ok(0)
            }
            "KVM_MEMORY_ENCRYPT_OP" => self.command(memory(argument, 24), memory, &mut call),
            "KVM_RUN" => self.run(fd),
            _ => Ok(0),
        };
        self.calls.push(Call { result: result.unwrap_or(-1), ..call });
        result
    }

    fn command<'a>(
        &mut self,
        command: &mut [u8],
        memory: impl Fn(u64, usize) -> &'a mut [u8],
        call: &mut Call,
    ) -> Result<c_int, c_int> {
        let known = COMMANDS.iter().find(|known| known.0 == field(command, 0, 4));
        let &(_, name, size) = known.ok_or(libc::EINVAL)?;
        if self.sev_device != Some(field(command, 20, 4) as c_int) {
            return Err(libc::EBADF);
        }
        let parameters = memory(field(command, 8, 8), size);
        (call.name, call.bytes) = (name, parameters.to_vec());
        if let Some((_, errno, status)) = self.refusal.filter(|refusal| refusal.0 == name) {
            command[16..20].copy_from_slice(&status.to_le_bytes());
            return Err(errno);
        }
        if name == "KVM_SEV_SNP_LAUNCH_UPDATE" {
            if !field(parameters, 8, 8).is_multiple_of(4096) {
                return Err(libc::EINVAL);
            }
            let page = memory(field(parameters, 8, 8), 4096);
            call.page = page.to_vec();
            if self.busy > 0 {
                self.busy -= 1;
                return Err(libc::EAGAIN);
            }
            if parameters[24] == 6 && self.corrections > 0 {
                self.corrections -= 1;
                (page[40], command[16]) = (page[40] ^ 1, 22);
                return Err(libc::EIO);
            }
            parameters[16..24].fill(0);
        }
        Ok(0)
    }

    fn run(&mut self, vcpu: c_int) -> Result<c_int, c_int> {
        let (exit, mut entry) = (self.exits.pop_front().ok_or(libc::EINTR)?, vec![0; RUN_SIZE]);
        // SAFETY: Each call is given one buffer and its length. The file backs `struct kvm_run`.
        unsafe {
            libc::pread(vcpu, entry.as_mut_ptr().cast(), entry.len(), 0);
            libc::pwrite(vcpu, exit.as_ptr().cast(), exit.len(), 0);
        }
        self.entries.push(entry);
        // KVM_EXIT_MEMORY_FAULT comes with an error.
        let errno = if self.is_poisoned { libc::EHWPOISON } else { libc::EFAULT };
        if field(&exit, 8, 4) == 39 { Err(errno) } else { Ok(0) }
    }
}

fn new_file() -> c_int {
    // SAFETY: The name is a C string, and the other calls take no pointers.
    unsafe {
        let fd = libc::memfd_create(c"fake-kvm".as_ptr(), libc::MFD_CLOEXEC);
        libc::ftruncate(fd, RUN_SIZE as i64);
        fd
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: u64, argument: u64) -> c_int {
    // SAFETY: The caller vouches for the argument, as for libc's function. `errno` is the thread's.
    unsafe {
        if request >> 8 & 0xff != 0xae {
            return libc::syscall(libc::SYS_ioctl, fd, request, argument) as c_int;
        }
        KERNEL.with_borrow_mut(|kernel| kernel.serve(fd, request, argument)).unwrap_or_else(
            |errno| {
                *libc::__errno_location() = errno;
                -1
            },
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: The caller passes a C string, as for libc's function.
    unsafe {
        if CStr::from_ptr(path) != c"/dev/sev" {
            return libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path, flags, mode) as c_int;
        }
    }
    KERNEL.with_borrow_mut(|kernel| *kernel.sev_device.insert(new_file()))
}
