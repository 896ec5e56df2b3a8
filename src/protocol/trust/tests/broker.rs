//! A guest and a broker.

use alloc::string::ToString;

use super::*;
use crate::trust::broker::Claim;
use crate::trust::broker::*;

const SECRET: &[u8] = b"a disk's key";

fn petition(broker: BrokerId) -> (Petition, Claim) {
    let petition = Petition::new(broker, Challenge([1; 32]), "disk", &mut rng()).unwrap();
    let request = petition.request(&[0; REPORT_SIZE]).unwrap();
    let claim = SecretRequest::parse(&request.to_bytes()).unwrap().claim;
    (petition, claim)
}

#[test]
fn only_the_pinned_brokers_answer_to_this_request_opens() {
    let [broker, impostor] = [(); 2].map(|()| BrokerKey::generate(Realm::Real, &mut rng()));
    let open = |key: &BrokerKey, change: fn(&mut Claim)| {
        let (petition, mut claim) = petition(broker.id());
        change(&mut claim);
        petition.open(key.release(&claim, SECRET, &mut rng()).unwrap()).map(|it| it.to_vec())
    };
    let stored = BrokerKey::parse(&broker.to_bytes()).unwrap();
    assert_eq!(open(&stored, |_| {}), Ok(SECRET.to_vec()));
    assert_eq!(open(&impostor, |_| {}), Err(TrustError::OtherBroker));
    assert_eq!(open(&broker, |it| it.name = "other".into()), Err(TrustError::OtherBroker));
    assert_eq!(open(&broker, |it| it.challenge.0[0] = 2), Err(TrustError::OtherBroker));
}

#[test]
fn the_report_binds_every_part_of_a_claim() {
    let (petition, claim) = petition(BrokerKey::generate(Realm::Real, &mut rng()).id());
    assert_eq!(claim.report_data(), petition.report_data());
    let changes: [fn(&mut Claim); 5] = [
        |it| it.broker.realm = Realm::Simulated,
        |it| it.broker.key[0] ^= 1,
        |it| it.challenge.0[0] ^= 1,
        |it| it.name.push('2'),
        |it| it.key[0] ^= 1,
    ];
    for change in changes {
        let mut changed = claim.clone();
        change(&mut changed);
        assert_ne!(changed.report_data(), claim.report_data());
    }
}

#[test]
fn a_guest_asks_no_broker_of_the_other_realm() {
    let mut simulated = [0; REPORT_SIZE];
    simulated[0x1a0..0x1e0].copy_from_slice(&SIMULATED_CHIP_ID);
    for (report, guest, broker) in [
        (simulated, Realm::Simulated, Realm::Real),
        ([0; REPORT_SIZE], Realm::Real, Realm::Simulated),
    ] {
        let id = BrokerKey::generate(broker, &mut rng()).id();
        assert_eq!(id.to_string().parse(), Ok(id));
        let petition = Petition::new(id, Challenge([1; 32]), "disk", &mut rng()).unwrap();
        assert_eq!(petition.request(&report), Err(TrustError::BrokerRealm { guest, broker }));
    }
}
