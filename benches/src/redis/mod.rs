//! Redis as a service, beside the same program run natively.

mod servers;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use self::servers::Server;
use crate::daemons::output;
use crate::report::Row;
use crate::sample::{Schedule, Summary, timed};

const MEMORY: u64 = 512 << 20;
const VALUE_SIZE: usize = 1000;
/// Both sides get the same load, however fast they are.
const WRITES_PER_SECOND: f64 = 2000.0;
const SAVES: usize = 5;

pub fn db_fork() -> Result<Vec<Row>> {
    let servers = [Server::service()?, Server::native(false)?];
    let mut sides = [Client::filled(&servers[0])?, Client::filled(&servers[1])?];
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..SAVES {
        for (client, samples) in sides.iter_mut().zip(&mut samples) {
            samples.push(client.save_under_writes()?);
        }
    }
    let row = |(index, case): (usize, &str)| {
        let summarise = |all: &Vec<[_; 3]>| Summary::of(all.iter().map(|it| it[index]).collect());
        let [ours, peer] = samples.each_ref().map(summarise);
        Row { case: Some(case.into()), ..Row::timing((ours, Some(peer)), "native Redis") }
    };
    Ok(["pause", "slowest write", "dump"].into_iter().enumerate().map(row).collect())
}

/// The time that `redis-benchmark` takes for a thousand requests, half SET and half GET.
pub fn requests() -> Result<Vec<Row>> {
    let (ours, peer) = (Server::service()?, Server::native(true)?);
    let row = |(case, options): (&str, &str)| {
        let run = |server: &Server| {
            let mut command = Command::new("redis-benchmark");
            command.args(server.options).args(["-p", &server.address.port().to_string()]);
            let table = output(command.args(options.split(' ')).args(["-t", "set,get", "--csv"]))?;
            let rates = table.lines().filter_map(|it| it.split('"').nth(3)?.parse::<f64>().ok());
            let seconds: Vec<_> = rates.map(|rate| 500.0 / rate).collect();
            ensure!(seconds.len() == 2, "redis-benchmark says {table}");
            Ok(Duration::from_secs_f64(seconds.iter().sum()))
        };
        let summaries =
            Schedule { turns: 3, samples: 1 }.run(|| run(&ours), Some(|| run(&peer)))?;
        Ok(Row { case: Some(case.into()), ..Row::timing(summaries, "native Redis with TLS") })
    };
    let cases = [
        ("1 client", "-c 1 -n 2000"),
        ("50 clients", "-c 50 -n 30000"),
        ("pipelined", "-c 50 -P 16 -n 200000"),
    ];
    cases.into_iter().map(row).collect()
}

struct Client {
    stream: BufReader<TcpStream>,
    random: fastrand::Rng,
    key_count: usize,
}

impl Client {
    /// Of a server that it has filled with random values.
    fn filled(server: &Server) -> Result<Self> {
        let stream = TcpStream::connect(server.address)?;
        stream.set_nodelay(true)?;
        let mut client = Self {
            stream: BufReader::new(stream),
            random: fastrand::Rng::with_seed(1),
            key_count: 0,
        };
        while client.fact("memory", "used_memory")?.parse::<u64>()? < MEMORY {
            client.set(client.key_count..client.key_count + 1000)?;
            client.key_count += 1000;
        }
        Ok(client)
    }

    /// How long `BGSAVE` takes to answer, the longest wait of a write, and the time until it is over.
    fn save_under_writes(&mut self) -> Result<[Duration; 3]> {
        let (start, mut written, mut slowest) = (Instant::now(), 0, Duration::ZERO);
        let (answer, pause) = timed(|| self.ask("BGSAVE"))?;
        ensure!(answer.contains("started"), "BGSAVE answers {answer}");
        for round in 1.. {
            let due = (start.elapsed().as_secs_f64() * WRITES_PER_SECOND) as usize;
            let keys: Vec<_> =
                (written..due).map(|_| self.random.usize(..self.key_count)).collect();
            // The first write is as old as the command, and waits for the fork too.
            slowest = slowest
                .max(timed(|| self.set(keys))?.1 + if round == 1 { pause } else { Duration::ZERO });
            written = due;
            if round % 8 == 0 && self.fact("persistence", "rdb_bgsave_in_progress")? == "0" {
                break;
            }
            thread::sleep(Duration::from_millis(1));
        }
        let dump = start.elapsed();
        ensure!(self.fact("persistence", "rdb_last_bgsave_status")? == "ok", "the save has failed");
        // Until the old dump has been removed, which would slow the other side.
        thread::sleep(Duration::from_secs(1));
        Ok([pause, slowest, dump])
    }

    fn set(&mut self, keys: impl IntoIterator<Item = usize>) -> Result<()> {
        let (mut commands, mut value, mut count) = (Vec::new(), [0; VALUE_SIZE], 0);
        for key in keys {
            self.random.fill(&mut value);
            write!(commands, "*3\r\n$3\r\nSET\r\n$9\r\n{key:09}\r\n${VALUE_SIZE}\r\n")?;
            commands.extend([&value[..], b"\r\n"].concat());
            count += 1;
        }
        self.stream.get_mut().write_all(&commands)?;
        for _ in 0..count {
            let answer = self.answer()?;
            ensure!(answer == "+OK", "SET answers {answer}");
        }
        Ok(())
    }

    fn fact(&mut self, section: &str, name: &str) -> Result<String> {
        let info = self.ask(&format!("INFO {section}"))?;
        let value = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        Ok(value.with_context(|| format!("INFO has no {name}"))?.into())
    }

    fn ask(&mut self, command: &str) -> Result<String> {
        self.stream.get_mut().write_all(format!("{command}\r\n").as_bytes())?;
        self.answer()
    }

    fn answer(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.stream.read_line(&mut line)? > 0, "Redis has closed the connection");
        let Some(len) = line.trim_end().strip_prefix('$') else {
            return Ok(line.trim_end().into());
        };
        let mut bulk = vec![0; len.parse::<usize>()? + 2];
        self.stream.read_exact(&mut bulk)?;
        Ok(String::from_utf8(bulk)?)
    }
}
