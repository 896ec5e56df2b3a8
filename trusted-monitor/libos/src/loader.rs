//! Starts a program as `execve` would: maps it and its loader, and builds its stack.

use alloc::borrow::Cow;
use alloc::vec::Vec;
use core::ffi::CStr;

use elf::ElfBytes;
use elf::abi::{EM_X86_64, ET_DYN, PF_R, PF_W, PF_X, PT_INTERP, PT_LOAD};
use elf::endian::LittleEndian;
use elf::segment::ProgramHeader;
use hushfire_protocol::trustlet::{EXECUTE, READ, WRITE};
use linux_raw_sys::auxvec::*;
use rand_core::Rng;
use zerocopy::IntoBytes;

use crate::abi::USER_ID;
use crate::fs::{Node, WHOLE_FILE};
use crate::memory::{Origin, PAGE, PRIVATE, Region, pages};
use crate::{Context, Errno, Result, System};

pub const STACK_SIZE: u64 = 8 << 20;
pub const CLOCK_TICKS_PER_SECOND: u64 = 100;
/// Where a position-independent program goes: where the others are linked.
const PROGRAM_BASE: u64 = 4 << 20;

/// A program that is mapped, and has yet to get its arguments.
pub struct Loaded {
    program: Mapped,
    loader: Option<Mapped>,
    stack_top: u64,
}

/// An ELF file in memory.
struct Mapped {
    bias: u64,
    end: u64,
    entry: u64,
    headers: u64,
    header_count: u64,
    interpreter: Option<Vec<u8>>,
}

impl System {
    pub(crate) fn load_program(&mut self, file: &Node) -> Result<Loaded> {
        let stack = self.memory.find_room(STACK_SIZE)?;
        self.memory.map(stack.clone(), Region::DATA)?;

        let program = self.map_elf(file, Some(PROGRAM_BASE))?;
        self.memory.start_heap(program.end)?;
        let loader = program.interpreter.as_ref().map(|path| {
            let loader = self.files.resolve(&self.files.bearings.working_directory, path, true)?;
            self.map_elf(&loader, None)
        });
        Ok(Loaded { program, loader: loader.transpose()?, stack_top: stack.end })
    }

    /// Builds the stack, which holds random bytes, and returns the program's first registers.
    /// Each argument and variable ends in a zero byte.
    pub(crate) fn first_context(
        &mut self,
        loaded: &Loaded,
        arguments: &[u8],
        environment: &[u8],
    ) -> Result<Context> {
        let rsp = self.build_stack(loaded, [arguments, environment])?;
        Ok(Context::new(loaded.loader.as_ref().unwrap_or(&loaded.program).entry, rsp))
    }

    /// All the bytes of a regular file.
    pub(crate) fn whole_file(&mut self, file: &Node) -> Result<Cow<'static, [u8]>> {
        match file {
            Node::Image(node) => Ok(self.files.tree.data(*node).into()),
            Node::Scratch(inode) => {
                self.recall(inode, WHOLE_FILE)?;
                self.mirrors.save(&mut self.memory, inode, &WHOLE_FILE)?;
                inode.contents()?.whole()
            }
        }
    }

    /// Maps a file where it is linked or, if it can go anywhere, at `base` or in any room.
    fn map_elf(&mut self, file: &Node, base: Option<u64>) -> Result<Mapped> {
        let bytes = self.whole_file(file)?;
        let elf = ElfBytes::<LittleEndian>::minimal_parse(&bytes).ok();
        let elf = elf.filter(|elf| elf.ehdr.e_machine == EM_X86_64).ok_or(Errno::ENOEXEC)?;
        let segments = elf.segments().ok_or(Errno::ENOEXEC)?;
        let loads = || segments.iter().filter(|segment| segment.p_type == PT_LOAD);
        let first = loads().next().ok_or(Errno::ENOEXEC)?;
        let span = loads().map(|it| it.p_vaddr.saturating_add(it.p_memsz)).max().unwrap_or(0);
        let bias = match (elf.ehdr.e_type, base) {
            (ET_DYN, Some(base)) => base,
            (ET_DYN, None) => self.memory.find_room(span)?.start,
            _ => 0,
        };
        let entry = bias.saturating_add(elf.ehdr.e_entry);
        if !PRIVATE.contains(&entry) {
            return Err(Errno::ENOEXEC);
        }
        for segment in loads() {
            elf.segment_data(&segment).map_err(|_| Errno::ENOEXEC)?;
            self.map_segment(&segment, bias, file)?;
        }
        let interpreter = segments.iter().find(|segment| segment.p_type == PT_INTERP);
        let interpreter =
            interpreter.map(|it| first_string(elf.segment_data(&it).unwrap_or_default()));
        Ok(Mapped {
            bias,
            end: (bias + span).next_multiple_of(PAGE),
            entry,
            headers: (bias + first.p_vaddr + elf.ehdr.e_phoff).wrapping_sub(first.p_offset),
            header_count: elf.ehdr.e_phnum.into(),
            interpreter: interpreter.transpose()?.map(Vec::from),
        })
    }

    fn map_segment(&mut self, segment: &ProgramHeader, bias: u64, file: &Node) -> Result<()> {
        let lead = segment.p_vaddr % PAGE;
        if segment.p_offset % PAGE != lead || segment.p_filesz > segment.p_memsz {
            return Err(Errno::ENOEXEC);
        }
        let start = bias.saturating_add(segment.p_vaddr - lead);
        let range = pages(start, segment.p_memsz.saturating_add(lead))?;
        if range.end > PRIVATE.end {
            return Err(Errno::ENOEXEC);
        }
        let permissions = [(PF_R, READ), (PF_W, WRITE), (PF_X, EXECUTE)]
            .map(|(flag, permission)| if segment.p_flags & flag != 0 { permission } else { 0 });
        let (permissions, len) = (permissions.iter().sum(), lead + segment.p_filesz);
        let stored = start..start + len.next_multiple_of(PAGE);
        self.memory.map(stored.end..range.end, Region { permissions, origin: Origin::Zeros })?;
        if !stored.is_empty() {
            self.map_file(stored.clone(), permissions, file, segment.p_offset - lead)?;
        }
        if segment.p_memsz > segment.p_filesz {
            // The zeroed data starts inside the last page that comes from the file.
            self.memory.bytes_mut(start + len, stored.end - start - len)?.fill(0);
        }
        Ok(())
    }

    /// Lays out the stack of the System V ABI, section 3.4.1, and returns its pointer.
    fn build_stack(&mut self, loaded: &Loaded, strings: [&[u8]; 2]) -> Result {
        let (Loaded { program, loader, .. }, mut top) = (loaded, loaded.stack_top);
        let (mut random, loader_base) = ([0; 16], loader.as_ref().map_or(0, |it| it.bias));
        self.random.fill_bytes(&mut random);
        let mut push = |bytes: &[u8]| {
            top = top.saturating_sub(bytes.len() as u64) & !15;
            self.memory.write(top, bytes).map(|_| top)
        };
        // In one piece, which programs that set their title count on.
        let mut next = push(&strings.concat())?;
        let [arguments, environment] = strings.map(|strings| {
            let lens = strings.split_inclusive(|&byte| byte == 0).map(|it| it.len() as u64);
            lens.map(|len| (next, next += len).0).collect::<Vec<_>>()
        });
        let auxiliary = [
            (AT_PHDR, program.headers),
            (AT_PHENT, size_of::<elf::segment::Elf64_Phdr>() as u64),
            (AT_PHNUM, program.header_count),
            (AT_ENTRY, program.entry),
            (AT_BASE, loader_base),
            (AT_SYSINFO_EHDR, self.vdso),
            (AT_PAGESZ, PAGE),
            (AT_CLKTCK, CLOCK_TICKS_PER_SECOND),
            (AT_UID, USER_ID.into()),
            (AT_EUID, USER_ID.into()),
            (AT_GID, USER_ID.into()),
            (AT_EGID, USER_ID.into()),
            (AT_SECURE, 0),
            (AT_RANDOM, push(&random)?),
            (AT_EXECFN, arguments[0]),
            (AT_NULL, 0),
        ]
        .map(|(key, value)| [key.into(), value]);
        let count = [arguments.len() as u64];
        push(
            [&count, &arguments[..], &[0], &environment, &[0], auxiliary.as_flattened()]
                .concat()
                .as_bytes(),
        )
    }
}

pub fn first_string(bytes: &[u8]) -> Result<&[u8]> {
    CStr::from_bytes_until_nul(bytes).map(CStr::to_bytes).map_err(|_| Errno::ENOEXEC)
}
