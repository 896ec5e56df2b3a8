//! The VMGEXIT instruction, served as KVM serves it (Linux, arch/x86/kvm/svm/sev.c).
//!
//! Where KVM hands the guest an error or ignores it, the simulator stops the VM.

use hushfire_protocol::ghcb::{self, Field, exit, msr};
use hushfire_protocol::guest_message::GuestMessage;
use hushfire_protocol::layout::SIMULATED_C_BIT;
use vm_memory::{ByteValued, Bytes, VolatileSlice};
use zerocopy::{FromZeros, IntoBytes};

use super::{Machine, Rule};
use crate::vcpu::ReadPort;
use crate::{Exit, PAGE, RunError};

const INFO_REQUEST: u64 = 0x002;
const PAGE_STATE_REQUEST: u64 = 0x014;
const PAGE_STATE_RESPONSE: u64 = 0x015;
/// The highest and lowest protocol version, and the C-bit. It is also the MSR's value at launch.
const INFO_RESPONSE: u64 =
    (ghcb::VERSION as u64) << 48 | 1 << 32 | (SIMULATED_C_BIT as u64) << 24 | 0x001;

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
    /// Executes the instruction. `Some` if it is the VMM's to serve.
    pub fn vmgexit(
        &mut self,
        state: &mut GhcbState,
        read_port: ReadPort,
    ) -> Result<Option<Exit>, RunError> {
        let (code, argument) = (state.msr & msr::CODE_MASK, state.msr & !msr::CODE_MASK);
        state.msr = match code {
            0 if state.registered == Some(argument) => {
                return Ok(self.serve_page(argument, read_port)?);
            }
            0 => return Err(Rule::UnregisteredGhcb(argument).into()),
            INFO_REQUEST => INFO_RESPONSE,
            msr::REGISTER => {
                state.registered = Some(argument);
                argument | msr::REGISTERED
            }
            PAGE_STATE_REQUEST if matches!(argument >> 52, 1 | 2) => {
                self.common.tally.page_state_changes.add(1);
                self.memory.set_shared(argument % (1 << 52), argument >> 52 == 2)?;
                PAGE_STATE_RESPONSE
            }
            msr::TERMINATE => return Err(RunError::terminated(state.msr, &self.common.part_names)),
            _ => return Err(Rule::UnknownGhcbRequest(state.msr).into()),
        };
        Ok(None)
    }

    fn serve_page(&mut self, address: u64, read_port: ReadPort) -> Result<Option<Exit>, Rule> {
        let page = GhcbPage(self.memory.shared(address)?);
        if page.read::<u32>(ghcb::USAGE) != 0 {
            return Err(Rule::BadGhcbField("usage"));
        }
        let code = page.field(Field::ExitCode, "the exit code")?;
        let info1 = page.field(Field::ExitInfo1, "exit info 1")?;
        let info2 = page.field(Field::ExitInfo2, "exit info 2")?;

        let exit = match code {
            exit::PORT_IO => Some(page.port_io(info1, read_port)?),
            exit::GUEST_REQUEST => {
                if info1 == info2 || !(info1 | info2).is_multiple_of(PAGE) {
                    return Err(Rule::BadGhcbField("pair of message pages"));
                }
                let (request, response) = (self.memory.shared(info1)?, self.memory.shared(info2)?);
                let mut message = GuestMessage::new_zeroed();
                request.copy_to(message.as_mut_bytes());
                self.common.tally.amd_sp_commands.add(1);
                response.copy_from(self.amd_sp.answer(message)?.as_bytes());
                None
            }
            _ => return Err(Rule::UnknownGhcbRequest(code)),
        };
        page.write(Field::ExitInfo1 as usize, 0u64);
        page.write(Field::ExitInfo2 as usize, 0u64);
        page.write(ghcb::VALID_BITMAP, VALID_IN_ANSWER);
        Ok(exit)
    }
}

struct GhcbPage<'a>(VolatileSlice<'a>);

impl GhcbPage<'_> {
    /// `info` is laid out as for an IOIO intercept (AMD APM volume 2, section 15.10.2).
    fn port_io(&self, info: u64, read_port: ReadPort) -> Result<Exit, Rule> {
        let (is_read, is_string, size) = (info & 1 != 0, info & 4 != 0, info >> 4 & 7);
        if is_string || !size.is_power_of_two() {
            return Err(Rule::BadGhcbField("kind of port access"));
        }
        let (port, all_ones) = ((info >> 16) as u16, (1 << (8 * size)) - 1);
        if is_read {
            self.write::<u64>(Field::Rax as usize, u64::from(read_port(port)) & all_ones);
            return Ok(Exit::PortRead { port });
        }
        Ok(Exit::PortWrite { port, value: (self.field(Field::Rax, "RAX")? & all_ones) as u32 })
    }

    fn field(&self, field: Field, name: &'static str) -> Result<u64, Rule> {
        if self.read::<u128>(ghcb::VALID_BITMAP) & field.valid_bit() == 0 {
            return Err(Rule::MissingGhcbField(name));
        }
        Ok(self.read(field as usize))
    }

    fn read<T: ByteValued>(&self, offset: usize) -> T {
        self.0.read_obj(offset).expect("every field lies within the page")
    }

    fn write<T: ByteValued>(&self, offset: usize, value: T) {
        self.0.write_obj(value, offset).expect("every field lies within the page");
    }
}
