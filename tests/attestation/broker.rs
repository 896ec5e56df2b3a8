//! The broker, with the test in the place of its guests. `tests/linux` has a real one.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;

use hushfire_broker::{Broker, Secret, Settings};
use hushfire_client::remote::Trust;
use hushfire_client::{Demands, Realm, Root, TcbFloor, rng};
use hushfire_protocol::guest_message::ReportRequest;
use hushfire_protocol::trust::BrokerId;
use hushfire_protocol::trust::broker::{BrokerKey, Challenge, Petition, SecretRequest};
use hushfire_sev::Report;
use serde_json::{Value, json};

use crate::chains::assert_says;
use crate::common::{fails, free_address, hushfire, succeeds, text};
use crate::harness::{Directory, Firecracker, eventually};
use crate::mock::Mock;
use crate::{pki, within};

const SECRET: &[u8] = b"\0a disk's key\r\n";
const DIGEST: [u8; 48] = [1; 48];

fn config() -> Value {
    let (measurements, host_data) = (["00".repeat(48), hex::encode(DIGEST)], "AB".repeat(32));
    json!({"version": 1, "key_path": "key", "secrets": [
        {"name": "disk", "path": "secret", "measurements": measurements},
        {"name": "tenant", "path": "secret", "measurements": measurements, "host_data": host_data},
    ]})
}

/// A simulated broker's process.
struct Server {
    process: Firecracker,
    address: SocketAddr,
    id: BrokerId,
}

impl Server {
    fn start(config: &Value) -> Self {
        let directory = Directory::new().with("secret", SECRET).with("config", config.to_string());
        let id = succeeds(&mut within(&directory, "broker key key --simulate")).parse().unwrap();
        let address = free_address();
        let mut command = hushfire(["broker", "serve", "--simulate", "--listen"]);
        command.arg(address.to_string()).arg(directory.path("config"));
        let log = fs::File::create(directory.path("log")).unwrap();
        let process = Firecracker { child: command.stderr(log).spawn().unwrap(), directory };
        eventually("the broker", || TcpStream::connect(address).ok());
        Self { process, address, id }
    }

    fn send(&self, head: &str, body: &[u8]) -> (u16, Vec<u8>) {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.write_all(&[head.as_bytes(), b"\r\nHost: x\r\n\r\n", body].concat()).unwrap();
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).unwrap();
        let body = answer.split_off(memchr::memmem::find(&answer, b"\r\n\r\n").unwrap() + 4);
        (text(&answer[9..12]).parse().unwrap(), body)
    }

    fn post(&self, path: &str, body: &[u8]) -> (u16, Vec<u8>) {
        self.send(&format!("POST {path} HTTP/1.1\r\nContent-Length: {}", body.len()), body)
    }

    fn petition(&self, name: &str) -> Petition {
        let challenge = Challenge::parse(&self.post("/v1/challenges", b"").1).unwrap();
        Petition::new(self.id, challenge, name, &mut rng()).unwrap()
    }

    #[track_caller]
    fn assert_refuses(&self, request: &SecretRequest, cause: &str) {
        let (status, body) = self.post("/v1/releases", &request.to_bytes());
        assert_eq!(status, 403);
        assert_says(text(&body), cause);
    }
}

/// The request of a simulated guest.
fn request(petition: &Petition, digest: [u8; 48], policy: u64, host_data: u8) -> SecretRequest {
    let launch = hushfire_sev::Settings { policy, host_data: [host_data; 32], ..<_>::default() };
    let asked = ReportRequest { report_data: petition.report_data(), vmpl: 0, reserved: [0; 28] };
    petition.request(&Report::simulate(&digest, &launch, &asked).to_bytes()).unwrap()
}

#[test]
fn a_secret_goes_once_to_the_key_in_an_allowed_report() {
    let server = Server::start(&config());
    let petition = server.petition("tenant");
    let good = request(&petition, DIGEST, 0x30000, 0xab);

    server.assert_refuses(&request(&petition, [2; 48], 0x30000, 0xab), "may not have the secret");
    server.assert_refuses(&request(&petition, DIGEST, 0xb0000, 0xab), "debugging");
    server.assert_refuses(&request(&petition, DIGEST, 0x30000, 0), "host data");
    let other = request(&server.petition("disk"), DIGEST, 0x30000, 0);
    type Change<'a> = &'a dyn Fn(&mut SecretRequest);
    let changes: [(Change, &str); 8] = [
        (&|it| it.claim.key = other.claim.key, "report data"),
        (&|it| it.claim.challenge = other.claim.challenge, "report data"),
        (&|it| it.claim.name = "disk".into(), "report data"),
        (&|it| it.claim.name = "x\nreleased".into(), "no secret"),
        (&|it| it.claim.challenge.0[0] ^= 1, "not one that this broker"),
        (&|it| it.claim.broker.key[0] ^= 1, "another broker"),
        (&|it| it.report[4] ^= 1, "signature"),
        (&|it| it.report = pki::report("vcek", &[]).to_bytes().into(), "not simulated"),
    ];
    for (change, cause) in changes {
        let mut changed = good.clone();
        change(&mut changed);
        server.assert_refuses(&changed, cause);
    }

    let (status, sealed) = server.post("/v1/releases", &good.to_bytes());
    assert_eq!(status, 200);
    assert_eq!(memchr::memmem::find(&sealed, SECRET), None);
    assert_eq!(*petition.open(sealed).unwrap(), SECRET);
    server.assert_refuses(&good, "has been used");

    let log = fs::read_to_string(server.process.directory.path("log")).unwrap();
    assert!(log.lines().all(|line| line.starts_with("hushfire: ")), "{log}");
    assert_eq!(log.matches("hushfire: released \"tenant\" to 0101").count(), 1, "{log}");
}

#[test]
fn a_late_or_malformed_request_gets_nothing() {
    let mut config = config();
    config["challenge_seconds"] = json!(1);
    let server = Server::start(&config);
    let late = request(&server.petition("disk"), DIGEST, 0x30000, 0);
    std::thread::sleep(Duration::from_millis(1100));
    server.assert_refuses(&late, "expired");

    assert_eq!(server.post("/v1/releases", b"").0, 400);
    assert_eq!(server.post("/v1/releases", &late.to_bytes()[..100]).0, 400);
    assert_eq!(server.post("/", b"").0, 404);
    assert_eq!(server.send("GET /v1/challenges HTTP/1.1", b"").0, 405);
    assert_eq!(server.send("POST /v1/releases HTTP/1.1\r\nContent-Length: 9999999999", b"").0, 413);
    let endless = [b"ffffff\r\n".as_slice(), &[0; 3000]].concat();
    assert_eq!(
        server.send("POST /v1/releases HTTP/1.1\r\nTransfer-Encoding: chunked", &endless).0,
        413
    );
}

#[test]
fn a_real_broker_wants_amds_signature_and_the_floor() {
    let ask = |snp, sign: &dyn Fn(&Petition) -> Vec<u8>| {
        let key = BrokerKey::generate(Realm::Real, &mut rng());
        let id = key.id();
        let secret =
            Secret { bytes: SECRET.to_vec().into(), measurements: vec![DIGEST], host_data: None };
        let broker = Broker::new(Settings {
            key,
            trust: Trust {
                root: Root::Amd(pki::amd(&["vcek.pem", "clean.crl"]).into()),
                demands: Demands {
                    tcb_floor: TcbFloor { snp, ..<_>::default() },
                    ..<_>::default()
                },
            },
            deployments: Default::default(),
            operators: [].into(),
            challenge_lifetime: Duration::from_secs(600),
            secrets: [("disk".into(), secret)].into(),
        });
        let broker = broker.unwrap();
        let petition = Petition::new(id, broker.challenge(), "disk", &mut rng()).unwrap();
        let request =
            SecretRequest { report: sign(&petition), ..petition.request(&[0; _]).unwrap() };
        let release = broker.release(&request.to_bytes()).map_err(|refusal| refusal.to_string())?;
        Ok::<_, String>(petition.open(release.sealed).unwrap().to_vec())
    };
    let chip = |it: &Petition| pki::report("vcek", &[(0x50, &it.report_data())]).to_bytes().into();
    let simulator = |it: &Petition| {
        let asked = ReportRequest { report_data: it.report_data(), vmpl: 0, reserved: [0; 28] };
        Report::simulate(&DIGEST, &<_>::default(), &asked).to_bytes().into()
    };
    assert_eq!(ask(24, &chip), Ok(SECRET.to_vec()));
    assert_says(ask(25, &chip).unwrap_err(), "TCB floor");
    assert_says(ask(0, &simulator).unwrap_err(), "simulated");
}

#[test]
fn a_broker_does_not_start_on_doubtful_settings() {
    let directory = Directory::new().with("secret", SECRET).with("empty", "");
    let directory = directory.with("huge", [0; 65537]).with("vcek", pki::file("vcek.pem"));
    let real = succeeds(&mut within(&directory, "broker key real"));
    assert_eq!(succeeds(&mut within(&directory, "broker key real")), real);
    assert_eq!(fs::metadata(directory.path("real")).unwrap().mode() & 0o77, 0);
    succeeds(&mut within(&directory, "broker key key --simulate"));
    fails(&mut within(&directory, "broker key key"), 2, &["is simulated, not real"]);
    fails(&mut within(&directory, "broker key secret"), 2, &["not a well-formed"]);

    // If a check is missed, the broker still ends, since the address is taken.
    let taken = Mock::start().url.replace("http://", "");
    for (pointer, value, arguments, cause) in [
        ("/version", json!(1), "--simulate", "cannot listen"),
        ("/version", json!(1), "", "--cert"),
        ("/version", json!(1), "--cert vcek", "--min-tcb"),
        ("/version", json!(1), "--cert vcek --min-tcb snp=1", "key is simulated"),
        ("/key_path", json!("real"), "--simulate", "key is real"),
        ("/version", json!(2), "--simulate", "version 2"),
        ("/secrets/0/name", json!("tenant"), "--simulate", "listed twice"),
        ("/secrets/0/path", json!("empty"), "--simulate", "is empty"),
        ("/secrets/0/path", json!("huge"), "--simulate", "larger than"),
        ("/secrets/0/measurements/1", json!("01"), "--simulate", "96 hex digits"),
        ("/secrets/1", json!({"hostdata": ""}), "--simulate", "unknown field `hostdata`"),
    ] {
        let mut config = config();
        *config.pointer_mut(pointer).unwrap() = value;
        fs::write(directory.path("config"), config.to_string()).unwrap();
        let line = format!("broker serve config --listen {taken} {arguments}");
        fails(&mut within(&directory, &line), 2, &[cause]);
    }
}

#[test]
fn the_agent_is_static_and_says_what_it_lacks() {
    let agent = env!("CARGO_BIN_EXE_hushfire-agent");
    assert!(!succeeds(Command::new("objdump").args(["-p", agent])).contains("NEEDED"));

    let mock = Mock::start();
    let get = |key: &str| {
        let mut command = Command::new(agent);
        command.args([
            "get",
            "disk",
            "--broker-key",
            key,
            "--broker",
            &mock.url["http://".len()..],
        ]);
        command
    };
    fails(&mut get(""), 2, &["--broker-key"]);
    let key = "11".repeat(32);
    fails(&mut get(&key), 3, &["the broker refused"]);
    for (answer, cause) in [(vec![0; 1 << 17], "too large"), (vec![0; 32], "not a well-formed")] {
        mock.answer("/v1/challenges", &answer);
        fails(&mut get(&key), 3, &[cause]);
    }
}
