//! Rate limits, by the guest's own clock and counters.

use std::fs::File;
use std::net::TcpListener;
use std::time::{Duration, Instant};
use std::{io, thread};

use serde_json::json;

use crate::guest::{self, require_linux};
use crate::harness::{PATIENCE, enter_network_with_tap, eventually, shell, skip};

/// The bytes a second from the drive, to the guest's first interface, and from its second.
/// They are low, so that a guest in a busy lab can reach them.
const RATES: [f64; 3] = [64e3, 32e3, 48e3];
const SHORTEST_SECONDS: f64 = 4.0;

/// A sample runs no program, so that its four numbers are of one moment.
const SCRIPT: &str = "
    for n in 0 1; do ip address add 10.0.$n.2/24 dev eth$n; ip link set eth$n up; done
    dd if=/dev/vda of=/dev/null bs=16k iflag=direct &
    nc 10.0.0.1 7 -e dd of=/dev/null bs=16k &
    nc 10.0.1.1 7 -e dd if=/dev/zero bs=16k &
    while sleep 1; do
        read seconds _ </proc/uptime
        read _ _ sectors _ </sys/block/vda/stat
        read received </sys/class/net/eth0/statistics/rx_bytes
        read sent </sys/class/net/eth1/statistics/tx_bytes
        echo sample $seconds $((sectors * 512)) $received $sent .
    done";

/// The rates since every bucket was first emptied, once that is long enough ago.
fn rates(console: &str) -> Option<[f64; 3]> {
    let samples = console.lines().filter_map(|line| {
        let numbers = line.strip_prefix("sample ")?.strip_suffix(" .")?.split(' ');
        <[f64; 4]>::try_from(numbers.flat_map(str::parse).collect::<Vec<_>>()).ok()
    });
    let mut samples =
        samples.skip_while(|[_, bytes @ ..]| (0..3).any(|n| bytes[n] < 2.0 * RATES[n]));
    let (first, last) = (samples.next()?, samples.last()?);
    let seconds = last[0] - first[0];
    (seconds >= SHORTEST_SECONDS).then(|| [1, 2, 3].map(|n| (last[n] - first[n]) / seconds))
}

#[test]
fn a_drive_and_both_directions_of_a_network_keep_within_a_tenth_of_their_limits() {
    require_linux!();
    if let Err(why) = enter_network_with_tap() {
        return skip(format!("cannot make a tap in a network namespace: {why}"));
    }
    shell(
        "ip tuntap add tap1 mode tap
           for n in 0 1; do ip address add 10.0.$n.1/24 dev tap$n; ip link set tap$n up; done",
    );
    let [source, sink] = ["10.0.0.1:7", "10.0.1.1:7"].map(|it| TcpListener::bind(it).unwrap());
    thread::spawn(move || io::copy(&mut io::repeat(0), &mut source.accept()?.0));
    thread::spawn(move || io::copy(&mut sink.accept()?.0, &mut io::sink()));

    // A bucket holds a second's worth, so a guest that the host holds up for less catches up.
    let [drive, receive, send] =
        RATES.map(|rate| json!({"bandwidth": {"size": rate as u64, "refill_time": 1000}}));
    let mut config = guest::config();
    config["drives"] = json!([
        {"drive_id": "a", "path_on_host": "disk", "is_root_device": false, "rate_limiter": drive},
    ]);
    config["network-interfaces"] = json!([
        {"iface_id": "eth0", "host_dev_name": "tap0", "rx_rate_limiter": receive},
        {"iface_id": "eth1", "host_dev_name": "tap1", "tx_rate_limiter": send},
    ]);
    let directory = guest::with_script(SCRIPT).with("vm.json", config.to_string());
    File::create(directory.path("disk")).unwrap().set_len(1 << 30).unwrap();
    let mut vmm = directory.spawn(&["--config-file", "vm.json"]);
    vmm.await_output("sample ");

    // A hold-up at either end skews the rates, so the span grows. It never starts afresh.
    let started = Instant::now();
    let rates = eventually("the rates to be known", || {
        thread::sleep(Duration::from_millis(200));
        let console = vmm.output();
        assert!(started.elapsed() < PATIENCE / 2, "the rates are not {RATES:?}:\n{console}");
        let rates = rates(&console)?;
        let hold = (0..3).all(|n| (rates[n] / RATES[n] - 1.0).abs() < 0.1);
        hold.then_some(rates)
    });
    println!("{rates:.0?} bytes a second, for limits of {RATES:?}");
}
