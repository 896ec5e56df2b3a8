//! Real CPython in a trustlet: its standard library, and what the shim makes of a function.

mod common;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use common::{Deployed, boot, succeeds, text};
use hushfire_client::{Status, zygote};

const CHECKS: [&str; 10] = [
    "extensions",
    "database",
    "files",
    "memory",
    "threads",
    "event_loop",
    "clocks",
    "signals",
    "settings",
    "system",
];

fn works_on(python: &Path) {
    passes_every_check(python);
    imports_all_that_it_does_natively(python);
}

fn passes_every_check(python: &Path) {
    let zygote = zygote::for_python(python, |_| {}).unwrap();
    let mut checks = Deployed::with_zygote(boot(), include_str!("python/checks.py"), &zygote);
    for check in CHECKS {
        let reply = checks.call(&format!("{check:?}"));
        let (output, log) = (text(reply.output()), text(reply.log()));
        assert_eq!(reply.status(), Status::Succeeded, "{check}: {output}\n{log}");
        // Only the last one asks for a system call that is missing.
        assert_eq!(log.is_empty(), check != "system", "{check}: {log}");
    }
}

fn imports_all_that_it_does_natively(python: &Path) {
    let zygote = zygote::for_python(python, |_| {}).unwrap();
    let source = include_str!("python/imports.py");
    let names = |json: &str| serde_json::from_str::<BTreeSet<String>>(json).unwrap();
    let native = names(&succeeds(Command::new(python).args(["-I", "-S", "-B", "-c", source])));
    let reply = Deployed::with_zygote(boot(), source, &zygote).call("null");
    let (output, log) = (text(reply.output()), text(reply.log()));
    assert_eq!(reply.status(), Status::Succeeded, "{output}\n{log}");
    let missing: Vec<_> = native.difference(&names(&output)).cloned().collect();
    assert!(native.len() > 400 && missing.is_empty(), "{missing:?}\n{log}");
}

fn default_python() -> PathBuf {
    zygote::find_python(zygote::DEFAULT_PYTHON.as_ref()).unwrap()
}

#[test]
fn the_default_python_works() {
    passes_every_check(&default_python());
}

#[test]
fn the_default_python_imports_its_whole_library() {
    imports_all_that_it_does_natively(&default_python());
}

/// Too slow for the lab, where `cargo xtask test` leaves them out.
mod other_pythons {
    use super::*;

    fn all_work(origin: &str, candidates: impl IntoIterator<Item = PathBuf>) {
        let mut tested = 0;
        for candidate in candidates.into_iter().filter(|candidate| candidate.exists()) {
            match zygote::find_python(&candidate) {
                Ok(python) if python == default_python() => {}
                Ok(python) => {
                    eprintln!("testing {}", python.display());
                    works_on(&python);
                    tested += 1;
                }
                Err(error) => common::skip(error),
            }
        }
        if tested == 0 {
            common::skip(format!("{origin} has no CPython 3.9 or later besides the default"));
        }
    }

    fn in_home(path: &str) -> PathBuf {
        env::home_dir().unwrap_or_default().join(path)
    }

    #[test]
    fn the_systems_works() {
        all_work("the system", ["/usr/bin/python3".into()]);
    }

    #[test]
    fn pyenvs_work() {
        let root = env::var_os("PYENV_ROOT").map_or(in_home(".pyenv"), PathBuf::from);
        let versions = fs::read_dir(root.join("versions")).into_iter().flatten().flatten();
        all_work("pyenv", versions.map(|version| version.path().join("bin/python")));
    }

    #[test]
    fn condas_work() {
        let prefixes = fs::read_to_string(in_home(".conda/environments.txt")).unwrap_or_default();
        all_work("conda", prefixes.lines().map(|prefix| Path::new(prefix).join("bin/python")));
    }
}

/// The message of a call that has to fail, and its log.
#[track_caller]
fn failure(function: &mut Deployed, input: &str) -> (String, String) {
    let reply = function.call(input);
    assert_ne!(reply.status(), Status::Succeeded, "{input}");
    (text(reply.output()), text(reply.log()))
}

/// A function that evaluates the expression that it is given.
fn evaluator() -> Deployed {
    Deployed::new("import os, sys, threading\ndef handler(code): return eval(code)")
}

#[test]
fn each_form_of_handler_is_called() {
    for source in [
        "def lambda_handler(event, context): return [event, context.function_name]",
        "def main(args, verbose=False): return [args, verbose or 'f']",
        "async def handler(event, context=None): return [event, context.function_name]",
        "import functools\nhandler = functools.partial(lambda name, event: [event, name], 'f')",
        "import functools\ndef inner(event): return [event, 'f']\n\
         handler = functools.wraps(inner)(lambda *arguments: inner(*arguments))",
        "\u{feff}def handler(event):\r\n    return [event, 'f']\r\n",
    ] {
        assert_eq!(Deployed::new(source).result("1"), r#"[1,"f"]"#, "{source}");
    }
}

#[test]
fn json_passes_through_unchanged_at_any_size() {
    let mut echo = Deployed::new("def handler(event): return event");
    let spaced = "\u{feff} {\"a\": [1, 2.5, null, true], \"é\": \"\\ud800\\n\"}\r\n";
    assert_eq!(echo.result(spaced), r#"{"a":[1,2.5,null,true],"é":"\ud800\n"}"#);
    // On both sides of what fits in the shim's inbox.
    for len in [16_347, 16_348, 16_349, 3 << 20] {
        let input = format!("\"{}\"", "x".repeat(len));
        assert!(echo.result(&input) == input, "{len}");
    }
    for input in ["", "{", "NaN", "1 2", "{'a': 1}", &"[".repeat(200_000)] {
        assert!(failure(&mut echo, input).0.starts_with("the input is not JSON: "), "{input}");
    }
}

#[test]
fn a_traceback_shows_the_functions_lines_and_no_others() {
    let mut function = Deployed::new("def handler(event):\n    return 1 / event  # here\n");
    let (message, _) = failure(&mut function, "0");
    let start = "Traceback (most recent call last):\n  File \"/function/f.py\", line 2, in handler\n    return 1 / event  # here\n";
    assert!(message.starts_with(start) && message.ends_with("division by zero"), "{message}");
}

#[test]
fn a_file_that_cannot_be_loaded_says_why() {
    for (source, words) in [
        ("handler = 1", "f.py has no handler"),
        ("def main(): pass", "main() must take (event) or (event, context)"),
        ("def handler(:", "SyntaxError"),
        ("import no_such_module", "    import no_such_module\n"),
    ] {
        let (message, _) = failure(&mut Deployed::new(source), "1");
        assert!(message.contains(words) && !message.contains("hushfire.py"), "{message}");
    }
}

#[test]
fn each_ending_is_explained_and_keeps_what_was_printed() {
    let mut function = evaluator();
    for (code, words) in [
        ("float('nan')", "the result is not JSON"),
        ("{1}", "an object of type set has no JSON form"),
        ("exit(3)", "the function called exit(3)"),
        ("os._exit(4)", "exited with status 4"),
        ("os.abort()", "SIGABRT"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("threading.Event().wait()", "deadlock"),
    ] {
        let code = format!("print('out', end=''), print('err', file=sys.stderr), {code}");
        let (message, log) = failure(&mut function, &format!("{code:?}"));
        assert!(message.contains(words), "{message}");
        assert_eq!(log, "outerr\n");
    }
}

#[test]
fn a_buffered_stream_of_the_functions_own_is_flushed() {
    let source = "import sys\ndef handler(event): sys.stdout = open(1, 'w'); print('kept')";
    assert_eq!(text(Deployed::new(source).call("1").log()), "kept\n");
}
