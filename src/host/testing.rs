//! For the tests and benchmarks of every crate, which do not all run on every host.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{fs, thread};

/// Says that the running test is skipped. Unlike `eprintln!`, this is shown when the test passes.
pub fn skip(why: impl Display) {
    let line = format!("SKIPPED {}: {why}\n", thread::current().name().unwrap_or_default());
    io::stderr().write_all(line.as_bytes()).expect("standard error is open");
}

/// Whether this is the lab, whose machine-wide settings a test may change.
pub fn is_lab() -> bool {
    let arguments = fs::read_to_string("/proc/cmdline").unwrap_or_default();
    arguments.split_whitespace().any(|argument| argument == "hushfire.lab")
}

/// Fills `folder` with links to the function in `example` and to its model, which is cached.
pub fn lay_out_embedding_example(example: &Path, folder: &Path) -> io::Result<()> {
    const MODEL: &str = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main";
    let cache = crate::cache_directory().ok_or(io::Error::other("there is no cache directory"))?;
    symlink(example.join("function.py"), folder.join("function.py"))?;
    for (source, name) in [("onnx/model.onnx", "model.onnx"), ("tokenizer.json", "tokenizer.json")]
    {
        let path = cache.join("all-MiniLM-L6-v2").join(source);
        if !path.exists() {
            let (url, partial) = (format!("{MODEL}/{source}"), path.with_extension("partial"));
            let mut curl = Command::new("curl");
            if !curl
                .args(["-sSfL", "--retry", "3", "--create-dirs", &url, "-o"])
                .arg(&partial)
                .status()?
                .success()
            {
                return Err(io::Error::other(format!("cannot download {url}")));
            }
            fs::rename(partial, &path)?;
        }
        symlink(path, folder.join(name))?;
    }
    Ok(())
}
