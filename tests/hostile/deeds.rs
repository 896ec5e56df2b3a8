//! Delivers faults to a vCPU that is stopped. Each is counted here, once the guest will meet it.

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::ghcb::exit::{self, GUEST_REQUEST_BUSY};
use hushfire_protocol::ghcb::{Field, VALID_BITMAP, msr};
use hushfire_protocol::layout::{GHCB, GUEST_REQUEST, GUEST_RESPONSE, INCOMING};
use hushfire_protocol::mailbox::DEADLINE_VECTOR;
use hushfire_sev::{Rule, Step};
use zerocopy::IntoBytes;

use crate::cpu::{Cpu, Pause};
use crate::events::{Event, UNDEFINED_OPCODE, inject, ring};
use crate::scene::Scene;
use crate::tally::Fault;
use crate::trick::{Deed, Trick};

const PAGE: u64 = PAGE_SIZE as u64;
const INTERRUPTS_ON: u64 = 1 << 9;
/// Stands for the #VC at a page that is not valid: KVM drops a #VC whose delivery is interrupted.
/// The guest has one gate for both vectors.
const PAGE_NOT_VALIDATED: Event = Event::Exception(13, Some(0x404));

impl Cpu {
    /// Plans `trick` for the next entry.
    pub fn plan(&mut self, trick: Trick) {
        match trick.deed {
            Deed::Flip(address) if trick.moments.is_empty() => {
                return self.flip(address, Fault::Data);
            }
            Deed::FlipTwice(address) => self.flip(address, Fault::Data),
            _ => {}
        }
        self.trick = Some(trick);
    }

    pub fn commit(&mut self, deed: Deed) -> Option<Pause> {
        match deed {
            Deed::Flip(address) | Deed::FlipTwice(address) => {
                self.flip(address, Fault::BetweenReads)
            }
            Deed::Mark(field) => self.lie(INCOMING + field as u64, &[1], Fault::Mark),
            Deed::Tick(mark) => {
                mark.inspect(|&field| self.write(INCOMING + field as u64, &[1]));
                self.vcpu.inject_interrupt(DEADLINE_VECTOR).unwrap();
                self.delivered.push(Fault::Tick);
            }
            Deed::Inject(event) => {
                let fault = self.raise(event);
                self.delivered.push(fault);
            }
            Deed::Ghcb(offset, word) => {
                self.will_ring_again = offset == Field::ExitInfo1 as usize;
                self.lie(GHCB + offset as u64, word.as_bytes(), Fault::Ghcb);
            }
            Deed::TakePage { of_code } if ring(&self.vcpu) == 3 => {
                let registers = self.vcpu.fd().sync_regs().regs;
                let address = if of_code { registers.rip } else { registers.rsp };
                self.taken = self.hostile().take_away(address).map(|page| (page, address));
            }
            Deed::TakePage { .. } => {}
            Deed::Yield => return Some(Pause::Yielded),
        }
        None
    }

    /// The guest has touched the page that was taken. A host can leave nothing in its place, and
    /// the guest waits, or a page that is not valid, and it takes a #VC.
    pub fn miss_page(&mut self, address: u64, scene: &mut Scene) -> Option<Pause> {
        self.delivered.push(Fault::PageTaken);
        if scene.rules.can_inject {
            if scene.dice.bool() {
                let mut registers = self.vcpu.fd().get_sregs().unwrap();
                registers.cr2 = address;
                self.vcpu.fd().set_sregs(&registers).unwrap();
            }
            self.raise(PAGE_NOT_VALIDATED);
            return None;
        }
        // Software KVM cannot go back to such an access in ring 0.
        self.fatal_event = (ring(&self.vcpu) == 0).then_some(PAGE_NOT_VALIDATED);
        let rip = self.vcpu.fd().sync_regs().regs.rip;
        Some(if self.fatal_event.is_some() {
            Pause::Stopped(Rule::TouchedUnvalidated { rip }.into())
        } else {
            Pause::Yielded
        })
    }

    /// Lies in the answer to what the simulator has just served. `old_msr` is from before that.
    pub fn after_step(&mut self, step: &Step, old_msr: u64, scene: &mut Scene) {
        let msr = *self.hostile().ghcb_msr();
        match step {
            Step::Validated(pages) if scene.strikes(2) => {
                for _ in 0..8 {
                    let page = scene.dice.u64(pages.clone()) / PAGE * PAGE;
                    self.hostile().replay(page, scene.stale_pages.pop());
                }
                self.delivered.push(Fault::PageReplayed);
            }
            Step::Rescinded(pages) => {
                let page = scene.dice.u64(pages.clone()) / PAGE * PAGE;
                scene.stale_pages.push(self.hostile().keep(page));
                if scene.strikes(100) {
                    self.hostile().dodge_rescinding(pages);
                    self.delivered.push(Fault::PageSwapped);
                }
            }
            Step::Served
                if msr != old_msr
                    && msr & msr::CODE_MASK == msr::REGISTERED
                    && scene.strikes(30) =>
            {
                *self.hostile().ghcb_msr() ^= 1 << scene.dice.u32(..64);
                self.delivered.push(Fault::Ghcb);
            }
            Step::Served if self.has_asked_amd_sp() && scene.strikes(12) => {
                self.lie_for_amd_sp(scene)
            }
            _ => {}
        }
    }

    /// The guest marks no field as valid once it has seen the answer.
    fn has_asked_amd_sp(&self) -> bool {
        self.read(GHCB + Field::ExitCode as u64, 8) == exit::GUEST_REQUEST.as_bytes()
            && self.read(GHCB + VALID_BITMAP as u64, 16) != [0; 16]
    }

    fn lie_for_amd_sp(&mut self, scene: &mut Scene) {
        scene.has_lied_for_amd_sp = true;
        let result = GHCB + Field::ExitInfo2 as u64;
        match scene.dice.u8(..5) {
            0 => self.lie(result, GUEST_REQUEST_BUSY.as_bytes(), Fault::AmdSp),
            1 => self.lie(result, scene.dice.u64(1..).as_bytes(), Fault::AmdSp),
            2 => self.lie(GUEST_RESPONSE, &self.read(GUEST_REQUEST, PAGE_SIZE), Fault::AmdSp),
            _ => self.flip(GUEST_RESPONSE + scene.dice.u64(..160), Fault::AmdSp),
        }
    }

    fn raise(&mut self, event: Event) -> Fault {
        let (Event::Interrupt(vector) | Event::Exception(vector, _)) = event;
        let has_interrupts_on = self.vcpu.fd().sync_regs().regs.rflags & INTERRUPTS_ON != 0;
        let (fault, is_fatal) = match ring(&self.vcpu) {
            0 => (Fault::EventInRing0, true),
            _ if has_interrupts_on => (Fault::EventInFunction, false),
            // At a call to ring 0, a #UD does what the instruction would have done.
            _ => (Fault::EventInMonitor, vector != UNDEFINED_OPCODE),
        };
        self.fatal_event = self.fatal_event.or(is_fatal.then_some(event));
        inject(&self.vcpu, event);
        fault
    }

    fn flip(&mut self, address: u64, fault: Fault) {
        self.lie(address, &[self.read(address, 1)[0] ^ 1 << (address % 8)], fault);
    }

    fn lie(&mut self, address: u64, bytes: &[u8], fault: Fault) {
        self.write(address, bytes);
        self.delivered.push(fault);
    }
}
