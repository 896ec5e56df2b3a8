//! `execve`.

use alloc::vec::Vec;
use core::mem;

use linux_raw_sys::general::{S_IFREG, X_OK};

use super::attributes::permit;
use super::open::Path;
use crate::fs::Node;
use crate::memory::Layout;
use crate::threads::Threads;
use crate::{Context, Errno, Result, System};

/// The most bytes of arguments, and of variables. Both fit in the stack with their pointers.
const MAX_STRINGS: usize = 2 << 20;
/// How many scripts may name each other as their interpreter.
const MAX_SCRIPTS: usize = 4;

impl System {
    pub(super) fn execute(
        &mut self,
        context: &mut Context,
        path: Path,
        [arguments, environment]: [u64; 2],
    ) -> Result {
        let (mut arguments, environment) = (self.strings(arguments)?, self.strings(environment)?);
        if arguments.is_empty() {
            arguments.push(0);
        }
        let (mut file, mut name) = (self.node(path)?, self.memory.path(path.address)?);
        for scripts in 0.. {
            permit(&file, X_OK).and(file.is(S_IFREG).then_some(()).ok_or(Errno::EACCES))?;
            let bytes = self.whole_file(&file)?;
            let Some(command) = interpreter_of(&bytes) else { break };
            if scripts == MAX_SCRIPTS {
                return Err(Errno::ELOOP);
            }
            let further = arguments.splitn(2, |&byte| byte == 0).nth(1).unwrap_or_default();
            let words = command.iter().copied().filter(|it| !it.is_empty()).chain([&name[..]]);
            arguments =
                words.flat_map(|it| [it, &[0]]).chain([further]).flatten().copied().collect();
            name = command[0].into();
            file = self.files.resolve(&self.files.bearings.working_directory, &name, true)?;
        }
        let own_link = self.files.resolve(&self.files.root, b"/proc/self/exe", false);
        let program = own_link.and_then(|link| Ok((link.number(), self.path_to(&name)?))).ok();

        // In a span of its own, so that a failure leaves the old program whole.
        let new = Layout::empty(self.free_span());
        let old = mem::replace(&mut self.memory.layout, new);
        let first = self.load_program(&file);
        let first = first.and_then(|it| self.first_context(&it, &arguments, &environment));
        let new = mem::replace(&mut self.memory.layout, old);
        *context = first.inspect_err(|_| self.free_memory(&new))?;

        self.replace_memory(new);
        self.files.bearings.program = program;
        self.descriptors.close_for_exec();
        self.signals.forget_handlers();
        self.signals.pending = self.pending_signals();
        self.threads = Threads::new(self.threads.main, self.threads.current.blocked_signals);
        Ok(0)
    }

    /// The strings of an array, each with its zero byte.
    fn strings(&self, array: u64) -> Result<Vec<u8>> {
        let mut all = Vec::new();
        for index in (0..).take_while(|_| array != 0) {
            let address @ 1.. = self.memory.read_element(array, index)? else { break };
            let room = MAX_STRINGS.saturating_sub(all.len() + index as usize * size_of::<u64>());
            all.extend(self.memory.string(address, room)?.ok_or(Errno::E2BIG)?);
            all.push(0);
        }
        Ok(all)
    }

    /// The path of a file from the root, without links.
    fn path_to(&self, name: &[u8]) -> Result<Vec<u8>> {
        let place = self.files.locate(&self.files.bearings.working_directory, name, true)?;
        match &place.node {
            Some(node @ Node::Image(_)) => self.files.path_of(node),
            _ => Ok([self.files.path_of(&place.directory)?, place.name].join(&b'/')),
        }
    }
}

/// The program that a script's first line names, and its one argument, which may be empty.
fn interpreter_of(script: &[u8]) -> Option<[&[u8]; 2]> {
    let line = script.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?.trim_ascii();
    let end = line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len());
    Some([&line[..end], line[end..].trim_ascii()])
}
