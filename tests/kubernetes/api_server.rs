//! A real `kube-apiserver` and its `etcd`, in a network namespace that has only its loopback.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::common::succeeds;
use crate::process::{self, Daemon};

const TOKEN: &str = "the-administrators-token";

pub struct ApiServer {
    server: Daemon,
    _etcd: Daemon,
    directory: TempDir,
}

impl ApiServer {
    /// Only this thread can reach it. The error says what this host lacks.
    pub fn start() -> Result<Self, String> {
        let programs = Path::new(env!("CARGO_TARGET_TMPDIR")).join("kubernetes");
        if !["etcd", "kube-apiserver"].iter().all(|name| programs.join(name).exists()) {
            return Err(
                "`cargo xtask test` installs kube-apiserver and etcd, given micromamba".into()
            );
        }
        process::enter_new_network()?;
        let directory = TempDir::new().unwrap();
        let path = |name| directory.path().join(name);
        fs::write(path("tokens.csv"), format!("{TOKEN},admin,1,system:masters\n")).unwrap();
        let generate = "ecparam -genkey -name prime256v1 -noout -out".split(' ');
        succeeds(Command::new("openssl").args(generate).arg(path("accounts.key")));

        let start = |name: &str, arguments: &str| {
            let mut command = Command::new(programs.join(name));
            Daemon::start(command.current_dir(&directory).args(arguments.split_whitespace()))
        };
        let etcd = start("etcd", "--data-dir=etcd --heartbeat-interval=10 --election-timeout=100");
        let server = start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379 --cert-dir=. --token-auth-file=tokens.csv \
             --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
             --service-cluster-ip-range=192.0.2.0/24 --service-account-issuer=https://localhost \
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key",
        );
        let mut it = Self { server, _etcd: etcd, directory };
        let mut ready = it.curl("/readyz");
        it.server.wait_until(|| ready.output().unwrap().status.success());
        Ok(it)
    }

    /// Gives the object as it was stored, or why it was refused. An unknown field is refused.
    pub fn create(&self, collection: &str, yaml: &str) -> Result<Value, String> {
        let body = self.directory.path().join("body");
        fs::write(&body, yaml).unwrap();
        let mut curl = self.curl(&format!("{collection}?fieldValidation=Strict"));
        curl.args(["--header", "Content-Type: application/yaml", "--data-binary", "@-"]);
        let output = curl.stdin(File::open(body).unwrap()).output().unwrap();
        let answer = serde_json::from_slice(&output.stdout);
        let answer: Value = answer.unwrap_or_else(|_| panic!("{collection}: {output:?}"));
        if output.status.success() {
            Ok(answer)
        } else {
            Err(answer["message"].as_str().unwrap().into())
        }
    }

    /// A custom resource is served a little after its definition is stored.
    pub fn wait_for(&mut self, collection: &str) {
        let mut list = self.curl(collection);
        self.server.wait_until(|| list.output().unwrap().status.success());
    }

    fn curl(&self, path: &str) -> Command {
        let mut curl = process::curl(&format!("https://127.0.0.1:6443{path}"));
        curl.arg("--cacert").arg(self.directory.path().join("apiserver.crt"));
        curl.args(["--fail-with-body", "--oauth2-bearer", TOKEN]);
        curl
    }
}
