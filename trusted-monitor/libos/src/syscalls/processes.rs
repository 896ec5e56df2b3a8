//! Ending a process, waiting for one, and process groups.

use linux_raw_sys::general::{P_ALL, P_PGID, P_PID, WNOHANG, WNOWAIT, rusage};
use zerocopy::FromZeros;

use crate::family::{Fate, Identity};
use crate::signals::Info;
use crate::{BLOCKED_RESTARTABLE, Errno, Result, System};

impl System {
    pub(crate) fn exit_process(&mut self, status: u8) -> Result {
        self.fate = Some(Fate::Exited(status));
        Ok(0)
    }

    /// `wait4`.
    pub(super) fn wait_for_status(
        &mut self,
        target: i32,
        address: u64,
        options: u32,
        usage: u64,
    ) -> Result {
        let Some((pid, fate)) = self.reap(target, options & WNOHANG, usage)? else { return Ok(0) };
        let status = match fate {
            Fate::Exited(status) => u32::from(status) << 8,
            Fate::Killed(signal) => signal,
        };
        self.memory.write_optional(address, &status)?;
        Ok(pid.into())
    }

    /// `waitid`.
    pub(super) fn wait_for_info(
        &mut self,
        (kind, id): (u32, i32),
        address: u64,
        options: u32,
        usage: u64,
    ) -> Result {
        let target = match (kind, id) {
            (P_ALL, _) => -1,
            (P_PID, 1..) => id,
            (P_PGID, 0..) => -id,
            _ => return Err(Errno::EINVAL),
        };
        let ended = self.reap(target, options, usage)?;
        let info = ended.map_or(Info::new_zeroed(), |(pid, fate)| Info::of_child(pid, fate));
        self.memory.write_optional(address, &info)
    }

    /// A child that has ended. Processes are never stopped, and their time is not told apart.
    fn reap(&mut self, target: i32, options: u32, usage: u64) -> Result<Option<(u32, Fate)>> {
        let (waiter, family) = (self.identity, &mut self.family);
        let is_wanted = |it: &Identity| it.parent == waiter.pid && waiter.names(target, it);
        let Some(index) = family.ended.iter().position(|(it, _)| is_wanted(it)) else {
            return match family.others.iter().any(|it| is_wanted(&it.identity)) {
                false => Err(Errno::ECHILD),
                true if options & WNOHANG == 0 => Err(BLOCKED_RESTARTABLE),
                // The caller may do nothing but ask again.
                true => self.yield_turn().map(|_| None),
            };
        };
        let (child, fate) =
            if options & WNOWAIT == 0 { family.ended.remove(index) } else { family.ended[index] };
        self.memory.write_optional(usage, &[0u8; size_of::<rusage>()])?;
        Ok(Some((child.pid, fate)))
    }

    /// The process with this pid. Zero names the caller.
    pub(super) fn process(&mut self, pid: u64) -> Result<&mut Identity> {
        let mut all = self.processes().map(|(identity, ..)| identity);
        all.find(|it| [0, it.pid].contains(&(pid as u32))).ok_or(Errno::ESRCH)
    }

    pub(super) fn set_group(&mut self, pid: u64, group: u32) -> Result {
        let process = self.process(pid)?;
        if process.session == process.pid {
            return Err(Errno::EPERM);
        }
        process.group = if group == 0 { process.pid } else { group };
        Ok(0)
    }

    pub(super) fn start_session(&mut self) -> Result {
        let Identity { pid, group, session, .. } = &mut self.identity;
        if group == pid {
            return Err(Errno::EPERM);
        }
        (*group, *session) = (*pid, *pid);
        Ok((*pid).into())
    }
}
