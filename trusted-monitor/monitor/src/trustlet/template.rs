//! Templates: what trustlets are forked from, reset to, and parked against.

use super::{Registers, Trustlet};
use crate::Machine;
use crate::ending::Ending;
use crate::memory::{AddressSpace, Difference, OutOfMemory, UserAddress};

/// A trustlet that never runs again, so that others can share its memory.
pub struct Template(pub(super) Trustlet);

impl Template {
    /// A new trustlet, that is to become a template itself.
    pub fn derive(&self) -> Result<Trustlet, OutOfMemory> {
        Ok(self.start_in(self.0.space.fork(false)?))
    }

    /// The same in less memory, if it is small enough for that to be quick. It was derived from `base`.
    pub fn thinned(self, base: &Self) -> Self {
        const MOST_PAGES: usize = 1024;
        match self.0.space.thinned(&base.0.space, MOST_PAGES) {
            Some(space) => Self(Trustlet { space, ..self.0 }),
            None => self,
        }
    }

    /// A new trustlet for calls, with its own copy of the pages at `will_write`.
    pub fn fork(
        &self,
        machine: &mut impl Machine,
        will_write: &[UserAddress],
    ) -> Result<Trustlet, Ending> {
        let mut space = self.0.space.fork(true)?;
        space.prepare_to_write(machine, will_write)?;
        Ok(self.start_in(space))
    }

    /// Makes one of this template's forks as good as new, if that is cheaper than another fork.
    pub fn reset(&self, Trustlet { mut space, .. }: Trustlet) -> Option<Trustlet> {
        let clean = space.reset(&self.0.space);
        clean.then(|| self.start_in(space))
    }

    /// All the state of one of its forks, if that can be said in few words.
    pub fn park(&self, trustlet: &mut Trustlet) -> Option<Parked> {
        let difference = trustlet.space.difference(&self.0.space)?;
        Some(Parked { difference, registers: trustlet.registers.clone(), pid: trustlet.pid })
    }

    fn start_in(&self, space: AddressSpace) -> Trustlet {
        let Trustlet { registers, pid, ancestors: [parent, _], .. } = &self.0;
        Trustlet { space, registers: registers.clone(), pid: None, ancestors: [*pid, *parent] }
    }
}

/// A trustlet's state, without an address space.
pub struct Parked {
    pub(super) difference: Difference,
    pub(super) registers: Registers,
    pub(super) pid: Option<u64>,
}

impl Parked {
    /// Puts the state into a clean fork of the template that it was parked against.
    pub fn resume_in(
        &self,
        Trustlet { mut space, ancestors, .. }: Trustlet,
        machine: &mut impl Machine,
    ) -> Result<Trustlet, Ending> {
        self.difference.runs().try_for_each(|(at, bytes)| space.write(machine, at, bytes))?;
        Ok(Trustlet { space, registers: self.registers.clone(), pid: self.pid, ancestors })
    }
}
