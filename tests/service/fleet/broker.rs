//! Who gets a key from the broker, and who can change a lineup.

use std::{fs, thread};

use hushfire_client::remote::Broker;
use hushfire_client::{Claim, ProviderKey};
use hushfire_host::post::post;
use hushfire_protocol::trust::fleet::{Amendment, LINEUPS_PATH, Lineup};

use super::Fleet;
use crate::common::succeeds;
use crate::node::{ECHO, from_hex};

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

    let next = Lineup { serial: last.serial + 1, replaces: Some(last.serial), ..last.clone() };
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
        let amendment = Amendment { provider, lineup, addition: None }.to_bytes();
        let why = post(stream, ("broker", LINEUPS_PATH), &amendment).unwrap_err().to_string();
        assert!(why.contains(words), "{why}");
    }
    assert_eq!(broker.lineup(&provider).unwrap(), Some(last));
}
