//! Puts a function's files in its folder.
//!
//! They become scratch files that start as the bytes in the function's tree. So nothing is copied
//! until it is written, and a function can add files beside its own.

use alloc::rc::Rc;
use alloc::vec;
use core::cell::RefCell;

use hushfire_protocol::tree::{FUNCTION_FOLDER, Kind, Tree};

use hushfire_protocol::tunnel::SETTINGS_FILE;

use crate::fs::{Body, Inode, Node};
use crate::loader::first_string;
use crate::{Errno, Result, System};

const MALFORMED: &str = "the function's files are not a well-formed tree";

impl System {
    /// Unpacks the function, writes the name of the file with the handler to the `room` at
    /// `address`, and returns its length.
    pub(crate) fn install_function(&mut self, address: u64, room: u64) -> Result {
        let tree = self.unpack_function();
        let name = first_string(tree.arguments());
        let Some(name) = name.ok().filter(|it| it.len() as u64 <= room) else {
            self.exit(MALFORMED);
        };
        if tree.program().is_some() {
            self.exit("the function is an executable, and the zygote image is not for those");
        }
        self.memory.write(address, name)?;
        Ok(name.len() as u64)
    }

    /// Unpacks the step's input, and makes the folder the working directory.
    pub(crate) fn unpack_function(&mut self) -> Tree<'static> {
        let code = self.memory.machine.keep_input();
        self.input_read = code.len();
        let unpacked = Tree::open(code).ok_or(Errno::EINVAL).and_then(|tree| {
            let folder = self.files.resolve(&self.files.root, FUNCTION_FOLDER.as_bytes(), true)?;
            self.unpack(&tree, folder.scratch()?.clone())?;
            self.files.bearings.working_directory = folder;
            Ok(tree)
        });
        unpacked.unwrap_or_else(|_| self.exit(MALFORMED))
    }

    fn unpack(&self, tree: &Tree<'static>, folder: Rc<Inode>) -> Result<()> {
        let now = self.clock.unix();
        let mut unlisted = vec![(tree.root().ok_or(Errno::EINVAL)?, folder)];
        while let Some((source, directory)) = unlisted.pop() {
            for node in (0..).map_while(|index| tree.child(source, index)) {
                let body = match node.kind {
                    _ if source.id == 0 && node.name == SETTINGS_FILE.as_bytes() => continue,
                    Kind::File => Body::File(RefCell::new(tree.data(node).into())),
                    // Children come after their parent, which rules out a loop.
                    Kind::Directory if node.id > source.id => {
                        Body::directory(Node::Scratch(directory.clone()))
                    }
                    _ => return Err(Errno::EINVAL),
                };
                let inode = self.files.new_inode(body, 0o755, now);
                directory.attach(node.name, inode.clone(), now)?;
                if node.kind == Kind::Directory {
                    unlisted.push((node, inode));
                }
            }
        }
        Ok(())
    }
}
