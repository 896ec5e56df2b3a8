//! Adding, removing and moving names in scratch directories.

use alloc::rc::Rc;

use linux_raw_sys::general::{AT_SYMLINK_FOLLOW, RENAME_NOREPLACE, S_IFDIR, W_OK};

use super::attributes::permit;
use super::open::Path;
use crate::fs::{Body, Inode, Node, Place};
use crate::{Errno, Result, System};

/// The place's directory, if its entries may change.
fn writable(place: &Place) -> Result<&Rc<Inode>> {
    permit(&place.directory, W_OK)?;
    place.directory.scratch()
}

/// Checks that `node` can be removed by a call that expects a `directory`, or expects none.
fn check_removable(node: &Node, directory: bool) -> Result<()> {
    match (node.is(S_IFDIR), directory) {
        (false, false) => Ok(()),
        (false, true) => Err(Errno::ENOTDIR),
        (true, false) => Err(Errno::EISDIR),
        (true, true) if node.scratch()?.directory()?.entries.is_empty() => Ok(()),
        (true, true) => Err(Errno::ENOTEMPTY),
    }
}

impl System {
    pub(super) fn create(&mut self, place: &Place, body: Body, permissions: u32) -> Result<Node> {
        let inode = self.files.new_inode(body, permissions, self.clock.unix());
        self.name(place, &inode)?;
        if place.directory.is_durable() {
            self.add_to_volume(&inode);
        }
        Ok(Node::Scratch(inode))
    }

    fn name(&mut self, place: &Place, inode: &Rc<Inode>) -> Result<()> {
        if place.node.is_some() {
            return Err(Errno::EEXIST);
        }
        writable(place)?.attach(&place.name, inode.clone(), self.clock.unix())
    }

    pub(super) fn make_directory(&mut self, path: Path, mode: u32) -> Result {
        let place = self.place(path, false)?;
        self.create(
            &place,
            Body::directory(place.directory.clone()),
            mode & !self.files.bearings.umask,
        )?;
        Ok(0)
    }

    pub(super) fn make_symbolic_link(&mut self, target: u64, path: Path) -> Result {
        let target = Some(self.memory.path(target)?).filter(|target| !target.is_empty());
        self.create(&self.place(path, false)?, Body::Link(target.ok_or(Errno::ENOENT)?), 0o777)?;
        Ok(0)
    }

    pub(super) fn link(&mut self, from: Path, to: Path) -> Result {
        match self.place(from, from.flags & AT_SYMLINK_FOLLOW != 0)?.node.ok_or(Errno::ENOENT)? {
            node if node.is(S_IFDIR) => Err(Errno::EPERM),
            Node::Image(_) => Err(Errno::EXDEV),
            Node::Scratch(inode) => match self.place(to, false)? {
                // A catalogue gives each file one name.
                to if to.directory.is_durable() || inode.is_durable.get() => Err(Errno::EPERM),
                to => self.name(&to, &inode).map(|()| 0),
            },
        }
    }

    pub(super) fn remove(&mut self, path: Path, directory: bool) -> Result {
        let place = self.place(path, false)?;
        check_removable(place.node.as_ref().ok_or(Errno::ENOENT)?, directory)?;
        writable(&place)?.detach(&place.name, self.clock.unix())?;
        Ok(0)
    }

    pub(super) fn rename(&mut self, from: Path, to: Path, flags: u32) -> Result {
        let (from, to) = (self.place(from, false)?, self.place(to, false)?);
        let node = from.node.as_ref().ok_or(Errno::ENOENT)?;
        let (source, target) = (writable(&from)?, writable(&to)?);
        target.directory()?.parent.as_ref().ok_or(Errno::ENOENT)?;
        if source.is_durable != target.is_durable {
            return Err(Errno::EXDEV);
        }
        let is_dots = |place: &Place| matches!(&place.name[..], b"." | b"..");
        if flags & !RENAME_NOREPLACE != 0
            || is_dots(&from)
            || is_dots(&to)
            || self.is_within(&to.directory, node)?
        {
            return Err(Errno::EINVAL);
        }
        let now = self.clock.unix();
        match &to.node {
            Some(_) if flags == RENAME_NOREPLACE => return Err(Errno::EEXIST),
            Some(old) if old.number() == node.number() => return Ok(0),
            Some(old) => {
                check_removable(old, node.is(S_IFDIR))?;
                target.detach(&to.name, now)?;
            }
            None => {}
        }
        target.attach(&to.name, source.detach(&from.name, now)?, now)?;
        Ok(0)
    }

    fn is_within(&self, directory: &Node, ancestor: &Node) -> Result<bool> {
        let mut at = Some(directory.clone());
        while let Some(directory @ Node::Scratch(_)) = at {
            if directory.number() == ancestor.number() {
                return Ok(true);
            }
            at = self.files.child(&directory, b"..")?;
        }
        Ok(false)
    }
}
