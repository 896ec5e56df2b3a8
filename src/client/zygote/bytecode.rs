//! Has the interpreter compile an image's sources.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;

use super::draft::{Draft, Use};
use super::interpreter::Interpreter;
use super::{Progress, ZygoteError};
use crate::files::{Content, at};

/// What a process compiled earlier can change the bytes that it writes, so the number of
/// processes must not depend on the machine.
const PROCESSES: usize = 4;

type Job<'a> = (&'a PathBuf, &'a Content);

pub fn compile(
    draft: &mut Draft,
    scratch: &Path,
    mut progress: impl FnMut(Progress),
) -> Result<(), ZygoteError> {
    let is_source = |(path, content): &Job| {
        // Test suites are half of some packages, and can still be imported from source.
        path.extension().is_some_and(|it| it == "py")
            && content.file_len().is_some()
            && !path.iter().any(|name| name == "tests")
    };
    let jobs: Vec<Job> = draft.files.iter().filter(is_source).collect();
    let (ticks, ticked) = mpsc::channel();
    let shares = thread::scope(|scope| {
        let start = |process: usize| {
            let share = jobs.iter().copied().skip(process).step_by(PROCESSES);
            let (spool, ticks) = (scratch.join(format!("bytecode-{process}")), ticks.clone());
            let interpreter = &draft.interpreter;
            scope.spawn(move || compile_share(interpreter, share, &spool, &ticks))
        };
        let workers: Vec<_> = (0..PROCESSES).map(start).collect();
        drop(ticks);
        for (done, ()) in (1..).zip(ticked) {
            progress(Progress { done, total: jobs.len() as u64 });
        }
        let results = workers.into_iter().map(|it| it.join().expect("compiling does not panic"));
        results.collect::<Result<Vec<_>, _>>()
    })?;
    for (source, bytecode) in shares.into_iter().flatten() {
        draft.add(draft.bytecode_of(&source), bytecode, draft.use_of(&source));
        draft.uses.insert(source, Use::Rare);
    }
    Ok(())
}

/// Compiles `jobs` in one process, into the file `spool`. Returns the bytecode by its source.
fn compile_share<'a>(
    interpreter: &Interpreter,
    jobs: impl Iterator<Item = Job<'a>>,
    spool: &Path,
    ticks: &Sender<()>,
) -> Result<Vec<(PathBuf, Content)>, ZygoteError> {
    let complaints = spool.with_extension("log");
    let mut command = interpreter.command();
    // `-I` would also ignore the hash seed, which fixes the order of constant sets.
    command.env("PYTHONHASHSEED", "0");
    command.args(["-S", "-Xutf8", "-Wignore", "-c", include_str!("bytecode.py")]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command.stderr(File::create(&complaints).map_err(at(&complaints))?);
    let path = &interpreter.executable;
    let mut child = command.spawn().map_err(at(path))?;
    let compiled = converse(&mut child, jobs, spool, ticks);
    child.wait().map_err(at(path))?;
    compiled.map_err(|error| {
        let said = fs::read_to_string(&complaints).unwrap_or_default();
        ZygoteError::Failed { path: path.clone(), reason: format!("{error}\n{said}").trim().into() }
    })
}

fn converse<'a>(
    compiler: &mut Child,
    jobs: impl Iterator<Item = Job<'a>>,
    spool: &Path,
    ticks: &Sender<()>,
) -> io::Result<Vec<(PathBuf, Content)>> {
    let mut requests = compiler.stdin.take().expect("it is piped");
    let mut answers = BufReader::new(compiler.stdout.take().expect("it is piped"));
    let (mut file, mut offset, mut compiled) = (File::create(spool)?, 0, Vec::new());
    for (path, source) in jobs {
        let name = path.as_os_str().as_bytes();
        let lengths = [name.len() as u64, source.file_len().unwrap_or(0)].map(u64::to_le_bytes);
        requests.write_all(&[&lengths[0], name, &lengths[1]].concat())?;
        source.copy_to(&mut requests)?;

        let mut len = [0; 8];
        answers.read_exact(&mut len)?;
        let len = u64::from_le_bytes(len);
        if io::copy(&mut answers.by_ref().take(len), &mut file)? < len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        } else if len > 0 {
            compiled.push((path.clone(), Content::Disk { path: spool.into(), offset, len }));
            offset += len;
        }
        ticks.send(()).map_err(io::Error::other)?;
    }
    Ok(compiled)
}
