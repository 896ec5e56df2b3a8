//! Counts the words on standard input. Build it with `rustc -O words.rs`.

use std::io;

fn main() -> io::Result<()> {
    let text = io::read_to_string(io::stdin())?;
    println!(r#"{{"words":{}}}"#, text.split_ascii_whitespace().count());
    Ok(())
}
