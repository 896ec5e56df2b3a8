//! Requests to a fresh broker. Keys may go only to the attested monitor, and a lineup may change
//! only to one that its provider has signed.

use std::sync::LazyLock;
use std::time::Duration;

use hushfire_broker::{Broker, Deployments, Secret, Settings};
use hushfire_protocol::trust::broker::{Challenge, Petition, SecretRequest};
use hushfire_protocol::trust::fleet::{Amendment, Entry, KeyRequest, Lineup};
use hushfire_protocol::trust::grant::{Application, Purpose};

use crate::support::parties::{self, LAUNCH_DIGEST, PARTIES, PROVIDER, broker_key};
use crate::support::{forgery, join, parts, rng, tagged};

const REGISTER: u8 = 0;
const GRANT: u8 = 1;
const AMEND: u8 = 2;
const PROVISION: u8 = 3;
/// The guest puts a fresh challenge in, and has a report bind its claim.
const RELEASE: u8 = 4;
/// The provider, who is the operator too, signs the body.
const SIGN_LINEUP: u8 = 5;
const SIGN_KEY_REQUEST: u8 = 6;

/// The deployment, with its key sealed to the broker.
static SEALED: LazyLock<Vec<u8>> = LazyLock::new(|| {
    PARTIES.deployment.seal_for_broker(&PARTIES.function_key, &mut rng(0)).unwrap().unwrap()
});
static LINEUP: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let entry = Entry { revision: PARTIES.deployment.revision(), shared: false, artifact: [1; 32] };
    let (provider, broker) = (PARTIES.provider.public(), broker_key().id());
    let lineup = Lineup { provider, broker, serial: 1, replaces: None, entries: vec![entry] };
    lineup.sign(&PARTIES.provider).unwrap()
});

fn amendment(lineup: &[u8]) -> Vec<u8> {
    let provider = PARTIES.deployment.policy().provider_key;
    Amendment { provider, lineup, addition: Some(&SEALED), reply_key: [9; 32] }.to_bytes()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (signed, claim) = (&PARTIES.deployment, || PARTIES.claim.clone());
    let apply = |purpose| {
        let application = Application::new(signed, claim(), purpose, &mut rng(0)).to_bytes();
        join(&[tagged(&[REGISTER], &SEALED), tagged(&[GRANT], &application)])
    };
    let (provider, deployment) = (PARTIES.provider.public(), *signed.hash());
    let request = KeyRequest { operator: provider, provider, deployment, monitor: claim() };
    let request = request.sign(&PARTIES.provider);
    let petition = Petition::new(broker_key().id(), Challenge([0; 32]), "disk", &mut rng(0));
    let petition = petition.unwrap().request(&parties::simulated_report([0; 64])).unwrap();
    let [lineup, unsigned] = [&*LINEUP, &request].map(|it| forgery::payload(it));
    vec![
        apply(Purpose::Open([1; 32])),
        apply(Purpose::Meet(claim().into())),
        join(&[tagged(&[AMEND], &amendment(&LINEUP)), tagged(&[PROVISION], &request)]),
        join(&[tagged(&[SIGN_LINEUP], &lineup), tagged(&[SIGN_KEY_REQUEST], &unsigned)]),
        tagged(&[RELEASE], &SecretRequest { report: Vec::new(), ..petition }.to_bytes()),
    ]
}

pub fn run(input: &[u8]) -> bool {
    let directory = tempfile::tempdir().unwrap();
    let provider = PARTIES.deployment.policy().provider_key;
    let (bytes, measurements) = (vec![1].into(), vec![LAUNCH_DIGEST]);
    let settings = Settings {
        key: broker_key(),
        trust: parties::trust(),
        challenge_lifetime: Duration::from_secs(600),
        secrets: [("disk".into(), Secret { bytes, measurements, host_data: None })].into(),
        deployments: Deployments::new(directory.path().into(), [provider].into()),
        operators: [provider].into(),
    };
    let broker = Broker::new(settings).unwrap();
    parts(input).all(|request| {
        let before = broker.lineup(&provider).unwrap();
        let is_accepted = ask(&broker, request).is_some();
        let after = broker.lineup(&provider).unwrap();
        assert!(after == before || is_accepted && (after == *LINEUP || request[0] == SIGN_LINEUP));
        is_accepted
    })
}

fn ask(broker: &Broker, request: &[u8]) -> Option<()> {
    let (&kind, body) = request.split_first()?;
    let signed = || forgery::sign(body, PROVIDER);
    match kind {
        REGISTER => broker.register(body).ok().map(|_| assert_eq!(body, *SEALED)),
        GRANT => broker.grant(body).ok().map(|_| {
            assert_eq!(Application::parse(body).unwrap().monitor.evidence, PARTIES.claim.evidence);
        }),
        AMEND => broker.amend(body).ok().map(drop),
        SIGN_LINEUP => broker.amend(&amendment(&signed())).ok().map(drop),
        PROVISION | SIGN_KEY_REQUEST => {
            let request = if kind == PROVISION { body.into() } else { signed() };
            broker.provision(&request).ok()?;
            let evidence = KeyRequest::parse(&request).unwrap().monitor.evidence;
            assert_eq!(evidence, PARTIES.claim.evidence);
            Some(())
        }
        RELEASE => {
            assert!(broker.release(body).is_err(), "it needs no challenge");
            let mut request = SecretRequest::parse(body).ok()?;
            request.claim.challenge = broker.challenge();
            request.report = parties::simulated_report(request.claim.report_data()).into();
            broker.release(&request.to_bytes()).ok()?;
            assert!(broker.release(&request.to_bytes()).is_err(), "a challenge serves twice");
            Some(())
        }
        _ => None,
    }
}
