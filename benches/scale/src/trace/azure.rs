//! Reads the Azure Functions invocation trace of 2021.
//!
//! That trace has a few hundred functions over two weeks, and the study needs thousands in half an
//! hour. So its half hours are laid over one another, and each brings applications of its own.

use std::collections::HashMap;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};

use super::{Call, FUNCTIONS, SPAN, Trace};

const COLUMNS: [&str; 4] = ["app", "func", "end_timestamp", "duration"];
const MAX_CALLS: usize = 10_000_000;
const MAX_LINE: u64 = 32 << 10;
/// The longest that a node lets a call run.
const MAX_RUN_TIME: Duration = Duration::from_secs(15 * 60);

/// Keeps the calls of the first [`FUNCTIONS`] functions that it meets, and checks every row.
pub fn read(file: impl Read) -> Result<Trace> {
    let mut reader = ReaderBuilder::new().trim(Trim::Headers).from_reader(file.take(MAX_LINE));
    let header = reader.headers().context("it is not CSV")?;
    let find = |name| {
        let place = header.iter().position(|it| it.eq_ignore_ascii_case(name));
        place.with_context(|| format!("it has no column `{name}`; it needs {}", COLUMNS.join(",")))
    };
    let places = COLUMNS.into_iter().map(find).collect::<Result<Vec<_>>>()?;

    let (mut folded, mut row) = (Folded::default(), StringRecord::new());
    loop {
        let line = reader.position().line();
        // The library would otherwise hold a line of any length.
        reader.get_mut().set_limit(MAX_LINE);
        let has_row = reader.read_record(&mut row);
        ensure!(reader.get_ref().limit() > 0, "line {line} is longer than {MAX_LINE} bytes");
        if !has_row? {
            break;
        }
        let fields = [0, 1, 2, 3].map(|column| row[places[column]].trim());
        let record = reader.position().record();
        folded.add(fields).with_context(|| format!("row {record}"))?;
    }
    ensure!(!folded.calls.is_empty(), "it has no calls");
    Ok(Trace::new(folded.provider_of, folded.calls))
}

#[derive(Default)]
struct Folded {
    /// By the half hour and the application's name.
    providers: HashMap<(u128, String), usize>,
    /// By the provider and the function's name, which is unique only there.
    functions: HashMap<(usize, String), usize>,
    provider_of: Vec<usize>,
    calls: Vec<Call>,
}

impl Folded {
    fn add(&mut self, [app, name, end, duration]: [&str; 4]) -> Result<()> {
        let (end, run_time) = (seconds(end, COLUMNS[2])?, seconds(duration, COLUMNS[3])?);
        ensure!(run_time <= MAX_RUN_TIME, "a call runs for at most 900 seconds, not {duration}");
        let (start, span) = (end.saturating_sub(run_time).as_nanos(), SPAN.as_nanos());
        if let Some(function) = self.function(start / span, app, name) {
            ensure!(self.calls.len() < MAX_CALLS, "at most {MAX_CALLS} calls can be simulated");
            let arrival = Duration::from_nanos_u128(start % span);
            self.calls.push(Call { function, arrival, run_time });
        }
        Ok(())
    }

    fn function(&mut self, half_hour: u128, app: &str, name: &str) -> Option<usize> {
        let (app, count) = ((half_hour, app.to_owned()), self.provider_of.len());
        if count == FUNCTIONS {
            return self.functions.get(&(*self.providers.get(&app)?, name.into())).copied();
        }
        let next = self.providers.len();
        let provider = *self.providers.entry(app).or_insert(next);
        Some(*self.functions.entry((provider, name.into())).or_insert_with(|| {
            self.provider_of.push(provider);
            count
        }))
    }
}

fn seconds(text: &str, column: &str) -> Result<Duration> {
    let seconds = text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    seconds.with_context(|| format!("`{column}` has to be a number of seconds, not {text:?}"))
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    const HEADER: &str = "app,func,end_timestamp,duration\n";
    const ROWS: &str = "a,f,10.5,0.5\nb,f,12,9\na,f,21,1\na,f,1807,2\n";

    fn read_rows(rows: &str) -> Result<Trace> {
        read(HEADER.as_bytes().chain(rows.as_bytes()))
    }

    #[test]
    fn calls_arrive_before_they_end_and_half_hours_are_laid_over_one_another() {
        let calls = [(1, 3, 9000), (2, 5, 2000), (0, 10, 500), (0, 20, 1000)];
        let calls = calls.map(|(function, arrival, run_time)| Call {
            function,
            arrival: Duration::from_secs(arrival),
            run_time: Duration::from_millis(run_time),
        });
        let expected = Trace { provider_of: vec![0, 1, 2], calls: calls.into() };
        assert_eq!(read_rows(ROWS).unwrap(), expected);
    }

    #[test]
    fn a_file_from_a_spreadsheet_gives_the_same() {
        let saved = format!("\u{feff}\"App\", Func,End_Timestamp,DURATION\n{ROWS}\n");
        assert_eq!(read(saved.replace('\n', "\r\n").as_bytes()).unwrap(), read_rows(ROWS).unwrap());
    }

    #[test]
    fn functions_past_the_limit_are_left_out_and_the_others_keep_their_calls() {
        let rows: String = (0..FUNCTIONS + 5).map(|n| format!("{n},f,1,1\n")).collect();
        let trace = read_rows(&rows.repeat(2)).unwrap();
        assert_eq!((trace.providers(), trace.calls.len()), (FUNCTIONS, 2 * FUNCTIONS));
    }

    #[test]
    fn each_fault_is_named() {
        for (result, expected) in [
            (read("HashApp,1,2\n".as_bytes()), "no column `app`"),
            (read(io::repeat(b'x')), "no column `app`"),
            (read(&b"Rar!\x1a\x07\x01\x00\xff"[..]), "not CSV"),
            (read_rows(""), "no calls"),
            (read_rows("a,f,1,1\r\na,f,1,-1\r\n"), "row 3: `duration` has to be"),
            (read_rows("a,f,NaN,1\n"), "row 2: `end_timestamp` has to be"),
            (read_rows("a,f,2000,901\n"), "at most 900 seconds"),
            (read_rows("a,f,1\n"), "3 fields"),
            (read(HEADER.as_bytes().chain(io::repeat(b'x'))), "line 2 is longer"),
        ] {
            let error = format!("{:#}", result.unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }
}
