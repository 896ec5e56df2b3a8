//! The same requests, sent to this program and to the Firecracker that `STOCK_FIRECRACKER` names.

use std::path::Path;
use std::{env, fs, io};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::guests;
use crate::harness::{Client, Directory, Firecracker, enter_network_with_tap, require_kvm, skip};
use crate::requests::{GETS, Request};

const SEQUENCES: u64 = 200;
const REQUESTS_IN_A_PHASE: usize = 30;

/// The differences that docs/api.md states: who alone refuses a request that starts so, and how.
const INTENDED: [(Side, &str, &str); 9] = [
    (Side::Ours, "", "is not supported by this release"),
    (Side::Ours, "PUT /drives", "`partuuid` must be"),
    (Side::Ours, "PUT /vsock", "`guest_cid` must be from 3"),
    (Side::Ours, "PUT /metrics", "unknown field"),
    (Side::Ours, "PUT /actions", "not reading its keyboard"),
    (Side::Stock, "PATCH /balloon", "not activated"),
    (Side::Stock, "GET /mmds", "not initialized"),
    (Side::Stock, "PUT /mmds", "not initialized"),
    (Side::Stock, "PATCH /mmds", "not initialized"),
];

#[derive(PartialEq)]
enum Side {
    Ours,
    Stock,
}

impl Side {
    /// The words of each refusal of `request` that the other side would not make.
    fn refusals(self, request: &Request) -> impl Iterator<Item = &'static str> {
        INTENDED.into_iter().filter_map(move |(side, start, words)| {
            (side == self && request.line.starts_with(start)).then_some(words)
        })
    }

    fn refuses_alone(self, request: &Request, answer: &Value) -> bool {
        let fault = answer["fault_message"].as_str().unwrap_or_default();
        self.refusals(request).any(|words| fault.contains(words))
    }
}

struct Program {
    client: Client,
    _process: Firecracker,
}

impl Program {
    fn spawn(path: &Path) -> io::Result<Self> {
        enter_network_with_tap()?;
        let kernel = guests::elf(&[guests::halt()]);
        let directory = Directory::new().with("kernel", kernel).with("disk", [0; 4096]);
        let process = directory.spawn_program(path, &[]);
        Ok(Self { client: process.connect(), _process: process })
    }

    fn ask(&mut self, request: &Request) -> (u16, Value) {
        match self.client.ask(&request.line, &request.body) {
            answer if answer.body.is_empty() => (answer.status, Value::Null),
            answer => (answer.status, answer.json(answer.status)),
        }
    }
}

struct Pair {
    ours: Program,
    stock: Program,
}

impl Pair {
    /// Gives the status that both answer with, or says how they differ.
    fn compare(&mut self, request: &Request) -> Result<u16, String> {
        // After an intended refusal the other program is not asked, so that the two stay in step.
        let early = Side::Stock.refusals(request).next().map(|_| self.stock.ask(request));
        if let Some((status, stock)) = &early
            && Side::Stock.refuses_alone(request, stock)
        {
            return Ok(*status);
        }
        let (status, ours) = self.ours.ask(request);
        if Side::Ours.refuses_alone(request, &ours) {
            return Ok(status);
        }
        let (stock_status, stock) = early.unwrap_or_else(|| self.stock.ask(request));
        let difference = match status {
            _ if status != stock_status => Some(format!("{ours}, and stock {stock}")),
            400.. => lacking(&shape(&ours), &shape(&stock), ""),
            _ => lacking(&ours, &stock, ""),
        };
        difference.map_or(Ok(status), |it| Err(format!("{request:?}: {status}: {it}")))
    }

    /// Compares the answers to a request, and then all that can be read.
    fn step(&mut self, request: &Request) -> Result<u16, String> {
        let status = self.compare(request)?;
        for path in GETS {
            self.compare(&Request::get(path)).map_err(|it| format!("{it} after {request:?}"))?;
        }
        Ok(status)
    }

    fn wander(&mut self, rng: &mut Rng) -> Result<(), String> {
        (0..REQUESTS_IN_A_PHASE).try_for_each(|_| self.step(&Request::generate(rng)).map(drop))
    }

    fn run(&mut self, rng: &mut Rng) -> Result<(), String> {
        let start = Request::new("PUT /actions", &json!({"action_type": "InstanceStart"}));
        let kernel = Request::new("PUT /boot-source", &json!({"kernel_image_path": "kernel"}));
        assert_eq!(self.step(&start)?, 400);
        assert_eq!(self.step(&kernel)?, 204);
        self.wander(rng)?;
        (0..4).try_for_each(|_| self.step(&Request::mmds_config(rng)).map(drop))?;
        assert_eq!(self.step(&start)?, 204);
        self.wander(rng)?;
        self.step(&Request::mmds_config(rng))?;
        self.step(&start).map(drop)
    }
}

/// An error's keys, and whether each holds text. The words are each program's own.
fn shape(error: &Value) -> Value {
    error.as_object().unwrap().iter().map(|(key, value)| (key, value.is_string())).collect()
}

/// The first part of `stock` that `ours` lacks. Ours may have more keys.
fn lacking(ours: &Value, stock: &Value, at: &str) -> Option<String> {
    match (ours, stock) {
        (Value::Object(ours), Value::Object(stock)) => stock.iter().find_map(|(key, stock)| {
            let at = format!("{at}/{key}");
            ours.get(key).map_or(Some(format!("no {at}")), |ours| lacking(ours, stock, &at))
        }),
        (Value::Array(ours), Value::Array(stock)) if ours.len() == stock.len() => {
            // Once it has started, Firecracker lists its drives in no fixed order.
            let [ours, stock] = [ours, stock].map(|list| {
                let mut list = list.clone();
                list.sort_by_key(|device| device["drive_id"].to_string());
                list
            });
            ours.iter().zip(&stock).find_map(|(ours, stock)| lacking(ours, stock, at))
        }
        // A build of Firecracker between two releases.
        (Value::String(ours), Value::String(stock)) if *stock == format!("{ours}-dev") => None,
        _ => (ours != stock).then(|| format!("{at} is {ours}, and in stock {stock}")),
    }
}

#[test]
fn answers_are_those_of_stock_firecracker() {
    let Some(stock) = env::var_os("STOCK_FIRECRACKER") else {
        return skip("STOCK_FIRECRACKER is not set");
    };
    if hushfire_host::testing::is_lab() {
        return skip("the programs are compared on the host, not in the lab");
    }
    require_kvm!();
    if let Err(why) = enter_network_with_tap() {
        return skip(format!("cannot make a tap in a network namespace: {why}"));
    }
    let stock = fs::canonicalize(stock).expect("STOCK_FIRECRACKER names no file");
    let differences: Vec<_> = (0..SEQUENCES)
        .filter_map(|seed| {
            let ours = Program::spawn(env!("CARGO_BIN_EXE_firecracker").as_ref()).unwrap();
            let mut pair = Pair { ours, stock: Program::spawn(&stock).unwrap() };
            pair.run(&mut Rng::with_seed(seed)).err().map(|it| format!("seed {seed}: {it}"))
        })
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
