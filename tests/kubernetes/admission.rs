//! What a real API server makes of the manifests, and of broken copies. No pod runs.

use std::{env, fs};

use serde_json::{Value, json};

use crate::api_server::ApiServer;
use crate::common::skip;
use crate::{WORKLOADS, manifest, template};

const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/hushfire/daemonsets";
const KNATIVE_SERVICES: &str = "/apis/serving.knative.dev/v1/namespaces/hushfire/services";
const PODS: &str = "/api/v1/namespaces/hushfire/pods";
const SERVICES: &str = "/api/v1/namespaces/hushfire/services";

/// Text of a manifest, what replaces it, and words of the refusal.
type Fault = [&'static str; 3];

const MISSPELT: Fault = ["readOnlyRootFilesystem", "readOnlyRootFileSystem", "unknown field"];
const UNRESTRICTED: [Fault; 5] = [
    ["runAsUser: 65532", "runAsUser: 0", "runAsUser=0"],
    ["Escalation: false", "Escalation: true", "allowPrivilegeEscalation != false"],
    ["drop: [ALL]", "drop: [ALL], add: [SYS_ADMIN]", "unrestricted capabilities"],
    ["RuntimeDefault", "Unconfined", "seccompProfile"],
    ["emptyDir: {}", "hostPath: { path: /dev }", "restricted volume types"],
];

/// One test, since the server takes seconds to start.
#[test]
fn the_api_server_admits_the_manifests_and_refuses_broken_ones() {
    let mut server = match ApiServer::start() {
        Ok(server) => server,
        Err(why) => return skip(why),
    };
    server.create("/api/v1/namespaces", &manifest("namespace")).unwrap();
    // A controller would make this, and none runs.
    let account = "metadata: { name: default }";
    server.create("/api/v1/namespaces/hushfire/serviceaccounts", account).unwrap();

    check_daemon_set(&server);
    for name in WORKLOADS {
        check_pod(&server, name);
    }
    check_knative_service(&mut server);
}

fn check_daemon_set(server: &ApiServer) {
    let daemon_set =
        admits(&manifest("daemonset"), &[MISSPELT], |it| server.create(DAEMON_SETS, it));
    let fault = ["ClientIP", "Cookie", "Unsupported value"];
    let service = admits(&manifest("service"), &[fault], |it| server.create(SERVICES, it));

    let template = &daemon_set["spec"]["template"];
    assert_eq!(service["spec"]["selector"], template["metadata"]["labels"]);
    let container = &template["spec"]["containers"][0];
    assert_eq!(service["spec"]["ports"][0]["targetPort"], container["ports"][0]["name"]);

    let mut arguments = container["args"].as_array().unwrap().iter();
    let drain = arguments.find_map(|it| it.as_str()?.strip_prefix("--drain=")?.parse::<u64>().ok());
    let sleep = container["lifecycle"]["preStop"]["sleep"]["seconds"].as_u64().unwrap();
    assert!(
        template["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap()
            > sleep + drain.unwrap()
    );
}

/// Pod Security only warns of a template. It is the pod that it refuses.
fn check_pod(server: &ApiServer, name: &str) {
    let create = |workload: &str| {
        let mut pod = template(workload);
        pod["metadata"]["name"] = json!(name);
        // Knative's one addition to a pod's fields.
        pod["spec"].as_object_mut().unwrap().remove("timeoutSeconds");
        server.create(PODS, &pod.to_string())
    };
    let pod = admits(&manifest(name), &[&UNRESTRICTED[..], &[MISSPELT]].concat(), create);
    let volumes = pod["spec"]["volumes"].as_array().unwrap();
    let names: Vec<_> = volumes.iter().map(|it| &it["name"]).collect();
    assert_eq!(names, ["state", "operator"], "{name} was given a service account's token");
}

fn check_knative_service(server: &mut ApiServer) {
    let Some(path) = env::var_os("KNATIVE_CRD") else {
        return skip(
            "Knative's own schema, since KNATIVE_CRD does not name its Service's definition",
        );
    };
    let definition = fs::read_to_string(path).expect("KNATIVE_CRD names a file");
    server.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition).unwrap();
    server.wait_for(KNATIVE_SERVICES);
    let forbidden = ["timeoutSeconds: 300", "terminationGracePeriodSeconds: 300", "unknown field"];
    admits(&manifest("knative"), &[MISSPELT, forbidden], |it| server.create(KNATIVE_SERVICES, it));
}

/// Checks that `create` refuses `yaml` with each of the `faults`, and takes it as it is.
#[track_caller]
fn admits(yaml: &str, faults: &[Fault], create: impl Fn(&str) -> Result<Value, String>) -> Value {
    for [text, replacement, words] in faults {
        let refusal = create(&yaml.replace(text, replacement)).expect_err(replacement);
        assert!(refusal.contains(words), "{words:?} is not in: {refusal}");
    }
    create(yaml).unwrap()
}
