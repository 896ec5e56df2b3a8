//! What a third party can check, with no node at hand.

use std::fs;

use hushfire_client::{Proof, Salts};
use serde_json::{Value, json};

use crate::common::{fails, succeeds};
use crate::node::Node;

const TABLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/table");

#[test]
fn a_receipt_proves_what_ran_on_what() {
    let mut node = Node::start("");
    let hash = node.deploy("def handler(event): return event * 2", "--store read");
    let other = node.deploy("def handler(event): return 0", "--keep-previous");
    let invoke = format!("invoke {hash} --simulate --input 21 --receipt r");
    node.write("out", succeeds(&mut node.command(&invoke)));
    fails(&mut node.command(&invoke), 2, &["never replaced"]);
    node.kill();

    let verify = |flags: &str| node.command(&format!("verify-receipt r --simulate {flags}"));
    let facts = succeeds(&mut verify(&format!("--deployment {hash} --input 21 --output-file out")));
    let facts: Value = serde_json::from_str(&facts).unwrap();
    assert_eq!([&facts["status"], &facts["deployment"]], ["succeeded", &hash]);
    assert_eq!(facts["functions"][0]["reach"], json!({"store": "read", "endpoints": []}));
    assert_eq!(facts["output_checked"], true);
    succeeds(
        node.write("saved", b"\xff\xfe4\x002\0\r\0\n\0")
            .command("verify-receipt r --simulate")
            .args(["--output-file", "saved"]),
    );

    fails(&mut verify("--input 22"), 3, &["not for this input"]);
    fails(&mut verify("--output 43"), 3, &["not for this output"]);
    fails(&mut verify(&format!("--deployment {other}")), 3, &["not for this deployment"]);
    fails(&mut verify("--min-tcb snp=1"), 3, &["SNP 1"]);
    fails(&mut node.command("verify-receipt r"), 3, &["simulated"]);

    // The receipt alone lets nobody test a guess.
    let (receipt, salts) =
        (fs::read(node.path("r")).unwrap(), fs::read(node.path("r.salts")).unwrap());
    assert!(memchr::memmem::find(&receipt, &Salts::parse(&salts).unwrap().input).is_none());
    for at in (0..receipt.len()).step_by(97) {
        let mut changed = receipt.clone();
        changed[at] ^= 1;
        assert!(
            !node
                .write("r", changed)
                .command("verify-receipt r --simulate")
                .output()
                .unwrap()
                .status
                .success(),
            "{at}"
        );
    }
}

#[test]
fn the_example_chain_runs_on_one_node_and_across_two() {
    let (near, mut far) = (Node::start(""), Node::start(""));
    let mut manifest: Value =
        serde_json::from_slice(&fs::read(format!("{TABLE}/table.json")).unwrap()).unwrap();
    let call = format!("--simulate --raw --input-file {TABLE}/readings.csv");
    let expected = r#"{"rows":12,"mean":21.0,"outliers":[{"row":8,"value":43.0}]}"#;
    let hash = near.run(&format!("deploy {TABLE}/table.json --simulate"));
    assert_eq!(near.run(&format!("invoke {hash} {call}")), expected);
    near.run(&format!("withdraw {hash}"));

    for (name, node) in [("parse", &near), ("describe", &far), ("flag", &near)] {
        manifest["functions"][name]["path"] = format!("{TABLE}/{name}.py").into();
        manifest["functions"][name]["nodes"] = json!([node.url()]);
    }
    far.write("state/token", fs::read(near.path("state/token")).unwrap());
    far.restart("");
    let nodes = format!("--node {},{}", near.url(), far.url());
    let hash = near.deploy_manifest(&manifest, &nodes);
    near.write("out", near.run(&format!("invoke {hash} {call} {nodes} --receipt r")));
    assert_eq!(fs::read_to_string(near.path("out")).unwrap(), expected);
    let verify = format!(
        "verify-receipt r --simulate --raw --input-file {TABLE}/readings.csv --output-file out"
    );
    near.run(&verify);
    fails(&mut near.command(&verify.replace("--raw", "")), 3, &["raw bytes"]);

    let whole = Proof::parse(&fs::read(near.path("r")).unwrap()).unwrap();
    assert_eq!(whole.legs.len(), 3);
    for left_out in 0..3 {
        let mut proof = whole.clone();
        proof.legs.remove(left_out);
        fails(&mut near.write("r", proof.to_bytes()).command(&verify), 3, &["not for this"]);
    }
}
