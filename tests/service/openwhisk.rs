//! A node as an OpenWhisk action runtime, behind a stand-in for the platform's controller.

use std::fs;
use std::io::read_to_string;
use std::sync::Arc;

use oxhttp::Server;
use oxhttp::model::Response;
use serde_json::{Value, json};

use crate::common::{fails, free_address};
use crate::node::{ECHO, Node};

const MARKER: &str = "XXX_THE_END_OF_A_WHISK_ACTIVATION_XXX\n";

fn post(node: &Node, route: &str, value: Value) -> (u16, Value) {
    let body = json!({"value": value, "activation_id": "1", "deadline": "1"}).to_string();
    let answer = node.http(&format!("POST {route}"), "", body.as_bytes());
    let (head, json) = answer.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), serde_json::from_str(json).expect(&answer))
}

#[test]
fn an_action_is_initialised_once_and_runs_sealed_calls() {
    let node = Arc::new(Node::start("--openwhisk"));
    let hash = node.deploy(ECHO, "");
    let init =
        |code: &str| post(&node, "/init", json!({"main": "main", "code": code, "binary": true}));
    let refused = |(status, json): (u16, Value), expected, words| {
        let only = json.as_object().filter(|it| it.len() == 1).map(|it| it["error"].to_string());
        assert!(status == expected && only.unwrap().contains(words), "{status} {json}");
    };
    refused(post(&node, "/run", json!({})), 409, "not initialised");
    refused(init("def main(): pass"), 400, "a deployment's hash");
    refused(init(&"0".repeat(64)), 404, "no such deployment");
    assert_eq!(init(&format!("\u{feff}{}\r\n", hash.to_uppercase())).0, 200);
    refused(init(&hash), 400, "already");
    refused(post(&node, "/run", json!({"name": "Ada"})), 200, "unknown field");
    refused(post(&node, "/run", json!({"call": "AAAA"})), 200, "sealed call");

    // The server never ends, and must not keep the node from doing so.
    let (address, container) = (free_address(), Arc::downgrade(&node));
    let controller = Server::new(move |request| {
        assert_eq!(request.uri().path_and_query().unwrap(), "/actions/f?blocking=true&result=true");
        assert_eq!(request.headers()["authorization"], "Basic dXNlcjpwYXNzd29yZA==");
        let parameters = read_to_string(request.body_mut()).unwrap();
        assert!(!parameters.contains("private"));
        let value = serde_json::from_str(&parameters).unwrap();
        Response::new(post(&container.upgrade().unwrap(), "/run", value).1.to_string().into())
    });
    controller.bind(address).spawn().unwrap();
    let action = format!("--node openwhisk+http://user:password@{address}/actions/f --simulate");
    let input = format!("\"private☃{}\"", "x".repeat(2 << 20));
    node.write("input", &input);
    assert!(node.run(&format!("invoke {hash} {action} --input-file input --receipt r")) == input);
    node.run("verify-receipt r --simulate --output-file input");
    for stream in ["output", "log"] {
        assert_eq!(fs::read_to_string(node.path(stream)).unwrap().matches(MARKER).count(), 8);
    }

    let nobody = format!("--node openwhisk+http://user:password@{}/actions/f", free_address());
    let said = node.command(&format!("invoke {hash} {nobody} --simulate")).output().unwrap().stderr;
    assert!(!said.is_empty() && memchr::memmem::find(&said, b"password").is_none());
    fails(&mut node.command(&format!("deploy f.py {action}")), 3, &["only sessionless calls"]);
}
