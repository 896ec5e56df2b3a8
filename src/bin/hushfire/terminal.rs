//! All that the user sees. Standard output carries a command's result and nothing else.

use std::borrow::Cow;
use std::env;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use hushfire_client::{Encoding, Reply, Status};

use crate::event;
use crate::failure::Failure;

/// Set for a run in the lab, whose streams are pipes even if they end at a terminal.
pub const RELAYED_TO_TERMINAL: &str = "HUSHFIRE_RELAYED_TO_TERMINAL";

/// Writes a message to standard error.
pub fn note(message: impl Display) {
    log(format!("hushfire: {message}\n").as_bytes());
}

pub fn warn_of_simulation() {
    note("SEV-SNP is simulated: nothing was protected");
}

/// Writes a line to standard output, at once.
pub fn result(line: &[u8]) -> Result<(), Failure> {
    write_line(io::stdout().lock(), line).map_err(unwritten)
}

/// Writes exactly these bytes, unless they are for a terminal.
pub fn raw_result(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    if is_shown(&stdout) {
        return result(bytes);
    }
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(unwritten)
}

fn unwritten(error: io::Error) -> Failure {
    Failure::Usage(format!("cannot write the result: {error}"))
}

fn is_shown(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() || env::var_os(RELAYED_TO_TERMINAL).is_some()
}

/// Shows the function's log, and then its result or why there is none.
pub fn reply(reply: &Reply, printed: &[u8]) -> Result<(), Failure> {
    log(printed);
    let output = reply.output();
    let what = match reply.status() {
        Status::Succeeded if reply.payload().encoding == Encoding::Raw => {
            return raw_result(output);
        }
        Status::Succeeded => {
            // The function can get around its runtime, and finish with any bytes.
            let json = str::from_utf8(output).map_err(|it| it.to_string());
            return match json.and_then(|it| event::check_json(it).map_err(|it| it.to_string())) {
                Ok(()) => result(output),
                Err(why) => Err(Failure::Function(format!("the result is not JSON: {why}"))),
            };
        }
        Status::Failed => "the function failed",
        Status::Crashed => "the function crashed",
        Status::Aborted => "the call was aborted",
        Status::HandedOver => {
            return Err(Failure::Function("the node lacks one of the chain's functions".into()));
        }
    };
    let message = String::from_utf8_lossy(output);
    let gap = if message.contains('\n') { '\n' } else { ' ' };
    Err(Failure::Function(format!("{what}:{gap}{message}")))
}

/// Writes a line to standard error, as it is.
pub fn log(text: &[u8]) {
    if !text.is_empty() {
        // There is nowhere left to report that standard error is broken.
        let _ = write_line(io::stderr().lock(), text);
    }
}

fn write_line(mut stream: impl Write + IsTerminal, text: &[u8]) -> io::Result<()> {
    let text = if is_shown(&stream) { harmless(text).into_bytes().into() } else { Cow::from(text) };
    stream.write_all(&text)?;
    if !text.ends_with(b"\n") {
        stream.write_all(b"\n")?;
    }
    stream.flush()
}

/// Text from a function or a host must not steer the terminal. The escapes are JSON's, so a result
/// keeps its meaning.
fn harmless(text: &[u8]) -> String {
    let mut shown = String::new();
    for character in String::from_utf8_lossy(text).replace("\r\n", "\n").chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            shown += &format!("\\u{:04x}", u32::from(character));
        } else {
            shown.push(character);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        let shown = super::harmless("\x1b[2Ja\rb\u{9b}\x07\té\r\n".as_bytes());
        assert_eq!(shown, "\\u001b[2Ja\\u000db\\u009b\\u0007\té\n");
        assert_eq!(super::harmless(b"\x9b"), "\u{fffd}");
    }
}
