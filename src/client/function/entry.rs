//! Which of a function's files is its entry, and so what kind of function it is.

use std::fmt;
use std::path::Path;

use elf::abi::ELFMAGIC;
use hushfire_protocol::tree::{EXECUTABLE, Tree};
use hushfire_protocol::trust::Function;

use crate::files::Files;

/// The handler is in the first of these that a folder has.
pub const PYTHON_NAMES: [&str; 6] =
    ["function.py", "lambda_function.py", "handler.py", "main.py", "app.py", "__main__.py"];
const SCRIPT_STEMS: [&str; 5] = ["index", "handler", "function", "main", "app"];
const SCRIPT_EXTENSIONS: [&str; 3] = ["js", "mjs", "cjs"];

/// What a function is written in, as far as its image is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// It runs on CPython.
    Python,
    /// It runs on Node.js.
    JavaScript,
    /// It runs by itself.
    Executable,
}

impl Language {
    /// That of `function`.
    pub fn of(function: &Function) -> Self {
        let entry = Tree::open(function.code()).and_then(|it| it.entry());
        if program_of(function).is_some() {
            Self::Executable
        } else if entry.is_some_and(|file| is_script(&String::from_utf8_lossy(file.name))) {
            Self::JavaScript
        } else {
            Self::Python
        }
    }
}

impl fmt::Display for Language {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Python => "Python",
            Self::JavaScript => "JavaScript",
            Self::Executable => "an executable",
        })
    }
}

/// The name of the file to start from.
pub fn entry(files: &Files) -> Option<&str> {
    let sources = files.iter().filter(|(_, content)| content.file_len().is_some());
    let names = sources.filter_map(|(path, _)| path.to_str()).filter(|it| !it.contains('/'));
    let only_or_first = |is_candidate: fn(&str) -> bool, preferred: &[String]| {
        let candidates: Vec<_> = names.clone().filter(|it| is_candidate(it)).collect();
        match candidates[..] {
            [only] => Some(only),
            _ => preferred.iter().find_map(|name| candidates.iter().copied().find(|it| it == name)),
        }
    };
    let script_names = SCRIPT_STEMS.map(|stem| SCRIPT_EXTENSIONS.map(|it| format!("{stem}.{it}")));
    only_or_first(|it| it.ends_with(".py"), &PYTHON_NAMES.map(String::from))
        .or_else(|| only_or_first(|it| it == EXECUTABLE, &[]))
        .or_else(|| only_or_first(is_script, script_names.as_flattened()))
}

/// The name under which a function's only file is sealed.
pub fn name_for(path: &Path, bytes: &[u8]) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match name.rsplit_once('.') {
        _ if bytes.starts_with(&ELFMAGIC) => EXECUTABLE.into(),
        // Node.js knows a script by its extension, in lower case only.
        Some((stem, extension)) if is_script(&name.to_ascii_lowercase()) => {
            format!("{stem}.{}", extension.to_ascii_lowercase())
        }
        _ => name.into(),
    }
}

fn is_script(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| SCRIPT_EXTENSIONS.contains(&extension))
}

/// The function's files and its program, if it is an executable.
pub fn program_of(function: &Function) -> Option<(Tree<'_>, &[u8])> {
    let tree = Tree::open(function.code())?;
    let is_named_so = tree.entry()?.name == EXECUTABLE.as_bytes();
    tree.program().filter(|_| is_named_so).map(|program| (tree, program))
}
