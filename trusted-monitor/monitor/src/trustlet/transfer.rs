//! Trustlets in a snapshot or a migration, in the form that [`Record`] describes.
//!
//! [`Record`]: hushfire_protocol::trust::Record

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{Parked, Registers, Template, Trustlet};
use crate::Machine;
use crate::frames::{Reader, Writer};
use crate::image::Image;
use crate::memory::{AddressSpace, Difference, OutOfMemory, Page};
use crate::refusal::Refusal;

impl Template {
    /// The base that a zygote is written on.
    pub fn blank(machine: &impl Machine, image: Arc<Image>) -> Result<Self, OutOfMemory> {
        Ok(Self(Trustlet::first(AddressSpace::new(machine.empty_tables()?, image), 0)))
    }

    /// The image that it runs on.
    pub fn image(&self) -> &Arc<Image> {
        self.0.space.image()
    }

    /// The bytes of memory that it does not share with what it was forked from.
    pub fn size(&self) -> u64 {
        self.0.space.size()
    }

    pub(crate) fn write(&self, base: &Self, out: &mut Writer<impl Machine>) -> Result<(), Refusal> {
        write_registers(&self.0.registers, self.0.pid, out)?;
        let delta = self.0.space.delta(&base.0.space)?;
        out.list(&delta.regions)?;
        out.list(&delta.discarded)?;
        out.list(&delta.written)?;
        delta.pages.iter().try_for_each(|page| out.bytes(&page.0))
    }

    /// The other end of [`Template::write`], with this as the base.
    pub(crate) fn read_next(&self, input: &mut Reader<impl Machine>) -> Result<Self, Refusal> {
        let mut trustlet = self.derive()?;
        trustlet.update(input).map(|()| Self(trustlet))
    }
}

impl Trustlet {
    /// Its state as it is now, which later steps leave alone.
    pub fn checkpoint(&mut self) -> Result<Template, OutOfMemory> {
        let (space, registers) = (self.space.checkpoint()?, self.registers.clone());
        Ok(Template(Self { space, registers, ..*self }))
    }

    /// The same as [`Template::read_next`], in place.
    pub(crate) fn update(&mut self, input: &mut Reader<impl Machine>) -> Result<(), Refusal> {
        (self.registers, self.pid) = read_registers(input)?;
        self.space.reshape(&input.list()?, &input.list()?)?.or(Err(Refusal::State))?;
        for address in input.list()? {
            let mut page = Page::zeroed()?;
            input.bytes(&mut page.0)?;
            self.space.place(address, page)?.or(Err(Refusal::State))?;
        }
        Ok(())
    }
}

impl Parked {
    /// The bytes of its words.
    pub fn size(&self) -> u64 {
        size_of_val(&*self.difference.words) as u64
    }

    pub(crate) fn write(&self, out: &mut Writer<impl Machine>) -> Result<(), Refusal> {
        write_registers(&self.registers, self.pid, out)?;
        out.list(&self.difference.runs)?;
        out.list(&self.difference.words)
    }

    /// Its runs are checked as they are written to a trustlet.
    pub(crate) fn read(input: &mut Reader<impl Machine>) -> Result<Self, Refusal> {
        let (registers, pid) = read_registers(input)?;
        let difference = Difference { runs: input.list()?, words: input.list()? };
        Ok(Self { difference, registers, pid })
    }
}

fn write_registers(
    registers: &Registers,
    pid: Option<u64>,
    out: &mut Writer<impl Machine>,
) -> Result<(), Refusal> {
    let mut registers = registers.clone();
    let (xsave, words) = registers.parts_mut();
    out.list(xsave)?;
    out.list(&words.map(|word| *word).chain([pid.unwrap_or(0)]).collect::<Vec<_>>())
}

fn read_registers(input: &mut Reader<impl Machine>) -> Result<(Registers, Option<u64>), Refusal> {
    let (area, values): (Vec<u8>, Vec<u64>) = (input.list()?, input.list()?);
    let (mut registers, mut values) = (Registers::new(0), values.into_iter());
    let (xsave, words) = registers.parts_mut();
    words.zip(&mut values).for_each(|(word, value)| *word = value);
    let (&[pid], true) = (values.as_slice(), area.len() == xsave.len()) else {
        return Err(Refusal::State);
    };
    xsave.copy_from_slice(&area);
    let pid = Some(pid).filter(|&pid| pid != 0);
    registers.can_be_loaded().then_some((registers, pid)).ok_or(Refusal::State)
}
