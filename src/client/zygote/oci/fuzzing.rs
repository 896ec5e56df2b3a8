//! The way in for a fuzz target. A whole build would run the image's interpreter.

use std::path::Component;

use hushfire_protocol::tree::Kind;

use super::layers::Layers;
use crate::files::Content;

/// Stacks these archives, and says whether they were accepted.
///
/// # Panics
/// If laying the files out could write beyond their root.
pub fn stack(archives: &[Vec<u8>]) -> bool {
    let scratch = tempfile::tempdir().unwrap();
    let mut layers = Layers::new(scratch.path().join("files")).unwrap();
    if archives.iter().any(|it| layers.apply(&it[..]).is_err()) {
        return false;
    }
    let is_directory = |it| matches!(layers.files.get(it), Some(Content::Empty(Kind::Directory)));
    for path in layers.files.keys() {
        assert!(path.is_absolute() && path.components().all(|it| it != Component::ParentDir));
        assert!(is_directory(path.parent().unwrap_or(path)), "{path:?}");
    }
    true
}
