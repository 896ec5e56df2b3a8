//! The monitor call that reaches a service's [volume](hushfire_protocol::volume).
//!
//! Blocks are sealed and checked here, so a wrong one can only abort. That a write has failed is
//! the host's word, and is passed on: a database has to outlive a full disk.

use hushfire_protocol::errand::{MAX_ERRAND_DATA, Verb};
use hushfire_protocol::volume::{MAX_BLOCK_SIZE, Order};
use zerocopy::{FromZeros, IntoBytes, TryFromBytes};

use super::{Task, Trustlet};
use crate::Machine;
use crate::ending::{Abort, Ending};
use crate::mailbox::errand;
use crate::memory::{self, UserAddress};

impl Trustlet {
    /// The host's number and the length of the answer, unless the call is refused.
    pub(super) fn use_volume(
        &mut self,
        machine: &mut impl Machine,
        task: &Task,
        [verb, order_address, address, len]: [u64; 4],
    ) -> Result<Option<(u32, usize)>, Ending> {
        let (address, len) = (UserAddress(address), len as usize);
        let may = task.reach.service.is_some() && !task.makes_template() && len <= MAX_BLOCK_SIZE;
        let verb = Verb::try_read_from_bytes((verb as u32).as_bytes()).ok();
        let Some(verb) = verb.filter(|_| may) else { return Ok(None) };
        let mut order = Order::new_zeroed();
        self.space.read(machine, UserAddress(order_address), order.as_mut_bytes())?;

        let (data, room) = match verb {
            Verb::Put => {
                let contents = self.copy(machine, address, len)?;
                (order.seal(&contents, machine).or(Err(Abort::Memory))?, 0)
            }
            Verb::Save | Verb::Saved => (self.copy(machine, address, len)?, 0),
            Verb::Get => (Default::default(), len + MAX_ERRAND_DATA - MAX_BLOCK_SIZE),
            Verb::Mount => (Default::default(), len),
            _ => return Ok(None),
        };
        let data = memory::concat(&[order.public().as_bytes(), &data], usize::MAX)?;
        let mut answer = memory::zeros(room)?;
        let (number, filled) = errand(machine, (verb, 0, 0), &data, &mut answer)?;
        let answer = match verb {
            Verb::Get => order.open(&mut answer[..filled]).ok().filter(|it| it.len() <= len),
            _ => Some(&mut answer[..filled]),
        };
        let answer = answer.ok_or(Abort::Volume)?;
        self.space.write(machine, address, answer)?;
        Ok(Some((if verb == Verb::Get { 0 } else { number }, answer.len())))
    }
}
