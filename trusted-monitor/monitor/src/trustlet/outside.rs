//! The monitor calls that reach outside the VM, as far as the deployment allows.
//!
//! A stored file is checked here, so the host can only abort its reader. A connection is the
//! host's: the function sees whatever the host says, and has to bring its own TLS.

use alloc::vec::Vec;

use hushfire_protocol::errand::{MAX_ERRAND_DATA, Verb};
use hushfire_protocol::trust::{Reference, StoreAccess};
use hushfire_protocol::trustlet::{Call, MAX_DATA_SIZE};
use zerocopy::{FromZeros, IntoBytes};

use super::{Task, Trustlet};
use crate::Machine;
use crate::ending::{Abort, Ending};
use crate::mailbox::errand;
use crate::memory::{self, UserAddress};

impl Trustlet {
    /// The call's result, unless it is refused.
    pub(super) fn reach(
        &mut self,
        machine: &mut impl Machine,
        task: &Task,
        call: Call,
        arguments @ [first, second, address, len]: [u64; 4],
    ) -> Result<Option<u64>, Ending> {
        let (address, len, reach) = (UserAddress(address), len as usize, task.reach);
        let endpoint = |index: u64| reach.endpoints.get(index as usize).map(|it| it.as_bytes());
        // Nothing that the host chooses may enter a template.
        let may_act = !task.makes_template();
        let may_talk = may_act && !reach.endpoints.is_empty() && len <= MAX_ERRAND_DATA;
        let (number, filled) = match call {
            Call::Fetch if reach.store >= StoreAccess::Read && len <= MAX_DATA_SIZE => {
                let mut reference = Reference::new_zeroed();
                self.space.read(machine, UserAddress(first), reference.as_mut_bytes())?;
                if reference.size() != len {
                    return Ok(None);
                }
                self.check_limit(task, len as u64)?;
                let mut sealed = fetch(machine, &reference)?;
                let contents = reference.open(&mut sealed).or(Err(Abort::Fetching))?;
                self.space.write(machine, address, contents)?;
                (0, 0)
            }
            Call::Store if may_act && reach.store == StoreAccess::Write && len <= MAX_DATA_SIZE => {
                let contents = self.copy(machine, address, len)?;
                let reference = store(machine, contents)?;
                self.space.write(machine, UserAddress(first), reference.as_bytes())?;
                (0, 0)
            }
            Call::Endpoint if let Some(name) = endpoint(first).filter(|it| it.len() <= len) => {
                self.space.write(machine, address, name)?;
                (0, name.len())
            }
            Call::Connect if let Some(name) = endpoint(second).filter(|_| may_talk) => {
                errand(machine, (Verb::Connect, first, 0), name, &mut [])?
            }
            Call::Send if may_talk => {
                let data = self.copy(machine, address, len)?;
                errand(machine, (Verb::Send, first, 0), &data, &mut [])?
            }
            Call::Receive if may_talk => {
                let mut data = memory::zeros(len)?;
                let answer = errand(machine, (Verb::Receive, first, second), &[], &mut data)?;
                self.space.write(machine, address, &data[..answer.1])?;
                answer
            }
            Call::Close if may_talk => errand(machine, (Verb::Close, first, 0), &[], &mut [])?,
            Call::Volume if let Some(answer) = self.use_volume(machine, task, arguments)? => answer,
            _ => return Ok(None),
        };
        Ok(Some(u64::from(number) << 32 | filled as u64))
    }

    pub(super) fn copy(
        &mut self,
        machine: &mut impl Machine,
        address: UserAddress,
        len: usize,
    ) -> Result<Vec<u8>, Ending> {
        let mut bytes = memory::zeros(len)?;
        self.space.read(machine, address, &mut bytes)?;
        Ok(bytes)
    }
}

fn fetch(machine: &mut impl Machine, reference: &Reference) -> Result<Vec<u8>, Abort> {
    let (mut sealed, mut len) = (memory::zeros(reference.sealed_bound())?, 0);
    for part in sealed.chunks_mut(MAX_ERRAND_DATA) {
        let (_, filled) = errand(machine, (Verb::Read, 0, len as u64), &reference.id(), part)?;
        len += filled;
        if filled < part.len() {
            break;
        }
    }
    sealed.truncate(len);
    Ok(sealed)
}

fn store(machine: &mut impl Machine, contents: Vec<u8>) -> Result<Reference, Abort> {
    let (reference, sealed) = Reference::seal(&contents, machine).or(Err(Abort::Memory))?;
    drop(contents);
    let (id, writes) = (reference.id(), sealed.chunks(MAX_ERRAND_DATA));
    for (verb, data) in writes.map(|part| (Verb::Write, part)).chain([(Verb::Commit, &id[..])]) {
        if let (error @ 1.., _) = errand(machine, (verb, 0, 0), data, &mut [])? {
            return Err(Abort::Storing(error));
        }
    }
    Ok(reference)
}
