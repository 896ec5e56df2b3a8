//! A stream of records and lists, cut into sealed frames that the host carries.

use alloc::vec::Vec;

use hushfire_protocol::mailbox::CHUNK_SIZE;
use hushfire_protocol::maintenance::Turn;
use hushfire_protocol::trust::{FrameKey, MAX_FRAME_DATA, Record};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::memory::{self, OutOfMemory};
use crate::refusal::Refusal;
use crate::{Machine, mailbox};

/// The sending end.
pub struct Writer<'a, M> {
    pub machine: &'a mut M,
    key: &'a mut FrameKey,
    /// It is encrypted here, since the tag is computed from the ciphertext.
    frame: Vec<u8>,
}

impl<'a, M: Machine> Writer<'a, M> {
    pub fn new(machine: &'a mut M, key: &'a mut FrameKey) -> Result<Self, OutOfMemory> {
        Ok(Self { machine, key, frame: memory::with_capacity(CHUNK_SIZE)? })
    }

    pub fn record(&mut self, record: &Record) -> Result<(), Refusal> {
        let bytes = record.to_bytes();
        self.bytes((bytes.len() as u32).as_bytes())?;
        self.bytes(&bytes)
    }

    pub fn list<T: IntoBytes + Immutable>(&mut self, items: &[T]) -> Result<(), Refusal> {
        self.bytes((items.len() as u64).as_bytes())?;
        self.bytes(items.as_bytes())
    }

    pub fn bytes(&mut self, mut bytes: &[u8]) -> Result<(), Refusal> {
        while !bytes.is_empty() {
            if self.frame.len() == MAX_FRAME_DATA {
                self.flush()?;
            }
            let (part, rest) = bytes.split_at(bytes.len().min(MAX_FRAME_DATA - self.frame.len()));
            self.frame.extend_from_slice(part);
            bytes = rest;
        }
        Ok(())
    }

    /// Sends a record, and all before it, at once.
    pub fn say(&mut self, record: &Record) -> Result<(), Refusal> {
        self.record(record)?;
        self.flush()
    }

    fn flush(&mut self) -> Result<(), Refusal> {
        self.key.seal(&mut self.frame);
        mailbox::turn(self.machine, Turn::Send, &self.frame)?;
        self.frame.clear();
        Ok(())
    }
}

/// The receiving end. It gives only bytes of frames that have been opened.
pub struct Reader<'a, M> {
    pub machine: &'a mut M,
    key: &'a mut FrameKey,
    frame: Vec<u8>,
    read: usize,
}

impl<'a, M: Machine> Reader<'a, M> {
    pub fn new(machine: &'a mut M, key: &'a mut FrameKey) -> Self {
        Self { machine, key, frame: Vec::new(), read: 0 }
    }

    pub fn record(&mut self) -> Result<Record, Refusal> {
        let mut len = 0_u32;
        self.bytes(len.as_mut_bytes())?;
        if len as usize > Record::MAX_SIZE {
            return Err(Refusal::State);
        }
        let mut bytes = memory::zeros(len as usize)?;
        self.bytes(&mut bytes)?;
        Ok(Record::parse(&bytes)?)
    }

    pub fn list<T: FromBytes + IntoBytes>(&mut self) -> Result<Vec<T>, Refusal> {
        let mut len = 0_u64;
        self.bytes(len.as_mut_bytes())?;
        // What has been read is kept in small allocations, which cannot fail gracefully.
        let items = T::new_vec_zeroed(len as usize).ok().filter(|_| self.machine.has_room());
        let mut items = items.ok_or(OutOfMemory)?;
        self.bytes(items.as_mut_bytes()).map(|()| items)
    }

    pub fn bytes(&mut self, mut bytes: &mut [u8]) -> Result<(), Refusal> {
        while !bytes.is_empty() {
            if self.read == self.frame.len() {
                mailbox::turn_into(self.machine, Turn::Receive, &[], &mut self.frame)?;
                self.key.open(&mut self.frame)?;
                self.read = 0;
            }
            let (part, rest) = bytes.split_at_mut(bytes.len().min(self.frame.len() - self.read));
            part.copy_from_slice(&self.frame[self.read..][..part.len()]);
            self.read += part.len();
            bytes = rest;
        }
        Ok(())
    }
}
