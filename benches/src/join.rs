//! A new node of a fleet: from its `exec`, with an empty state directory, to a checked result.

use std::ffi::OsStr;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use hex::FromHex;
use hushfire_client::remote::{Node, Remote, Trust};
use hushfire_client::{Demands, Payload, Root};
use serde_json::{Value, json};

use crate::daemons::{Daemons, free_address, output, wait_for};
use crate::report::Row;
use crate::sample::{Schedule, timed};
use crate::starts::hushfire_run;
use crate::wheels::REQUIREMENTS;
use crate::workload::{FUNCTION_FILE, timed_call};

/// Where `cargo xtask cluster` unpacks Debian's registry, within the cache.
const REGISTRY: &str = "cluster/debian/usr/bin/docker-registry";
const SCHEDULE: Schedule = Schedule { turns: 20, samples: 1 };

/// A registry and a broker.
struct Fleet {
    daemons: Daemons,
    registry: SocketAddr,
    /// What `deploy` needs to reach them, and what `serve` does.
    deploying: String,
    following: String,
}

pub fn join() -> Result<Vec<Row>> {
    let fleet = Fleet::start()?;
    let row = |zygote: &[&str]| {
        let arguments: Vec<&OsStr> =
            [FUNCTION_FILE].iter().chain(zygote).map(AsRef::as_ref).collect();
        let hash = output(fleet.daemons.hushfire(&fleet.deploying)?.args(&arguments))?;
        let (layers, size) = fleet.layers(hash.trim())?;
        let allowed = || Ok(2 * hushfire_run(&arguments)? + download(&layers)?);
        let summaries = SCHEDULE.run(|| fleet.first_call(hash.trim()), Some(allowed))?;
        let case = Some(format!("{} MB", size / 1_000_000));
        Ok(Row { case, ..Row::timing(summaries, "twice `cold`, and curl's download") })
    };
    [row(&[]), row(&["--requirements", REQUIREMENTS])].into_iter().collect()
}

impl Fleet {
    fn start() -> Result<Self> {
        let (mut daemons, registry, broker) = (Daemons::new()?, free_address()?, free_address()?);
        let key = |words| {
            Ok::<_, anyhow::Error>(output(&mut daemons.hushfire(words)?)?.trim().to_owned())
        };
        let (provider, operator) = (key("key new provider")?, key("key new operator")?);
        let broker_key = key("broker key broker")?;
        let (storage, http) =
            (json!({"filesystem": {"rootdirectory": "blobs"}}), json!({"addr": registry}));
        for (file, settings) in [
            (
                "registry.json",
                json!({"version": "0.1", "storage": storage, "http": http, "log": {"accesslog": {"disabled": true}}}),
            ),
            (
                "broker.json",
                json!({"version": 1, "key_path": "broker", "providers": [provider], "operators": [operator]}),
            ),
        ] {
            fs::write(daemons.directory().join(file), settings.to_string())?;
        }
        let program = hushfire_host::cache_directory().context("there is no cache")?.join(REGISTRY);
        let mut serve = Command::new(program);
        serve.args(["serve", "registry.json"]).current_dir(daemons.directory());
        daemons.spawn(&mut serve).context("cannot start the registry")?;
        daemons.spawn(
            &mut daemons.hushfire(&format!("broker serve broker.json --listen {broker}"))?,
        )?;
        wait_for(registry).and_then(|()| wait_for(broker))?;

        let (repository, broker) =
            (format!("--registry http://{registry}/bench"), format!("http://{broker}"));
        let deploying = format!(
            "deploy --key provider {repository} --broker {broker} --broker-key {broker_key}"
        );
        let operator = daemons.directory().join("operator");
        let following = format!(
            "{repository} --follow {provider}={broker} --operator-key {}",
            operator.display()
        );
        Ok(Self { daemons, registry, deploying, following })
    }

    /// The URLs of what a node pulls of a deployment, and the sum of their sizes.
    fn layers(&self, hash: &str) -> Result<(Vec<String>, u64)> {
        let repository = format!("http://{}/v2/bench", self.registry);
        let mut curl = Command::new("curl");
        curl.args(["-sSf", "-H", "Accept: application/vnd.oci.image.manifest.v1+json"]);
        let manifest: Value =
            serde_json::from_str(&output(curl.arg(format!("{repository}/manifests/{hash}")))?)?;
        let layers = manifest["layers"].as_array().context("the manifest has no layers")?;
        let url = |layer: &Value| Some(format!("{repository}/blobs/{}", layer["digest"].as_str()?));
        Ok((
            layers.iter().filter_map(url).collect(),
            layers.iter().flat_map(|it| it["size"].as_u64()).sum(),
        ))
    }

    fn first_call(&self, hash: &str) -> Result<Duration> {
        let (mut node, address) = (Daemons::new()?, free_address()?);
        let mut serve =
            node.hushfire(&format!("serve --state state --listen {address} {}", self.following))?;
        serve.args((fs::metadata("/proc/self")?.uid() != 0).then_some("--no-jail"));
        let trust = Trust { root: Root::Simulator, demands: Demands::default() };
        let (remote, start) = timed(|| {
            node.spawn(&mut serve).and_then(|_| wait_for(address))?;
            let nodes = vec![Node::new(&format!("http://{address}"))?];
            Ok(Remote::find(&FromHex::from_hex(hash)?, nodes, trust.into())?)
        })?;
        Ok(start + timed_call(|input| Ok(remote.invoke(None, Payload::json(input), None)?.reply))?)
    }
}

/// By curl's own clock, so without its start. It neither checks the files nor waits for the disk.
fn download(urls: &[String]) -> Result<Duration> {
    let (scratch, mut curl) = (Daemons::new()?, Command::new("curl"));
    curl.args(["-sSf", "--remote-name-all", "-w", "%{time_total}\n"]).args(urls);
    let times = output(curl.current_dir(scratch.directory()))?;
    times.lines().map(|seconds| Ok(Duration::from_secs_f64(seconds.parse()?))).sum()
}
