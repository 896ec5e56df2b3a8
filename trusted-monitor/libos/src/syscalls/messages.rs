//! `sendmsg` and `recvmsg`, which can carry open files to another process.

use alloc::rc::Rc;
use alloc::vec::Vec;

use linux_raw_sys::net::{MSG_CMSG_CLOEXEC, MSG_CTRUNC, MSG_PEEK, SCM_RIGHTS, SOL_SOCKET};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::Buffer;
use crate::descriptors::{Descriptor, OpenFile};
use crate::{Errno, Result, System};

/// `struct msghdr`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Message {
    name: Buffer,
    buffers: u64,
    count: u64,
    control: Buffer,
    flags: u64,
}

/// `struct cmsghdr`. Descriptors follow it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Control {
    len: u64,
    level_and_kind: [u32; 2],
}

const CONTROL_LEN: u64 = size_of::<Control>() as u64;
const RIGHTS: [u32; 2] = [SOL_SOCKET, SCM_RIGHTS];

impl System {
    pub(super) fn send_message(&mut self, descriptor: u64, address: u64, flags: u32) -> Result {
        let Message { buffers, count, control, .. } = self.memory.read(address)?;
        let files = self.files_in(control)?;
        self.socket(descriptor, |system, stream| {
            let len =
                system.vectored(buffers, count, |it, part, _| it.send(descriptor, part, flags))?;
            stream.enclose(files, len);
            Ok(len)
        })
    }

    /// Only one control message is understood, with descriptors.
    fn files_in(&self, control: Buffer) -> Result<Vec<Rc<OpenFile>>> {
        if control.len == 0 {
            return Ok(Vec::new());
        }
        let Control { len, level_and_kind } = self.memory.read(control.address)?;
        let is_all = (CONTROL_LEN..=control.len).contains(&len) && control.len - len < CONTROL_LEN;
        if level_and_kind != RIGHTS || !is_all {
            return Err(Errno::EOPNOTSUPP);
        }
        let numbers = self.memory.bytes(control.address + CONTROL_LEN, len - CONTROL_LEN)?;
        let file = |number: &[u8; 4]| self.descriptors.file(u32::from_le_bytes(*number).into());
        numbers.as_chunks().0.iter().map(file).collect()
    }

    pub(super) fn receive_message(&mut self, descriptor: u64, address: u64, flags: u32) -> Result {
        let mut message: Message = self.memory.read(address)?;
        // Peeking into a second buffer would see the first one's bytes again.
        let count = if flags & MSG_PEEK != 0 { message.count.min(1) } else { message.count };
        let receive = |it: &mut Self, part, _| it.receive(descriptor, part, flags, 0);
        self.socket(descriptor, |system, stream| {
            let len = system.vectored(message.buffers, count, receive)?;
            let (files, Buffer { address: control, len: room }) =
                (stream.take_enclosed(), message.control);
            let (sent, close_on_exec) = (files.len(), flags & MSG_CMSG_CLOEXEC != 0);
            let fitting = files.into_iter().take(room.saturating_sub(CONTROL_LEN) as usize / 4);
            let open = |file| system.descriptors.insert(0, Descriptor { file, close_on_exec });
            let numbers: Vec<_> = fitting.flat_map(open).map(|number| number as u32).collect();

            (message.name.len, message.control.len) = (0, 0);
            message.flags = if numbers.len() < sent { MSG_CTRUNC.into() } else { 0 };
            if !numbers.is_empty() {
                message.control.len = CONTROL_LEN + size_of_val(&numbers[..]) as u64;
                let header = Control { len: message.control.len, level_and_kind: RIGHTS };
                system
                    .memory
                    .write(control, &[header.as_bytes(), numbers.as_bytes()].concat()[..])?;
            }
            system.memory.write(address, &message).map(|_| len)
        })
    }
}
