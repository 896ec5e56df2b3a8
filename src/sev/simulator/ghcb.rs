//! The VMGEXIT instruction, served as KVM serves it (Linux, arch/x86/kvm/svm/sev.c).
//!
//! Where KVM hands the guest an error or ignores it, the simulator stops the VM.

use std::ops::Range;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::ghcb::{self, Field, exit, msr};
use hushfire_protocol::guest_message::GuestMessage;
use hushfire_protocol::layout::SIMULATED_C_BIT;
use kvm_ioctls::{VcpuExit, VcpuFd};
use vm_memory::{ByteValued, Bytes, VolatileSlice};
use zerocopy::{FromZeros, IntoBytes};

use super::{Machine, Rule, page_state};
use crate::vcpu::{Devices, ordinary_exit};
use crate::{Exit, PAGE, RunError};

const INFO_REQUEST: u64 = 0x002;
const PAGE_STATE_REQUEST: u64 = 0x014;
const PAGE_STATE_RESPONSE: u64 = 0x015;
/// The highest and lowest protocol version, and the C-bit. It is also the MSR's value at launch.
const INFO_RESPONSE: u64 =
    (ghcb::VERSION as u64) << 48 | 1 << 32 | (SIMULATED_C_BIT as u64) << 24 | 0x001;

const FEATURES_REQUEST: u64 = 0x080;
/// SEV-SNP and AP creation.
const FEATURES_RESPONSE: u64 = 0b11 << 12 | 0x081;

/// The exit codes that Linux uses, and the monitor does not.
const NMI_COMPLETE: u64 = 0x8000_0003;
const AP_RESET_HOLD: u64 = 0x8000_0004;
const PAGE_STATE_BATCH: u64 = 0x8000_0010;
const EXTENDED_GUEST_REQUEST: u64 = 0x8000_0012;
const AP_CREATION: u64 = 0x8000_0013;

/// The offsets of the fields that only those use.
const RBX: usize = 0x318;
const SCRATCH: usize = 0x3a8;
/// The part of a GHCB that is for a request's data.
const BUFFER: Range<usize> = 0x800..0xff0;
const CERTIFICATE_ENTRY_SIZE: usize = 24;

/// RAX, RBX, RCX, RDX and the two exit infos, which KVM marks as valid when it answers.
const VALID_IN_ANSWER: u128 = Field::Rax.valid_bit()
    | 0b111 << (0x308 / 8)
    | Field::ExitInfo1.valid_bit()
    | Field::ExitInfo2.valid_bit();

/// What KVM keeps for each vCPU.
pub struct GhcbState {
    pub msr: u64,
    registered: Option<u64>,
}

impl Default for GhcbState {
    fn default() -> Self {
        Self { msr: INFO_RESPONSE, registered: None }
    }
}

impl Machine {
    /// Executes the instruction on the vCPU with this `index`. `Some` if the VMM has to know.
    pub fn vmgexit(
        &mut self,
        state: &mut GhcbState,
        index: usize,
        fd: &VcpuFd,
        devices: Devices,
    ) -> Result<Option<Exit>, RunError> {
        let (code, argument) = (state.msr & msr::CODE_MASK, state.msr & !msr::CODE_MASK);
        state.msr = match code {
            0 if state.registered == Some(argument) => {
                return self.serve_page(argument, index, fd, devices);
            }
            0 => return Err(Rule::UnregisteredGhcb(argument).into()),
            INFO_REQUEST => INFO_RESPONSE,
            FEATURES_REQUEST => FEATURES_RESPONSE,
            msr::REGISTER => {
                state.registered = Some(argument);
                argument | msr::REGISTERED
            }
            PAGE_STATE_REQUEST => {
                page_state::change_one(&mut self.memory, state.msr)?;
                PAGE_STATE_RESPONSE
            }
            msr::TERMINATE => return Err(RunError::terminated(state.msr, &self.common.part_names)),
            _ => return Err(Rule::UnknownGhcbRequest(state.msr).into()),
        };
        Ok(None)
    }

    fn serve_page(
        &mut self,
        address: u64,
        index: usize,
        fd: &VcpuFd,
        devices: Devices,
    ) -> Result<Option<Exit>, RunError> {
        let page = GhcbPage(self.memory.shared(address)?);
        if page.read::<u32>(ghcb::USAGE) != 0 {
            return Err(Rule::BadGhcbField("usage").into());
        }
        let code = page.field(Field::ExitCode, "the exit code")?;
        let info1 = page.field(Field::ExitInfo1, "exit info 1")?;
        let info2 = page.field(Field::ExitInfo2, "exit info 2")?;

        let mut exit = None;
        match code {
            exit::PORT_IO => exit = Some(page.port_io(info1, devices)?),
            exit::GUEST_REQUEST => self.guest_request(info1, info2)?,
            EXTENDED_GUEST_REQUEST => {
                // KVM has no certificates, and says so with an empty table.
                let table = page.field(Field::Rax, "RAX")?;
                if page.valid(RBX, "RBX")? != 0 {
                    self.memory.shared(table)?.copy_from(&[0u8; CERTIFICATE_ENTRY_SIZE]);
                }
                self.guest_request(info1, info2)?;
            }
            PAGE_STATE_BATCH => {
                for (pages, shared) in page_state::take_batch(page.scratch(address)?)? {
                    self.memory.set_shared(pages, shared)?;
                }
            }
            AP_CREATION => {
                page.field(Field::Rax, "RAX")?;
                self.create_processor(info1, info2)?;
            }
            AP_RESET_HOLD => self.park(index, fd)?,
            // Ordinary KVM sees the handler's IRET for itself.
            NMI_COMPLETE => {}
            _ => return Err(Rule::UnknownGhcbRequest(code).into()),
        }
        // A batch may have made the GHCB itself private.
        let page = GhcbPage(self.common.window.backing(address, PAGE_SIZE).expect("it was shared"));
        page.write(Field::ExitInfo1 as usize, 0u64);
        page.write(Field::ExitInfo2 as usize, 0u64);
        page.write(ghcb::VALID_BITMAP, VALID_IN_ANSWER);
        Ok(exit)
    }

    fn guest_request(&mut self, request: u64, response: u64) -> Result<(), Rule> {
        if request == response || !(request | response).is_multiple_of(PAGE) {
            return Err(Rule::BadGhcbField("pair of message pages"));
        }
        let (request, response) = (self.memory.shared(request)?, self.memory.shared(response)?);
        let mut message = GuestMessage::new_zeroed();
        request.copy_to(message.as_mut_bytes());
        self.common.tally.amd_sp_commands.add(1);
        response.copy_from(self.amd_sp.answer(message)?.as_bytes());
        Ok(())
    }
}

struct GhcbPage<'a>(VolatileSlice<'a>);

impl GhcbPage<'_> {
    /// `info` is laid out as for an IOIO intercept (AMD APM volume 2, section 15.10.2).
    fn port_io(&self, info: u64, devices: Devices) -> Result<Exit, RunError> {
        let (is_read, is_string, size) = (info & 1 != 0, info & 4 != 0, info as usize >> 4 & 7);
        if is_string || !size.is_power_of_two() {
            return Err(Rule::BadGhcbField("kind of port access").into());
        }
        let port = (info >> 16) as u16;
        if !is_read {
            let rax = self.field(Field::Rax, "RAX")?.to_le_bytes();
            return ordinary_exit(Ok(VcpuExit::IoOut(port, &rax[..size])), devices);
        }
        let mut rax = [0; 8];
        let exit = ordinary_exit(Ok(VcpuExit::IoIn(port, &mut rax[..size])), devices);
        self.write(Field::Rax as usize, rax);
        exit
    }

    /// The rest of the buffer, from where the guest points. This page is at `address`.
    fn scratch(&self, address: u64) -> Result<VolatileSlice<'_>, Rule> {
        let start = self.valid(SCRATCH, "the scratch area")?.wrapping_sub(address) as usize;
        let rest = BUFFER.contains(&start).then(|| self.0.subslice(start, BUFFER.end - start).ok());
        rest.flatten().ok_or(Rule::BadGhcbField("scratch area"))
    }

    fn field(&self, field: Field, name: &'static str) -> Result<u64, Rule> {
        self.valid(field as usize, name)
    }

    fn valid(&self, offset: usize, name: &'static str) -> Result<u64, Rule> {
        if self.read::<u128>(ghcb::VALID_BITMAP) >> (offset / 8) & 1 == 0 {
            return Err(Rule::MissingGhcbField(name));
        }
        Ok(self.read(offset))
    }

    fn read<T: ByteValued>(&self, offset: usize) -> T {
        self.0.read_obj(offset).expect("every field lies within the page")
    }

    fn write<T: ByteValued>(&self, offset: usize, value: T) {
        self.0.write_obj(value, offset).expect("every field lies within the page");
    }
}
