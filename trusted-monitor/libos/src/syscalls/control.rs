//! Duplicating descriptors and changing their flags.

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{FIOCLEX, FIONBIO, FIONCLEX, FIONREAD};

use crate::descriptors::{Descriptor, Object};
use crate::{Errno, Result, System};

impl System {
    pub(super) fn duplicate(&mut self, from: u64, lowest: u32, close_on_exec: bool) -> Result {
        let file = self.descriptors.file(from)?;
        self.descriptors.insert(lowest, Descriptor { file, close_on_exec })
    }

    /// `dup3` if there are flags, and otherwise `dup2`.
    pub(super) fn duplicate_onto(&mut self, from: u64, to: u32, flags: Option<u32>) -> Result {
        let file = self.descriptors.file(from)?;
        if from as u32 == to {
            return if flags.is_some() { Err(Errno::EINVAL) } else { Ok(to.into()) };
        }
        let close_on_exec = flags.is_some_and(|flags| flags & O_CLOEXEC != 0);
        self.descriptors.replace(to, Descriptor { file, close_on_exec })
    }

    pub(super) fn close_range(&mut self, first: u32, last: u32, flags: u64) -> Result {
        if flags != 0 || first > last {
            return Err(Errno::EINVAL);
        }
        self.descriptors.close_range(first, last);
        Ok(0)
    }

    pub(super) fn control(&mut self, descriptor: u64, command: u32, argument: u64) -> Result {
        const CHANGEABLE: u32 = O_APPEND | O_NONBLOCK;
        let Descriptor { file, close_on_exec } = self.descriptors.entry(descriptor)?;
        match command {
            F_DUPFD | F_DUPFD_CLOEXEC => {
                return self.duplicate(descriptor, argument as u32, command == F_DUPFD_CLOEXEC);
            }
            F_GETFD => return Ok((*close_on_exec).into()),
            F_GETFL => return Ok(file.flags.get().into()),
            F_SETFD => *close_on_exec = argument as u32 & FD_CLOEXEC != 0,
            F_SETFL => {
                file.flags.update(|flags| flags & !CHANGEABLE | argument as u32 & CHANGEABLE)
            }
            F_GETLK | F_SETLK | F_SETLKW | F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW => {
                return self.lock_range(descriptor, command, argument);
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(0)
    }

    pub(super) fn control_device(
        &mut self,
        descriptor: u64,
        request: u32,
        argument: u64,
    ) -> Result {
        let Descriptor { file, close_on_exec } = self.descriptors.entry(descriptor)?;
        match (request, &file.object) {
            (FIOCLEX | FIONCLEX, _) => *close_on_exec = request == FIOCLEX,
            (FIONBIO, _) => {
                let flag = if self.memory.read::<u32>(argument)? != 0 { O_NONBLOCK } else { 0 };
                file.flags.update(|flags| flags & !O_NONBLOCK | flag);
            }
            (FIONREAD, Object::Stream(stream)) => {
                return self.memory.write(argument, &(stream.available() as u32));
            }
            _ => return Err(Errno::ENOTTY),
        }
        Ok(0)
    }
}
