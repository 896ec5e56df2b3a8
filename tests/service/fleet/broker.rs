//! Who gets a key from the broker, and who can change a lineup.

use std::{fs, thread};

use hushfire_client::remote::Broker;
use hushfire_client::{Claim, ProviderKey, SignedDeployment};
use hushfire_host::post::post;
use hushfire_protocol::trust::fleet::{Amendment, LINEUPS_PATH, Lineup};
use oxhttp::Server;
use oxhttp::model::Response;

use super::Fleet;
use crate::common::{fails, free_address, succeeds};
use crate::node::{ECHO, Node, eventually, from_hex, result};

fn key(fleet: &Fleet, name: &str) -> ProviderKey {
    ProviderKey::parse(&fs::read(fleet.path(name)).unwrap()).unwrap()
}

#[test]
fn a_key_goes_only_to_a_known_operators_monitor_that_a_listed_deployment_accepts() {
    let fleet = Fleet::new();
    let hash = fleet.deploy(ECHO, "");
    let outcome = fleet.node("").remote(&hash).invoke(None, "0".into(), None).unwrap();
    let (claim, broker) = (&outcome.proof.legs[0].claim, Broker::new(&fleet.broker_url()).unwrap());
    let ask = |operator, hash: &str, claim| {
        let wanted = (from_hex(&fleet.provider), from_hex(hash));
        broker.key(&key(&fleet, operator), wanted, claim).map_err(|it| it.to_string())
    };
    let refused = |answer: Result<_, String>, words| {
        let why = answer.unwrap_err();
        assert!(why.contains(words), "{why}");
    };
    ask("operator.key", &hash, claim.clone()).unwrap();
    refused(ask("provider.key", &hash, claim.clone()), "does not serve the operator");
    refused(ask("operator.key", &hash, Claim { memory_mib: 64, ..claim.clone() }), "digest");
    let mut swapped = claim.clone();
    swapped.evidence.keys.sealing[0] ^= 1;
    refused(ask("operator.key", &hash, swapped), "does not accept this monitor");

    let strict = fleet.deploy(ECHO, "--min-tcb snp=255");
    refused(ask("operator.key", &strict, claim.clone()), "does not accept this monitor");
    refused(ask("operator.key", &hash, claim.clone()), "not in its provider's lineup");
    let kept = fleet.path(&format!("deployments/{}.fleet/{hash}", fleet.provider));
    assert!(!fs::exists(kept).unwrap());
}

#[test]
fn only_its_provider_amends_a_lineup_and_no_amendment_is_lost_or_replayed() {
    let fleet = Fleet::new();
    let (broker, provider) = (Broker::new(&fleet.broker_url()).unwrap(), from_hex(&fleet.provider));
    fleet.deploy(ECHO, "");
    let first = broker.lineup(&provider).unwrap().unwrap();
    thread::scope(|scope| {
        for name in ["a", "b", "c", "d"] {
            let mut deploy = fleet.deployment(&format!("--name {name}"));
            scope.spawn(move || succeeds(&mut deploy));
        }
    });
    let last = broker.lineup(&provider).unwrap().unwrap();
    assert_eq!(last.entries.len(), 5);

    let next = Lineup { serial: last.serial + 1, replaces: Some(last.digest()), ..last.clone() };
    let (mut keyless, mut elsewhere) = (next.clone(), next.clone());
    keyless.entries[0].revision.hash[0] ^= 1;
    elsewhere.broker.key[0] ^= 1;
    for (lineup, signer, words) in [
        (first, "provider.key", "changed meanwhile"),
        (Lineup { serial: last.serial, ..next.clone() }, "provider.key", "changed meanwhile"),
        (next, "operator.key", "signed by another key"),
        (keyless, "provider.key", "not its key"),
        (elsewhere, "provider.key", "another broker"),
    ] {
        let lineup = &lineup.sign(&key(&fleet, signer)).unwrap();
        let stream = std::net::TcpStream::connect(fleet.broker_address).unwrap();
        let amendment =
            Amendment { provider, lineup, addition: None, reply_key: [9; 32] }.to_bytes();
        let why = post(stream, ("broker", LINEUPS_PATH), &amendment).unwrap_err().to_string();
        assert!(why.contains(words), "{why}");
    }
    assert_eq!(broker.lineup(&provider).unwrap(), Some(last));
}

/// The URL of a broker that has `lineup`, and answers all that is posted with `answer`.
fn impostor(lineup: Vec<u8>, answer: Vec<u8>) -> String {
    let address = free_address();
    let server = Server::new(move |request| {
        Response::new(if request.method() == "GET" { &lineup } else { &answer }.clone().into())
    });
    server.bind(address).spawn().unwrap();
    format!("http://{address}")
}

#[test]
fn nobody_else_can_confirm_a_withdrawal_or_claim_a_deployment() {
    let fleet = Fleet::new();
    let hash = fleet.deploy(ECHO, "");
    let kept = |name| {
        fs::read(fleet.path(&format!("deployments/{}.fleet/{name}", fleet.provider))).unwrap()
    };
    let withdraw = format!("withdraw {hash} --broker {}", impostor(kept("lineup"), Vec::new()));
    fails(&mut fleet.command(&withdraw), 3, &[]);

    let (other, lineup) = (key(&fleet, "operator.key"), kept("lineup"));
    let lineup = Lineup::parse(&lineup, &from_hex(&fleet.provider)).unwrap();
    let claimed = Lineup { provider: other.public(), ..lineup }.sign(&other).unwrap();
    let follow =
        format!("--follow {}={}", hex::encode(other.public()), impostor(claimed, kept(&hash)));
    let (registry, operator) = (fleet.registry.url(), fleet.path("operator.key"));
    let alone = Node::start(&format!("{follow} --registry {registry} --operator-key {operator}"));
    eventually("the refusal", || alone.log().contains("for another deployment"));
    assert!(!alone.is_ready());

    // A provider whose broker is down does not keep a node from the others.
    let node =
        fleet.node(&format!("--follow {}=http://{}", hex::encode(other.public()), free_address()));
    eventually("the node", || node.is_ready());
    assert_eq!(result(&node.remote(&hash), "1"), "1");
}

#[test]
fn a_deployment_to_a_fleet_ends_the_grants_of_the_one_before() {
    let fleet = Fleet::new();
    let current = || {
        let files = fs::read_dir(fleet.path("deployments")).unwrap().map(|it| it.unwrap().path());
        let sealed = files.filter_map(|path| fs::read(path).ok()).next();
        sealed.map(|it| hex::encode(SignedDeployment::within(&it).unwrap().hash()))
    };
    fleet.deploy(ECHO, "");
    assert_eq!(current(), None);
    fails(&mut fleet.deployment("--allow snapshot"), 2, &["neither make snapshots"]);
    let (node, key) = (Node::start(""), fleet.path("provider.key"));
    let flags = |url| {
        format!("--allow snapshot --key {key} --broker {url} --broker-key {}", fleet.broker_key)
    };
    assert_eq!(Some(node.deploy(ECHO, &flags(fleet.broker_url()))), current());
    let unheard = format!("deploy f.py --simulate {}", flags(impostor(Vec::new(), Vec::new())));
    fails(&mut node.command(&unheard), 3, &["not the pinned broker's answer"]);
    assert_eq!(Some(fleet.deploy(ECHO, "--persistent false")), current());
}
