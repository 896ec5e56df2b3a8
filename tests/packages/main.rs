//! Real wheels in a trustlet, unmodified. The first run downloads them and a model to the cache.

#[path = "../common/mod.rs"]
mod common;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use common::{Deployed, boot, hushfire, succeeds, text};
use hushfire_client::Status;
use hushfire_client::zygote::{self, Source, Spec, Zygote};
use hushfire_host::testing::lay_out_embedding_example;
use serde_json::{Value, json};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

static ZYGOTE: LazyLock<Zygote> = LazyLock::new(|| {
    let source = Source::Requirements(Path::new(ROOT).join("tests/packages/requirements.txt"));
    let spec = Spec { source, python: None, imports: vec!["numpy.random".into()] };
    zygote::for_spec(&spec, |_| {}).unwrap_or_else(|error| panic!("{error}"))
});

#[test]
fn each_package_works_and_misses_no_system_call() {
    let mut checks = Deployed::with_zygote(boot(), include_str!("checks.py"), &ZYGOTE);
    for check in ["numpy", "pandas", "scikit_learn", "pillow", "jinja2", "igraph", "cryptography"] {
        let reply = checks.call(&format!("{check:?}"));
        let (output, log) = (text(reply.output()), text(reply.log()));
        assert_eq!((reply.status(), &*log), (Status::Succeeded, ""), "{check}: {output}\n{log}");
    }
}

#[test]
fn calls_share_the_numbers_of_seeded_generators_only() {
    Deployed::with_zygote(boot(), include_str!("generators.py"), &ZYGOTE).check_generators();
}

#[test]
fn the_example_embeds_text_with_onnxruntime() {
    let folder = tempfile::tempdir().unwrap();
    lay_out_embedding_example(&Path::new(ROOT).join("examples/embed"), folder.path()).unwrap();
    let texts = ["The patient has a fever.", "Her temperature is high.", "Stocks fell on Monday."];
    let mut run = hushfire(["run", "--simulate", "--timeout", "300", "--input"]);
    run.arg(json!({ "texts": texts }).to_string()).arg(folder.path());
    let result: Value =
        serde_json::from_str(&succeeds(run.arg("--zygote").arg(&ZYGOTE.path))).unwrap();

    let [fever, temperature, stocks]: [Vec<f64>; 3] =
        serde_json::from_value(result["embeddings"].clone()).unwrap();
    let likeness = |other: &[f64]| fever.iter().zip(other).map(|(a, b)| a * b).sum::<f64>();
    assert_eq!(fever.len(), 384);
    // What the same function gives natively.
    for (other, native) in [(&fever, 1.0), (&temperature, 0.4481), (&stocks, -0.0818)] {
        assert!((likeness(other) - native).abs() < 1e-3, "{} is not {native}", likeness(other));
    }
}

#[test]
fn requests_speaks_tls_with_a_listed_host() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("function")).unwrap();
    fs::write(folder.path().join("function/tls.py"), include_str!("tls.py")).unwrap();
    let request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out function/certificate.pem \
                   -subj /CN=localhost -addext subjectAltName=DNS:localhost";
    succeeds(Command::new("openssl").args(request.split(' ')).current_dir(&folder));
    let mut server = Command::new("python3");
    hushfire_host::child::tie(server.arg("function/tls.py").current_dir(&folder), Vec::new());
    let mut server = server.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let port = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();

    let mut run = hushfire(["run", "function", "--simulate", "--timeout", "300", "--zygote"]);
    run.arg(&ZYGOTE.path).arg(format!("--endpoint=localhost:{port}")).current_dir(&folder);
    let result = succeeds(run.arg(format!(r#"--input={{"port":{port}}}"#)));
    server.kill().and_then(|()| server.wait()).unwrap();
    assert_eq!(result.trim(), r#"[200,true,"unknown issuer refused"]"#);
}
