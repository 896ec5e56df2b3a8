//! Narration, on standard error: what each step does, and how long it took.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

/// Announces `title`, does the work and reports its time.
pub fn narrate<T>(title: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    eprintln!("==> {title}");
    let start = Instant::now();
    let value = work()?;
    eprintln!("    done in {:.1} s", start.elapsed().as_secs_f64());
    Ok(value)
}

/// A step that is one command.
pub fn command(title: &str, command: &mut Command) -> Result<()> {
    narrate(title, || execute(command))
}

/// Runs a command that must succeed.
pub fn execute(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start `{}`", typed(command)))?;
    ensure!(status.success(), "`{}` failed ({status})", typed(command));
    Ok(())
}

/// A command as one would type it in a shell.
pub fn typed(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let quote = |word: &std::ffi::OsStr| {
        let word = word.to_string_lossy();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        if !word.is_empty() && word.chars().all(is_plain) {
            word.into_owned()
        } else {
            // Always single quotes, which keep JSON readable.
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    words.map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_typed_command_works_as_printed() {
        let words = ["plain", "", r#"{"name":"O'Neil"}"#, "$HOME *", "a\nb"];
        let line = typed(Command::new("printf").arg("[%s]").args(words));
        let output = Command::new("sh").args(["-c", &line]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("[{}]", words.join("][")));
    }
}
